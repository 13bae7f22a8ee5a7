// The header of a .safetensors file: where each tensor lies, checked against the file. It reads no tensor's data.
#pragma once

#include <filesystem>

#include "formats/tensor/tensor_file.h"

namespace tandem {

/// A file that is cut short or is something else is an InputError that says what it seems to be.
TensorFile read_safetensors(const std::filesystem::path& path);

}  // namespace tandem
