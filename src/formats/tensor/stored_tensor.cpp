#include "formats/tensor/stored_tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/bytes.h"
#include "base/format.h"
#include "base/quantised.h"
#include "base/shape.h"
#include "formats/tensor/element_type.h"

namespace tandem {
namespace {

/// A read's temporary memory is a small multiple of these limits, however large or scattered the tensor is.
constexpr int64_t kBatchElements = 256 * kKiB;
constexpr int64_t kWindowElements = kMiB;

int64_t element_bytes(const StoredTensor& tensor) {
  const ElementType* type = find_element_type(tensor.type);
  return type != nullptr ? type->bytes : size_of(tensor.dtype.value());
}

/// Whether the file's elements are those of `dtype`.
bool is_native(const StoredTensor& tensor) { return tensor.dtype && size_of(*tensor.dtype) == element_bytes(tensor); }

std::vector<int64_t> strides_of(const StoredTensor& tensor) {
  if (!tensor.strides.empty()) return tensor.strides;
  std::vector<int64_t> strides(tensor.shape.size(), 1);
  for (size_t axis = strides.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * tensor.shape[axis - 1];
  return strides;
}

/// Where each of a run of elements lies, counted in elements from the tensor's offset.
std::vector<int64_t> places_of(const StoredTensor& tensor, int64_t first, int64_t count) {
  std::vector<int64_t> index(tensor.shape.size());
  int64_t place = 0;
  for (size_t axis = index.size(); axis-- > 0; first /= tensor.shape[axis]) {
    index[axis] = first % tensor.shape[axis];
    place += index[axis] * tensor.strides[axis];
  }
  std::vector<int64_t> places(count);
  for (int64_t& next : places) {
    next = place;
    for (size_t axis = index.size(); axis-- > 0; index[axis] = 0) {
      if (index[axis] + 1 < tensor.shape[axis]) {
        ++index[axis];
        place += tensor.strides[axis];
        break;
      }
      place -= index[axis] * tensor.strides[axis];
    }
  }
  return places;
}

/// A run of elements in row-major order, as the file encodes them.
std::vector<std::byte> gather(const StoredTensor& tensor, int64_t first, int64_t count) {
  const int64_t size = element_bytes(tensor);
  std::vector<std::byte> stored(count * size);
  if (tensor.strides.empty()) {
    tensor.file->read(tensor.offset + first * size, stored);
    return stored;
  }
  const std::vector<int64_t> places = places_of(tensor, first, count);
  const auto [least, most] = std::ranges::minmax(places);
  std::vector<std::byte> window;
  for (int64_t begin = least; begin <= most; begin += kWindowElements) {
    const int64_t end = std::min(begin + kWindowElements, most + 1);
    window.resize((end - begin) * size);
    tensor.file->read(tensor.offset + begin * size, window);
    for (int64_t i = 0; i < count; ++i) {
      if (places[i] >= begin && places[i] < end)
        std::memcpy(&stored[i * size], &window[(places[i] - begin) * size], size);
    }
  }
  return stored;
}

/// It has no infinities, and one NaN of each sign.
float from_e4m3(uint8_t bits) { return (bits & 127) == 127 ? NAN : from_fp8(bits); }

/// The upper byte of an fp16.
uint16_t from_e5m2(uint8_t bits) { return bits << 8; }

template <class T>
float to_float(T value) {
  return static_cast<float>(value);
}

template <class From, class To>
void decode(std::span<const std::byte> stored, To (*one)(From), DType as, void* target) {
  std::vector<To> values(stored.size() / sizeof(From));
  for (size_t i = 0; i < values.size(); ++i) {
    From element;
    std::memcpy(&element, &stored[i * sizeof(From)], sizeof(From));
    values[i] = one(element);
  }
  convert(values.data(), sizeof(To) == 2 ? DType::F16 : DType::F32, target, as, std::ssize(values));
}

}  // namespace

int64_t StoredTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

bool StoredTensor::is_plain(DType as) const { return dtype == as && strides.empty() && is_native(*this); }

void StoredTensor::read(int64_t first, int64_t count, DType as, void* target) const {
  const int64_t size = size_of(as);
  auto* next = static_cast<std::byte*>(target);
  if (is_plain(as)) return file->read(offset + first * size, {next, static_cast<size_t>(count * size)});
  for (int64_t done = 0; done < count; done += kBatchElements) {
    const int64_t batch = std::min(kBatchElements, count - done);
    const std::vector<std::byte> stored = gather(*this, first + done, batch);
    if (type == "F64") {
      decode(stored, to_float<double>, as, next);
    } else if (type == "I64") {
      decode(stored, to_float<int64_t>, as, next);
    } else if (type == "F8_E4M3") {
      decode(stored, from_e4m3, as, next);
    } else if (type == "F8_E5M2") {
      decode(stored, from_e5m2, as, next);
    } else {
      convert(stored.data(), dtype.value(), next, as, batch);
    }
    next += batch * size;
  }
}

std::string StoredTensor::identity() const {
  return formatted("{}@{} {}{}{}", file->identity(), offset, type, to_string(shape), to_string(strides));
}

StoredTensor StoredTensor::rows(int64_t first, int64_t count) const {
  StoredTensor view = *this;
  view.shape.at(0) = count;
  view.offset += first * strides_of(*this).front() * element_bytes(*this);
  view.bytes = view.elements() * element_bytes(*this);
  return view;
}

StoredTensor StoredTensor::transposed() const {
  const std::vector<int64_t> steps = strides_of(*this);
  StoredTensor view = *this;
  view.shape = {shape.at(1), shape.at(0)};
  view.set_strides({steps[1], steps[0]});
  return view;
}

void StoredTensor::set_strides(std::vector<int64_t> steps) {
  strides.clear();
  if (elements() == 0) return;
  const std::vector<int64_t> dense = strides_of(*this);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) steps[axis] = dense[axis];  // Never taken, so PyTorch leaves any number there.
  }
  if (steps != dense) strides = std::move(steps);
}

}  // namespace tandem
