#include "formats/tensor/stored_tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/bytes.h"
#include "base/format.h"
#include "base/quantised.h"
#include "base/shape.h"
#include "formats/tensor/element_type.h"
#include "formats/tensor/encoding.h"

namespace tandem {
namespace {

/// A read's temporary memory is a small multiple of these limits, however large or scattered the tensor is.
constexpr int64_t kBatchElements = 64 * kKiB;
constexpr int64_t kWindowElements = kMiB;

/// An encoding's elements are the floats that it gives.
int64_t element_bytes(const StoredTensor& tensor) {
  if (tensor.encoding) return sizeof(float);
  const ElementType* type = find_element_type(tensor.type);
  return type != nullptr ? type->bytes : size_of(tensor.dtype.value());
}

/// Whether the file's elements are those of `dtype`.
bool is_native(const StoredTensor& tensor) {
  return tensor.dtype && !tensor.encoding && size_of(*tensor.dtype) == element_bytes(tensor);
}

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

/// Fills `target` with elements that lie side by side.
void read_elements(const StoredTensor& tensor, int64_t place, std::span<std::byte> target) {
  if (!tensor.encoding) return tensor.file->read(tensor.offset + place * element_bytes(tensor), target);
  tensor.encoding->decode(tensor.first_value + place,
                          {reinterpret_cast<float*>(target.data()), target.size() / sizeof(float)});
}

/// A run of elements in row-major order, unconverted.
std::vector<std::byte> gather(const StoredTensor& tensor, int64_t first, int64_t count) {
  const int64_t size = element_bytes(tensor);
  std::vector<std::byte> stored(count * size);
  if (tensor.strides.empty()) {
    read_elements(tensor, first, stored);
    return stored;
  }
  const std::vector<int64_t> places = places_of(tensor, first, count);
  const auto [least, most] = std::ranges::minmax(places);
  std::vector<std::byte> window;
  for (int64_t begin = least; begin <= most; begin += kWindowElements) {
    const int64_t end = std::min(begin + kWindowElements, most + 1);
    window.resize((end - begin) * size);
    read_elements(tensor, begin, window);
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
float from_e5m2(uint8_t bits) { return std::bit_cast<_Float16>(static_cast<uint16_t>(bits << 8)); }

float from_int8(uint8_t bits) { return static_cast<int8_t>(bits); }

template <class From>
void decode_wide(std::span<const std::byte> stored, DType as, void* target) {
  std::vector<float> values(stored.size() / sizeof(From));
  for (size_t i = 0; i < values.size(); ++i) {
    From element;
    std::memcpy(&element, &stored[i * sizeof(From)], sizeof(From));
    values[i] = static_cast<float>(element);
  }
  convert(values.data(), DType::F32, target, as, std::ssize(values));
}

template <size_t kSize>
void look_up(std::span<const std::byte> codes, const std::byte* table, std::byte* target) {
  for (size_t i = 0; i < codes.size(); ++i) {
    std::memcpy(target + i * kSize, table + static_cast<size_t>(codes[i]) * kSize, kSize);
  }
}

/// Through a table of every code's value in the type that is wanted.
template <float (*kValueOf)(uint8_t)>
void decode_bytes(std::span<const std::byte> codes, DType as, std::byte* target) {
  static const auto values = [] {
    std::array<float, 256> all{};
    for (size_t code = 0; code < all.size(); ++code) all[code] = kValueOf(code);
    return all;
  }();
  std::array<std::byte, sizeof(values)> table{};
  convert(values.data(), DType::F32, table.data(), as, values.size());
  (size_of(as) == 2 ? look_up<2> : look_up<4>)(codes, table.data(), target);
}

}  // namespace

int64_t StoredTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

bool StoredTensor::is_plain(DType as) const { return dtype == as && strides.empty() && is_native(*this); }

bool StoredTensor::is_quantised() const {
  const ElementType* element = find_element_type(type);
  return dtype && (element != nullptr ? element->bytes == 1 : encoding != nullptr);
}

void StoredTensor::read(int64_t first, int64_t count, DType as, void* target) const {
  const int64_t size = size_of(as);
  auto* next = static_cast<std::byte*>(target);
  if (is_plain(as)) return file->read(offset + first * size, {next, static_cast<size_t>(count * size)});
  for (int64_t done = 0; done < count; done += kBatchElements) {
    const int64_t batch = std::min(kBatchElements, count - done);
    const std::vector<std::byte> stored = gather(*this, first + done, batch);
    if (encoding) {
      convert(stored.data(), DType::F32, next, as, batch);
    } else if (type == "F64") {
      decode_wide<double>(stored, as, next);
    } else if (type == "I64") {
      decode_wide<int64_t>(stored, as, next);
    } else if (type == "I8") {
      decode_bytes<from_int8>(stored, as, next);
    } else if (type == "F8_E4M3") {
      decode_bytes<from_e4m3>(stored, as, next);
    } else if (type == "F8_E5M2") {
      decode_bytes<from_e5m2>(stored, as, next);
    } else {
      convert(stored.data(), dtype.value(), next, as, batch);
    }
    next += batch * size;
  }
}

std::string StoredTensor::identity() const {
  const std::string place =
      encoding ? formatted("({})+{}", encoding->identity(), first_value) : formatted("{}@{}", file->identity(), offset);
  return formatted("{} {}{}{}", place, type, to_string(shape), to_string(strides));
}

bool StoredTensor::is_rotated_int8() const {
  return encoding && strides.empty() && shape.size() == 2 && encoding->has_rotated_rows(shape[1]);
}

float StoredTensor::read_rotated_row(int64_t row, int64_t first_column, std::span<int8_t> codes) const {
  return encoding->read_codes(first_value + row * shape[1] + first_column, codes);
}

StoredTensor StoredTensor::rows(int64_t first, int64_t count) const {
  StoredTensor view = *this;
  view.shape.at(0) = count;
  const int64_t skipped = first * strides_of(*this).front();
  if (encoding) {
    view.first_value += skipped;
  } else {
    view.offset += skipped * element_bytes(*this);
    view.bytes = view.elements() * element_bytes(*this);
  }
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
