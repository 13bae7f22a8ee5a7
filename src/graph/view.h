// A strided window on a tensor of a graph. It is arithmetic on indices, and knows no address.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "base/shape.h"

namespace tandem {

using TensorId = int32_t;

/// The bytes from `begin` up to `end`.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool contains(const ByteRange& other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(const ByteRange& other) const { return begin < other.end && other.begin < end; }
  auto operator<=>(const ByteRange&) const = default;
};

/// Channels are always the last axis: [batch, height, width, channels] or [batch, tokens, channels].
/// A default view stands for an optional operand that is absent.
struct View {
  TensorId tensor = -1;
  DType dtype = DType::F32;
  Shape shape;
  Shape strides;       ///< In elements. Zero repeats a value along that axis.
  int64_t offset = 0;  ///< In elements.

  static View whole(TensorId tensor, DType dtype, const Shape& shape);

  explicit operator bool() const { return tensor >= 0; }
  bool dense() const;
  /// The part of the tensor from the view's first element to its last.
  ByteRange range() const;

  View slice(int axis, int64_t begin, int64_t end) const;
  /// The same elements in another shape. The view must be dense.
  View reshape(const Shape& to) const;
  /// Repeats axes of extent 1, and adds leading ones, as NumPy does.
  View broadcast(const Shape& to) const;

  auto operator<=>(const View&) const = default;
};

/// A view as kernels walk it: the first axis, all the middle axes as one, and the channels.
struct Rows {
  int64_t batch = 1, rows = 1, columns = 1;
  int64_t batch_stride = 0, row_stride = 0, column_stride = 0;

  /// Throws if the middle axes cannot be walked with one stride.
  explicit Rows(const View& view);

  /// Whether the batch merely continues the rows, so that the whole is one matrix.
  bool is_matrix() const { return batch == 1 || batch_stride == rows * row_stride; }
};

}  // namespace tandem
