#include "weights/lora/change.h"

#include <algorithm>
#include <utility>

namespace tandem {
namespace {

/// The values that one read takes, which bounds the buffers that each thread keeps.
constexpr int64_t kMaxAtOnce = 1 << 16;

std::vector<float> all_floats(const StoredTensor& tensor) {
  std::vector<float> values(tensor.elements());
  read_floats(tensor, 0, values);
  return values;
}

/// From [batch, rows, columns] to [batch, columns, rows].
std::vector<float> transpose(const std::vector<float>& values, int64_t rows, int64_t columns) {
  std::vector<float> result(values.size());
  for (size_t start = 0; start < values.size(); start += rows * columns) {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) result[start + c * rows + r] = values[start + r * columns + c];
    }
  }
  return result;
}

/// `down`, or the core times `down`.
PackedMatrix right_side(const LoraFactors& factors) {
  const int64_t rank = factors.down->shape[0];
  const int64_t columns = factors.down->elements() / rank;
  PackedMatrix down(rank, columns);
  thread_local std::vector<float> buffer;
  for (int64_t row = 0, step = std::max<int64_t>(1, kMaxAtOnce / columns); row < rank; row += step) {
    const std::span<float> rows = reuse(buffer, std::min(step, rank - row) * columns);
    read_floats(*factors.down, row * columns, rows);
    down.set_rows(row, rows);
  }
  if (!factors.core) return down;
  const int64_t taps = factors.taps();
  std::vector<float> product(factors.inner() * factors.columns());
  down.matmul_add(transpose(all_floats(*factors.core), rank, taps).data(), factors.inner() * taps, product.data());
  PackedMatrix whole(factors.inner(), factors.columns());
  whole.set_rows(0, transpose(product, taps, columns));
  return whole;
}

void add_scaled(float* __restrict target, float scale, const float* __restrict values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] += scale * values[i];
}

}  // namespace

std::span<float> reuse(std::vector<float>& buffer, int64_t count) {
  if (std::ssize(buffer) < count) buffer = std::vector<float>(count);
  return std::span(buffer).first(count);
}

void read_floats(const StoredTensor& tensor, int64_t first, std::span<float> target) {
  const int64_t count = std::ssize(target);
  const DType stored = tensor.dtype.value();
  if (stored == DType::F32 || !tensor.is_plain(stored)) return tensor.read(first, count, DType::F32, target.data());
  thread_local std::vector<uint16_t> narrow;
  for (int64_t done = 0; done < count; done += kMaxAtOnce) {
    const int64_t part = std::min(kMaxAtOnce, count - done);
    if (std::ssize(narrow) < part) narrow = std::vector<uint16_t>(part);
    tensor.read(first + done, part, stored, narrow.data());
    convert(narrow.data(), stored, &target[done], DType::F32, part);
  }
}

LoraChange::Matrix::Matrix(const LoraFactors& factors) : factors_(factors) {
  if (factors.down) right_.emplace(right_side(factors));
  if (factors.up_transposed) transposed_up_ = transpose(all_floats(factors.up), factors.inner(), factors.rows());
}

void LoraChange::Matrix::add_to(std::span<float> rows, int64_t first, float scale) const {
  const int64_t count = std::ssize(rows) / factors_.columns();
  const int64_t inner = factors_.inner();
  thread_local std::vector<float> buffer;
  const std::span<float> left = reuse(buffer, count * inner);
  if (factors_.up_transposed) {
    std::copy_n(&transposed_up_[first * inner], left.size(), left.begin());
  } else {
    read_floats(factors_.up, first * inner, left);
  }
  if (!right_) return add_scaled(rows.data(), scale, left.data(), std::ssize(rows));
  for (float& value : left) value *= scale;
  right_->matmul_add(left.data(), count, rows.data());
}

std::span<float> LoraChange::Matrix::rows(int64_t first, int64_t count, float scale, std::vector<float>& buffer) const {
  const std::span<float> values = reuse(buffer, count * factors_.columns());
  std::ranges::fill(values, 0.0F);
  add_to(values, first, scale);
  return values;
}

LoraChange::LoraChange(const LoraPatch& patch) : patch_(patch), first_(patch.first) {
  if (patch.second) second_.emplace(*patch.second);
}

void LoraChange::add_to(std::span<float> rows, int64_t first, double scale) const {
  const auto whole_scale = static_cast<float>(scale * patch_.gain);
  const int64_t start = (first + patch_.first_row) % patch_.rows();
  const size_t before_the_end = std::min<size_t>(rows.size(), (patch_.rows() - start) * patch_.columns());
  add_rows(rows.first(before_the_end), start, whole_scale);
  if (before_the_end < rows.size()) add_rows(rows.subspan(before_the_end), 0, whole_scale);
}

void LoraChange::add_rows(std::span<float> rows, int64_t first, float scale) const {
  switch (patch_.kind) {
    case LoraPatch::Kind::Single: return first_.add_to(rows, first, scale);
    case LoraPatch::Kind::Hadamard: return add_hadamard(rows, first, scale);
    case LoraPatch::Kind::Kronecker: return add_kronecker(rows, first, scale);
  }
}

void LoraChange::add_hadamard(std::span<float> rows, int64_t first, float scale) const {
  thread_local std::vector<float> buffers[2];
  const int64_t count = std::ssize(rows) / patch_.first.columns();
  const std::span<const float> a = first_.rows(first, count, scale, buffers[0]);
  const std::span<const float> b = second_->rows(first, count, 1, buffers[1]);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] += a[i] * b[i];
}

// Each element of the first factor scales a whole copy of the second.
void LoraChange::add_kronecker(std::span<float> rows, int64_t first, float scale) const {
  thread_local std::vector<float> buffers[2];
  const int64_t height = patch_.second->rows();
  const int64_t width = patch_.second->columns();
  const int64_t end = first + std::ssize(rows) / (patch_.first.columns() * width);
  float* target = rows.data();
  for (int64_t row = first; row < end;) {
    const int64_t count = std::min(end - row, height - row % height);
    const std::span<const float> scales = first_.rows(row / height, 1, scale, buffers[0]);
    const std::span<const float> block = second_->rows(row % height, count, 1, buffers[1]);
    for (int64_t r = 0; r < count; ++r) {
      for (const float each : scales) add_scaled(std::exchange(target, target + width), each, &block[r * width], width);
    }
    row += count;
  }
}

}  // namespace tandem
