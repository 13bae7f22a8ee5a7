#include "base/shape.h"

#include <functional>
#include <numeric>

#include "base/error.h"
#include "base/format.h"

namespace tandem {

Shape::Shape(std::span<const int64_t> extents) : rank_(static_cast<int>(extents.size())) {
  if (rank_ > kMaxRank) throw Error("shape {} has more than {} axes", to_string(extents), kMaxRank);
  std::ranges::copy(extents, extents_.begin());
}

int64_t Shape::elements() const { return std::accumulate(begin(), end(), int64_t{1}, std::multiplies<>()); }

Shape Shape::with(int axis, int64_t extent) const {
  Shape result = *this;
  result[axis] = extent;
  return result;
}

Shape Shape::dense_strides() const {
  Shape strides = *this;
  int64_t stride = 1;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= extents_[axis];
  }
  return strides;
}

std::string to_string(std::span<const int64_t> extents) {
  std::string text;
  for (const int64_t extent : extents) text += formatted("{}{}", text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

}  // namespace tandem
