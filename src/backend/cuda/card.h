// Facts about a physical card, read without making a context on it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "graph/capabilities.h"

namespace tandem::cuda {

struct Card {
  int ordinal = 0;
  std::string name;
  std::string pci_bus_id;  ///< Its PCI address.
  int capability = 0;      ///< 86 for compute capability 8.6.
  int sms = 0;
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;
  std::optional<int> nvidia_smi_index;
  bool drives_display = false;
  bool busy = false;

  static Card read(int ordinal);
};

/// Whether TANDEM_CUDA_WITHOUT lists this feature, which makes any card take the path of one that lacks it:
/// "bf16", "fused-attention", "overlap", "tensor-kernels", "pinning" or "peers".
bool switched_off(std::string_view feature);
std::string features_switched_off();

}  // namespace tandem::cuda
