// Which family of models a LoRA was trained for, as far as its keys and shapes show.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "formats/tensor/stored_tensor.h"
#include "weights/checkpoint/architecture.h"

namespace tandem {

struct LoraFamily {
  /// "FLUX.1", or "SD 1.5 or SD 2".
  std::string_view name;
  /// One that shows it.
  std::string key;
  /// Those that it may be for, among the families that Tandem runs.
  std::set<Architecture> fits;
};

/// Nothing where no key is in a denoiser's block of a known kind.
std::optional<LoraFamily> lora_family(const TensorMap& stored);

}  // namespace tandem
