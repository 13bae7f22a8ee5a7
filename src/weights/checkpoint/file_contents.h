// What a file of tensors holds, judged by their names and shapes, so that a wrong file is refused as what it is.
#pragma once

#include <filesystem>
#include <initializer_list>

#include "formats/tensor/stored_tensor.h"

namespace tandem {

/// All but `Other` are for SDXL, as far as the tensors can show.
enum class Contents { Checkpoint, Vae, ControlNet, ImageEncoder, IpAdapter, Embedding, Other };

/// Returns which of `accepted` the file holds. Anything else is an InputError that asks for the first of them.
Contents expect_contents(const TensorMap& tensors, const std::filesystem::path& file,
                         std::initializer_list<Contents> accepted);

/// Throws an InputError for weights that mean nothing without scales that lie beside them.
void refuse_quantised(const TensorMap& tensors, const std::filesystem::path& file);

/// Throws an InputError for the VAE of Stable Diffusion 1.x and 2.x, which has the shapes of SDXL's and other latents.
/// It reads eight numbers of the tensor "quant_conv.bias" under `prefix`.
void refuse_sd1_vae(const TensorMap& tensors, const std::string& prefix);

}  // namespace tandem
