// What a file of tensors holds, judged by their names and shapes, so that a wrong file is refused as what it is.
#pragma once

#include <filesystem>
#include <initializer_list>

#include "formats/tensor/stored_tensor.h"
#include "weights/checkpoint/architecture.h"

namespace tandem {

/// A `Transformer` is the denoiser of FLUX.1, klein or Z-Image, alone or with other parts, and a `Vae` is any family's.
/// The rest but `Other` are for SDXL, as far as the tensors can show.
enum class Contents { Checkpoint, Transformer, Vae, ControlNet, ImageEncoder, IpAdapter, Embedding, Other };

/// Of a file or a model that has a denoiser which Tandem runs.
Architecture architecture_of(const TensorMap& tensors);

/// Returns which of `accepted` the file holds. Anything else is an InputError that asks for the first of them.
Contents expect_contents(const TensorMap& tensors, const std::filesystem::path& file,
                         std::initializer_list<Contents> accepted);

/// Throws an InputError for weights that mean nothing without scales, where `read_tensor_file` has not folded them in.
void refuse_quantised(const TensorMap& tensors, const std::filesystem::path& file);

/// Throws an InputError for the VAE of Stable Diffusion 1.x and 2.x, which has the shapes of SDXL's and other latents.
/// It reads eight numbers of the tensor "quant_conv.bias" under `prefix`.
void refuse_sd1_vae(const TensorMap& tensors, const std::string& prefix);

}  // namespace tandem
