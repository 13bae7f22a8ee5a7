// A file of tensors in any format that Tandem reads, told apart by content and never by name.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/tensor/stored_tensor.h"

namespace tandem {

struct TensorFile {
  TensorMap tensors;
  /// A safetensors file's own, or the strings and integers of a GGUF file or among a PyTorch archive's tensors.
  std::map<std::string, std::string> metadata;
};

/// Quantised weights come with their scales folded in. It reads no weights. A file that is damaged or is something else
/// is an InputError that says what it seems to be.
TensorFile read_tensor_file(const std::filesystem::path& path);

}  // namespace tandem
