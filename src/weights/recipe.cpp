#include "weights/recipe.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/quantised.h"
#include "base/text.h"
#include "graph/subpixel.h"
#include "weights/lora/merge.h"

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
    throw InputError("{}: {} is of type {}; Tandem reads F64, F32, F16, BF16, F8_E4M3 and F8_E5M2",
                     tensor.file->path().string(), quote(name), quote(tensor.type));
  }
  return tensor;
}

/// Copies the elements [begin, end) of whole rows as if each row were [taps, channels], and not [channels, taps].
template <class T>
void copy_channels_last(const std::byte* rows, int64_t channels, int64_t taps, int64_t begin, int64_t end,
                        std::byte* target) {
  T* next = reinterpret_cast<T*>(target);
  for (int64_t at = begin; at < end;) {
    const int64_t line = at / channels;
    const T* source = reinterpret_cast<const T*>(rows) + line / taps * taps * channels + line % taps;
    const int64_t stop = std::min(channels, end - line * channels);
    for (int64_t c = at % channels; c < stop; ++c) *next++ = source[c * taps];
    at = line * channels + stop;
  }
}

}  // namespace

void Recipe::check(const WeightSet& weights, const Tensor& weight) {
  for (const std::string& name : weight.source->names) find_tensor(weights, name, weight.source->stored);
}

Recipe::Recipe(const WeightSet& weights, const Tensor& weight)
    : dtype_(weight.dtype),
      row_bytes_(weight.bytes() / weight.shape[0]),
      phases_(weight.source->phases),
      factor_(weight.source->factor) {
  const Shape& stored = weight.source->stored;
  identity_ = formatted("{} {} * {}", name_of(dtype_), to_string(weight.shape), factor_);
  const std::vector<MatrixPart>& parts = weight.source->parts;
  const int64_t columns = stored.elements() / stored[0];
  for (const std::string& name : weight.source->names) {
    const MatrixPart part = parts.empty() ? MatrixPart{0, stored[0], 0, columns} : parts[sources_.size()];
    Source& source = sources_.emplace_back(find_tensor(weights, name, stored), nullptr, part, columns);
    identity_ += formatted(", {} from {}, {}", source.tensor.identity(), part.first_row, part.first_column);
    std::vector<ScaledPatch> patches = weights.patches(name);
    for (const auto& [patch, scale] : patches) identity_ += formatted(" + {}*({})", scale, patch->identity());
    if (!patches.empty()) source.merge = std::make_shared<LoraMerge>(source.tensor, std::move(patches));
  }
  source_bytes_ = sources_.front().part.rows * row_bytes_;
  taps_ = stored.rank() == 4 ? stored[2] * stored[3] : 1;
  row_elements_ = sources_.front().part.columns;
}

bool Recipe::verbatim() const {
  return taps_ == 1 && factor_ == 1 &&
         std::ranges::all_of(sources_, [&](const Source& each) { return !each.merge && each.tensor.is_plain(dtype_); });
}

void Recipe::prepare() const {
  for (const Source& source : sources_) {
    if (source.merge) source.merge->prepare();
  }
}

void Recipe::make(const ByteRange& part, std::byte* target) const {
  for (int64_t begin = part.begin; begin < part.end;) {
    const int64_t index = begin / source_bytes_;
    const int64_t start = index * source_bytes_;
    const int64_t end = std::min(part.end, start + source_bytes_);
    const Source& source = sources_.at(index);
    const bool is_whole = source.part.rows * source.part.columns == source.tensor.elements();
    const ByteRange own{begin - start, end - start};
    if (phases_ || factor_ != 1 || is_quantised(dtype_) || (source.merge && !is_whole)) {
      make_by_rows(static_cast<int>(index), own, target + (begin - part.begin));
    } else if (taps_ == 1 && !source.merge) {
      read_from(source, own, target + (begin - part.begin));
    } else {
      make_from(source, own, target + (begin - part.begin));
    }
    begin = end;
  }
}

void Recipe::Source::each_row(int64_t first, int64_t end,
                              const std::function<void(int64_t, std::span<const float>)>& take) const {
  const auto take_rows = [&](int64_t row, std::span<const float> rows) {
    for (; !rows.empty(); rows = rows.subspan(stored_columns), ++row) {
      take(row - part.first_row, rows.subspan(part.first_column, part.columns));
    }
  };
  if (merge) return merge->make(part.first_row + first, end - first, take_rows);
  constexpr int64_t kBlockElements = 1 << 15;
  const int64_t block_rows = ceil_div(kBlockElements, stored_columns);
  std::vector<float> block;
  for (int64_t row = first; row < end; row += block_rows) {
    block.resize(std::min(block_rows, end - row) * stored_columns);
    tensor.read((part.first_row + row) * stored_columns, std::ssize(block), DType::F32, block.data());
    take_rows(part.first_row + row, block);
  }
}

