// A tensor that lies in a file, whatever the file's format, and the one way to read its values.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "formats/file.h"

namespace tandem {

class Encoding;

/// It keeps its file open.
struct StoredTensor {
  std::shared_ptr<const File> file;
  /// safetensors' name for the element type, such as "F16", or GGUF's for a type of block, such as "Q8_0".
  std::string type;
  /// A type that holds its values exactly, though F64 is rounded to fp32, and codes with scales to fp16. Empty where
  /// Tandem computes with none such.
  std::optional<DType> dtype;
  std::vector<int64_t> shape;
  /// From the start of the file.
  int64_t offset = 0;
  /// Of its elements, were they side by side.
  int64_t bytes = 0;
  /// In elements, and never negative. Empty for row-major order.
  std::vector<int64_t> strides;
  /// Null where the elements are the values. Otherwise `offset` and `bytes` are those of all its codes, even in a view.
  std::shared_ptr<const Encoding> encoding;
  /// Where a view begins among the encoding's values.
  int64_t first_value = 0;

  int64_t elements() const;
  /// Whether the file holds its values in row-major order and in this type, so that `read` only copies.
  bool is_plain(DType as) const;
  /// Whether the file has about a byte or less for each value.
  bool is_quantised() const;
  /// Writes `count` values as `as`, from the `first` in row-major order. Threads may call it at once.
  /// It needs a `dtype`, except that I8 and I64 may be read as floats.
  void read(int64_t first, int64_t count, DType as, void* target) const;
  /// Equal for tensors of the same values from the same place in the same file.
  std::string identity() const;

  /// Whether it is a matrix whose rows are stored as DType::R8 has them: rotated in groups of `rotation_group`.
  bool is_rotated_int8() const;
  /// Of such a matrix, fills `codes` from within one row, and returns that row's scale.
  float read_rotated_row(int64_t row, int64_t first_column, std::span<int8_t> codes) const;

  /// A view of part of the first axis. The type must be a known one.
  StoredTensor rows(int64_t first, int64_t count) const;
  /// A view of a matrix with its axes swapped.
  StoredTensor transposed() const;
  /// Takes these strides, unless they amount to row-major order.
  void set_strides(std::vector<int64_t> steps);
};

/// A view of the parts' rows, one part after another. They must differ only in their first extent, and hold floats.
StoredTensor stack_rows(std::vector<StoredTensor> parts);

using TensorMap = std::map<std::string, StoredTensor>;

}  // namespace tandem
