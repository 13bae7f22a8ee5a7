// The names that the authors of FLUX and Z-Image gave to their denoisers' modules, which single files and most LoRAs
// use, and what diffusers calls those modules.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensor/stored_tensor.h"
#include "weights/checkpoint/architecture.h"

namespace tandem {

/// What diffusers makes of one of the authors' modules.
struct ModuleParts {
  /// Several where it splits the rows, in their order: q, k and v.
  std::vector<std::string> modules;
  /// The final modulation, where the authors' rows give the shift first, and diffusers' the scale.
  bool swaps_halves = false;

  auto operator<=>(const ModuleParts&) const = default;
};

/// A view with the second half of the rows before the first.
StoredTensor swap_halves(const StoredTensor& tensor);

/// Nothing for a name that is not the authors', or is the same in diffusers. It has no prefix, and may have
/// underscores for dots: "double_blocks_0_img_attn_qkv".
std::optional<ModuleParts> transformer_modules(Architecture architecture, std::string_view name);

/// The denoiser of a file in either naming, alone or among other parts, in diffusers' names and shapes. It makes
/// views, and reads no data.
TensorMap transformer_tensors(Architecture architecture, const TensorMap& stored, const std::string& source);

}  // namespace tandem
