// A tensor that lies in a file, whatever the file's format, and the one way to read its values.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "formats/file.h"

namespace tandem {

/// It keeps its file open.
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

  int64_t elements() const;
  /// Whether the file holds its values in row-major order and in this type, so that `read` only copies.
  bool is_plain(DType as) const;
  /// Writes `count` values as `as`, from the `first` in row-major order. Threads may call it at once.
  void read(int64_t first, int64_t count, DType as, void* target) const;
  /// Equal for tensors of the same bytes in the same file.
  std::string identity() const;
};

using TensorMap = std::map<std::string, StoredTensor>;

}  // namespace tandem