void Recipe::make_by_rows(int index, const ByteRange& part, std::byte* target) const {
  std::vector<float> filter(taps_ > 1 ? row_elements_ : 0);
  std::vector<float> folded(is_quantised(dtype_) ? 0 : row_bytes_ / size_of(dtype_));
  std::vector<std::byte> made(row_bytes_);
  const auto put = [&](int64_t row) {
    const int64_t start = row * row_bytes_;
    const int64_t from = std::max(part.begin, start);
    std::copy_n(&made[from - start], std::min(part.end, start + row_bytes_) - from, target + (from - part.begin));
  };
  const Source& source = sources_.at(index);
  const int64_t first_row = part.begin / row_bytes_;
  const int64_t end_row = ceil_div(part.end, row_bytes_);
  const bool keeps_groups = rotation_group(row_elements_) == rotation_group(source.stored_columns);
  if (dtype_ == DType::R8 && !source.merge && source.tensor.is_rotated_int8() && keeps_groups) {
    for (int64_t row = first_row; row < end_row; ++row) {
      const std::span codes(reinterpret_cast<int8_t*>(made.data()), row_elements_);
      const float scale = source.tensor.read_rotated_row(source.part.first_row + row, source.part.first_column, codes);
      std::memcpy(&made[row_elements_], &scale, sizeof(scale));
      put(row);
    }
    return;
  }
  source.each_row(first_row, end_row, [&](int64_t row, std::span<const float> values) {
    if (taps_ > 1) {
      copy_channels_last<float>(std::as_bytes(values).data(), row_elements_ / taps_, taps_, 0, row_elements_,
                                std::as_writable_bytes(std::span(filter)).data());
      values = filter;
    }
    if (is_quantised(dtype_)) {
      quantise_row(values, dtype_, made.data());
    } else {
      if (phases_) {
        fold_filter(values, index, folded);
      } else {
        std::ranges::transform(values, folded.begin(), [&](float value) { return value * factor_; });
      }
      convert(folded.data(), DType::F32, made.data(), dtype_, std::ssize(folded));
    }
    put(row);
  });
}

void Recipe::read_from(const Source& source, const ByteRange& part, std::byte* target) const {
  const int64_t size = size_of(dtype_);
  const int64_t end = part.end / size;
  for (int64_t at = part.begin / size; at < end;) {
    const int64_t row = source.part.first_row + at / row_elements_;
    const int64_t column = at % row_elements_;
    const int64_t count =
        row_elements_ == source.stored_columns ? end - at : std::min(end - at, row_elements_ - column);
    source.tensor.read(row * source.stored_columns + source.part.first_column + column, count, dtype_,
                       target + (at * size - part.begin));
    at += count;
  }
}

void Recipe::make_from(const Source& source, const ByteRange& part, std::byte* target) const {
  const int64_t size = size_of(dtype_);
  const int64_t begin = part.begin / size;
  const int64_t end = part.end / size;
  std::vector<std::byte> filters;
  const auto put_filters = [&](int64_t start) {
    const int64_t from = std::max(begin, start);
    const int64_t to = std::min(end, start + std::ssize(filters) / size);
    (size == 2 ? copy_channels_last<uint16_t> : copy_channels_last<uint32_t>)(filters.data(), row_elements_ / taps_,
                                                                              taps_, from - start, to - start,
                                                                              target + (from - begin) * size);
  };
  const int64_t first_row = begin / row_elements_;
  const int64_t rows = ceil_div(end, row_elements_) - first_row;
  if (!source.merge) {
    filters.resize(rows * row_elements_ * size);
    source.tensor.read(first_row * row_elements_, rows * row_elements_, dtype_, filters.data());
    return put_filters(first_row * row_elements_);
  }
  source.merge->make(first_row, rows, [&](int64_t row, std::span<const float> values) {
    const int64_t start = row * row_elements_;
    if (taps_ > 1) {
      filters.resize(values.size() * size);
      convert(values.data(), DType::F32, filters.data(), dtype_, std::ssize(values));
      return put_filters(start);
    }
    const int64_t from = std::max(begin, start);
    const int64_t to = std::min(end, start + std::ssize(values));
    convert(&values[from - start], DType::F32, target + (from - begin) * size, dtype_, to - from);
  });
}

}  // namespace tandem
