// The header of a .safetensors file: where each tensor lies, checked against the file. It reads no tensor's data.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "formats/stored_tensor.h"

namespace tandem {

struct Safetensors {
  TensorMap tensors;
  std::map<std::string, std::string> metadata;
};

/// A file that is cut short or is something else is an InputError that says what it seems to be.
Safetensors read_safetensors(const std::filesystem::path& path);

}  // namespace tandem
