#include "weights/recipe.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

const StoredTensor& find_tensor(const WeightSet& weights, const std::string& name, const Shape& shape) {
  const auto found = weights.tensors().find(name);
  if (found == weights.tensors().end()) {
    throw InputError("{}: the weights have no tensor {}, which the config calls for", weights.origin(), quote(name));
  }
  const StoredTensor& tensor = found->second;
  if (!std::ranges::equal(tensor.shape, shape)) {
    throw InputError("{}: {} is {}, but the config calls for {}", tensor.file->path().string(), quote(name),
                     to_string(tensor.shape), to_string(shape));
  }
  if (!tensor.dtype || tensor.dtype == DType::I32) {
    throw InputError("{}: {} is of type {}; Tandem reads F32, F16 and BF16", tensor.file->path().string(), quote(name),
                     quote(tensor.type));
  }
  return tensor;
}

/// Turns each row from [channels, taps] to [taps, channels].
template <class T>
void put_channels_last(std::byte* data, int64_t rows, int64_t channels, int64_t taps) {
  std::vector<T> before(channels * taps);
  for (T* row = reinterpret_cast<T*>(data); rows > 0; --rows, row += before.size()) {
    std::copy_n(row, before.size(), before.begin());
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < channels; ++c) row[tap * channels + c] = before[c * taps + tap];
    }
  }
}

}  // namespace

void Recipe::check(const WeightSet& weights, const Tensor& weight) {
  for (const std::string& name : weight.source->names) find_tensor(weights, name, weight.source->stored);
}

Recipe::Recipe(const WeightSet& weights, const Tensor& weight) : dtype_(weight.dtype) {
  const Shape& stored = weight.source->stored;
  for (const std::string& name : weight.source->names) sources_.push_back(find_tensor(weights, name, stored));
  source_bytes_ = stored.elements() * size_of(dtype_);
  taps_ = stored.rank() == 4 ? stored[2] * stored[3] : 1;
  row_elements_ = stored.elements() / stored[0];
}

bool Recipe::verbatim() const {
  return taps_ == 1 &&
         std::ranges::all_of(sources_, [&](const StoredTensor& source) { return source.is_plain(dtype_); });
}

void Recipe::make(const ByteRange& part, std::byte* target) const {
  for (int64_t begin = part.begin; begin < part.end;) {
    const int64_t index = begin / source_bytes_;
    const int64_t start = index * source_bytes_;
    const int64_t end = std::min(part.end, start + source_bytes_);
    make_from(sources_.at(index), {begin - start, end - start}, target + (begin - part.begin));
    begin = end;
  }
}

void Recipe::make_from(const StoredTensor& source, const ByteRange& part, std::byte* target) const {
  const int64_t size = size_of(dtype_);
  if (taps_ == 1) return source.read(part.begin / size, part.size() / size, dtype_, target);
  const int64_t first_row = part.begin / size / row_elements_;
  const int64_t rows = ceil_div(part.end / size, row_elements_) - first_row;
  std::vector<std::byte> whole_rows(rows * row_elements_ * size);
  source.read(first_row * row_elements_, rows * row_elements_, dtype_, whole_rows.data());
  (size == 2 ? put_channels_last<uint16_t> : put_channels_last<uint32_t>)(whole_rows.data(), rows,
                                                                          row_elements_ / taps_, taps_);
  std::memcpy(target, whole_rows.data() + part.begin - first_row * row_elements_ * size, part.size());
}

}  // namespace tandem
