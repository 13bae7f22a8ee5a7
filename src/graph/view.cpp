#include "graph/view.h"

#include "base/error.h"

namespace tandem {

View View::whole(TensorId tensor, DType dtype, const Shape& shape) {
  return {.tensor = tensor, .dtype = dtype, .shape = shape, .strides = shape.dense_strides()};
}

bool View::dense() const {
  const Shape expected = shape.dense_strides();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != expected[axis]) return false;
  }
  return true;
}

ByteRange View::range() const {
  int64_t last = offset;
  for (int axis = 0; axis < shape.rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return {offset * size_of(dtype), (last + 1) * size_of(dtype)};
}

View View::slice(int axis, int64_t begin, int64_t end) const {
  if (begin < 0 || end <= begin || end > shape[axis]) {
    throw Error("slice {}:{} is outside axis {} of {}", begin, end, axis, to_string(shape));
  }
  View result = *this;
  result.shape[axis] = end - begin;
  result.offset += begin * strides[axis];
  return result;
}

View View::reshape(const Shape& to) const {
  if (!dense() || to.elements() != shape.elements()) {
    throw Error("cannot reshape {} with strides {} to {}", to_string(shape), to_string(strides), to_string(to));
  }
  View result = whole(tensor, dtype, to);
  result.offset = offset;
  return result;
}

View View::broadcast(const Shape& to) const {
  View result = *this;
  result.shape = result.strides = to;
  bool possible = shape.rank() <= to.rank();
  for (int axis = -1; axis >= -to.rank(); --axis) {
    const int64_t extent = -axis <= shape.rank() ? shape[axis] : 1;
    possible = possible && (extent == 1 || extent == to[axis]);
    result.strides[axis] = -axis <= shape.rank() && extent == to[axis] ? strides[axis] : 0;
  }
  if (!possible) throw Error("cannot broadcast {} to {}", to_string(shape), to_string(to));
  return result;
}

Rows::Rows(const View& view) : columns(view.shape[-1]), column_stride(view.strides[-1]) {
  if (view.shape.rank() > 1) {
    batch = view.shape[0];
    batch_stride = view.strides[0];
  }
  row_stride = batch > 1 ? batch_stride : columns * column_stride;
  for (int axis = view.shape.rank() - 2; axis > 0; --axis) {
    if (view.shape[axis] == 1) continue;
    if (rows == 1) row_stride = view.strides[axis];
    if (view.strides[axis] != rows * row_stride) {
      throw Error("the rows of {} with strides {} are uneven", to_string(view.shape), to_string(view.strides));
    }
    rows *= view.shape[axis];
  }
}

}  // namespace tandem
