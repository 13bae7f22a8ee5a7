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
#include "formats/file.h"

namespace tandem {

/// A dense, row-major tensor in a file, which it keeps open.
struct StoredTensor {
  std::shared_ptr<const File> file;
  /// The file's own name for the element type, such as "F16".
  std::string type;
  /// Empty for a type that Tandem does not compute with.
  std::optional<DType> dtype;
  std::vector<int64_t> shape;
  /// From the start of the file.
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Safetensors {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// A file that is cut short or is something else is an InputError that says what it seems to be.
Safetensors read_safetensors(const std::filesystem::path& path);

}  // namespace tandem
