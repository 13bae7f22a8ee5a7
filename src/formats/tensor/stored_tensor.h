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
  /// safetensors' name for the element type, such as "F16".
  std::string type;
  /// A type that holds its values exactly, though F64 is rounded to fp32. Empty where Tandem computes with none such.
  std::optional<DType> dtype;
  std::vector<int64_t> shape;
  /// From the start of the file.
  int64_t offset = 0;
  /// Of its elements, were they side by side.
  int64_t bytes = 0;
  /// In elements, and never negative. Empty for row-major order.
  std::vector<int64_t> strides;

  int64_t elements() const;
  /// Whether the file holds its values in row-major order and in this type, so that `read` only copies.
  bool is_plain(DType as) const;
  /// Writes `count` values as `as`, from the `first` in row-major order. Threads may call it at once.
  /// It needs a `dtype`, except that I64 may be read as floats.
  void read(int64_t first, int64_t count, DType as, void* target) const;
  /// Equal for tensors of the same values from the same place in the same file.
  std::string identity() const;

  /// A view of part of the first axis. The type must be a known one.
  StoredTensor rows(int64_t first, int64_t count) const;
  /// A view of a matrix with its axes swapped.
  StoredTensor transposed() const;
  /// Takes these strides, unless they amount to row-major order.
  void set_strides(std::vector<int64_t> steps);
};

using TensorMap = std::map<std::string, StoredTensor>;

}  // namespace tandem
