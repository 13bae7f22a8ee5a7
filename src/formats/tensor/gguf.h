// The header of a GGUF file: where each tensor lies, checked against the file. It reads no tensor's data.
#pragma once

#include <memory>

#include "formats/tensor/tensor_file.h"

namespace tandem {

/// Shapes are in PyTorch's order, and are ComfyUI-GGUF's original ones where it has kept those. A damaged file, or one
/// with a type that Tandem does not read, is an InputError.
TensorFile read_gguf(const std::shared_ptr<const File>& file);

}  // namespace tandem
