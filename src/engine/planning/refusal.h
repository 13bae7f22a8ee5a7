// The error for work that does not fit, which says what would.
#pragma once

#include "base/error.h"
#include "engine/loading/model_spec.h"

namespace tandem {

/// Thrown before anything is loaded.
class DoesNotFit : public MemoryError {
 public:
  DoesNotFit(const std::string& message, int64_t least_cap, std::optional<Size> largest)
      : MemoryError("{}", message), minimum_bytes(least_cap), largest_size(largest) {}

  /// The least limit, the same on every device, that would do.
  int64_t minimum_bytes;
  /// In about the shape that was asked for.
  std::optional<Size> largest_size;
};

/// The largest size that fits, of about the same proportions, with its longer side a multiple of 64.
std::optional<Size> largest_smaller_size(PlanKey key, std::span<const DeviceProfile> devices, const HostProfile& host,
                                         const Policy& policy);

DoesNotFit explain_refusal(const PlanKey& key, const Infeasible& refusal, std::span<const DeviceProfile> devices,
                           const HostProfile& host, const Policy& policy);

}  // namespace tandem
