// A single file of FLUX.1, FLUX.2 klein or Z-Image: the denoiser alone, or with any of its other parts.
#pragma once

#include <filesystem>

#include "formats/tensor/tensor_file.h"
#include "weights/checkpoint/single_file.h"

namespace tandem {

/// A relative that Tandem does not run, such as FLUX.1 Fill, is an InputError that names it.
SingleFile read_transformer_file(Architecture architecture, const TensorFile& file, const std::filesystem::path& path);

}  // namespace tandem
