#include "weights/lora/merge.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/parallel.h"
#include "base/shape.h"

namespace tandem {
namespace {

/// A block of this size fits in a core's own cache, together with its stored values and a matmul's right operand.
constexpr int64_t kBlockElements = 48 << 10;
/// The most partial sums that measuring columns keeps.
constexpr int64_t kBands = 16;

/// The length of `a` + `b`.
float length_of_sum(const float* a, const float* b, int64_t count) {
  constexpr int64_t kLanes = 16;
  std::array<float, kLanes> sums{};
  const auto square = [&](int64_t i) { return (a[i] + b[i]) * (a[i] + b[i]); };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += square(i + lane);
  }
  for (; i < count; ++i) sums[i % kLanes] += square(i);
  return std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0F));
}

float stretch(float wanted, float length) { return wanted / (length + std::numeric_limits<float>::epsilon()); }

}  // namespace

LoraMerge::LoraMerge(StoredTensor base, std::vector<ScaledPatch> patches)
    : base_(std::move(base)),
      patches_(std::move(patches)),
      columns_(base_.elements() / base_.shape[0]),
      block_rows_(round_up(ceil_div(kBlockElements, columns_), PackedMatrix::kTileRows)),
      input_factors_(patches_.size()) {}

std::shared_ptr<const LoraMerge::Changes> LoraMerge::changes() const {
  const std::scoped_lock lock(loading_);
  if (auto loaded = changes_.lock()) return loaded;
  auto loaded = std::make_shared<Changes>();
  for (const ScaledPatch& each : patches_) loaded->emplace_back(*each.patch);
  changes_ = loaded;
  return loaded;
}

void LoraMerge::prepare() const {
  const std::scoped_lock lock(preparing_);
  for (size_t i = 0; !prepared_ && i < patches_.size(); ++i) {
    const std::optional<LoraMagnitude>& magnitude = patches_[i].patch->magnitude;
    if (!magnitude || !magnitude->of_inputs) continue;
    input_factors_[i] = magnitude->fused ? measure_fused_inputs(*patches_[i].patch) : measure_inputs(*changes(), i);
  }
  prepared_ = true;
}

std::vector<float> LoraMerge::measure_inputs(const Changes& changes, size_t index) const {
  const int64_t band_rows = round_up(ceil_div(base_.shape[0], kBands), block_rows_);
  std::vector<float> squares(ceil_div(base_.shape[0], band_rows) * columns_);
  parallel_for(base_.shape[0], band_rows, [&](int64_t begin, int64_t end) {
    float* sums = &squares[begin / band_rows * columns_];
    for (int64_t row = begin; row < end; row += block_rows_) {
      const std::span<float> block = merge(changes, index, row, std::min(block_rows_, end - row));
      changes[index].add_to(block, row, 1);
      for (const float* values = block.data(); values < block.data() + block.size(); values += columns_) {
        for (int64_t c = 0; c < columns_; ++c) sums[c] += values[c] * values[c];
      }
    }
  });

  const int64_t inputs = base_.shape[1];
  const int64_t taps = columns_ / inputs;
  std::vector<double> totals(inputs);
  for (int64_t i = 0; i < std::ssize(squares); ++i) totals[i % columns_ / taps] += squares[i];
  std::vector<float> lengths(inputs);
  read_floats(patches_[index].patch->magnitude->lengths, 0, lengths);
  std::vector<float> factors(columns_);
  for (int64_t c = 0; c < columns_; ++c) factors[c] = stretch(lengths[c / taps], std::sqrt(totals[c / taps]));
  return factors;
}

std::vector<float> LoraMerge::measure_fused_inputs(LoraPatch patch) {
  patch.first_row = 0;
  StoredTensor fused = patch.magnitude.value().fused.value();
  const LoraMerge whole(std::move(fused), {{std::make_shared<const LoraPatch>(std::move(patch))}});
  return whole.measure_inputs(*whole.changes(), 0);
}

void LoraMerge::make(int64_t first_row, int64_t rows, const Take& take) const {
  prepare();
  const std::shared_ptr<const Changes> loaded = changes();
  const int64_t end = first_row + rows;
  for (int64_t row = first_row; row < end; row += block_rows_) {
    take(row, merge(*loaded, patches_.size(), row, std::min(block_rows_, end - row)));
  }
}

std::span<float> LoraMerge::merge(const Changes& changes, size_t count, int64_t first_row, int64_t rows) const {
  thread_local std::vector<float> buffer;
  const std::span<float> block = reuse(buffer, rows * columns_);
  read_floats(base_, first_row * columns_, block);
  for (size_t i = 0; i < count; ++i) {
    if (patches_[i].patch->magnitude) {
      merge_dora(changes[i], i, first_row, block);
    } else {
      changes[i].add_to(block, first_row, patches_[i].scale);
    }
  }
  return block;
}

void LoraMerge::merge_dora(const LoraChange& change, size_t index, int64_t first_row, std::span<float> block) const {
  thread_local std::vector<float> buffers[3];
  const LoraMagnitude& magnitude = *patches_[index].patch->magnitude;
  const int64_t rows = std::ssize(block) / columns_;
  const std::span<float> delta = reuse(buffers[0], std::ssize(block));
  std::ranges::fill(delta, 0.0F);
  change.add_to(delta, first_row, magnitude.blends ? 1 : patches_[index].scale);

  const float share = magnitude.blends ? static_cast<float>(patches_[index].scale) : 1;
  const auto blend = [&](int64_t row, const auto& factor) {
    float* __restrict values = &block[row * columns_];
    const float* __restrict changed = &delta[row * columns_];
    for (int64_t c = 0; c < columns_; ++c) {
      values[c] = (1 - share) * values[c] + share * factor(c) * (values[c] + changed[c]);
    }
  };
  if (magnitude.of_inputs) {
    const float* factors = input_factors_[index].data();
    for (int64_t row = 0; row < rows; ++row) blend(row, [&](int64_t c) { return factors[c]; });
    return;
  }

  std::span<float> measured = block;
  if (!magnitude.blends && index > 0) {
    measured = reuse(buffers[1], std::ssize(block));
    read_floats(base_, first_row * columns_, measured);
  }
  const std::span<float> lengths = reuse(buffers[2], rows);
  read_floats(magnitude.lengths, first_row, lengths);
  for (int64_t row = 0; row < rows; ++row) {
    const float factor =
        stretch(lengths[row], length_of_sum(&measured[row * columns_], &delta[row * columns_], columns_));
    blend(row, [&](int64_t) { return factor; });
  }
}

}  // namespace tandem
