#include "weights/lora/matmul.h"

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "base/shape.h"

namespace tandem {
namespace {

constexpr int64_t kPanelWidth = 32;
constexpr size_t kCacheLine = 64;
constexpr int64_t kRows = PackedMatrix::kTileRows;

// Vectors pass by reference, since the template that calls these is not itself built for their instructions.
struct Baseline {
  using Vector = float __attribute__((vector_size(16)));
  static void add_scaled(Vector& sum, float scale, const Vector& values) { sum += scale * values; }
};

struct Avx2 {
  using Vector = float __attribute__((vector_size(32)));
  [[gnu::target("avx2,fma")]] static void add_scaled(Vector& sum, float scale, const Vector& values) {
    sum = _mm256_fmadd_ps(_mm256_set1_ps(scale), values, sum);
  }
};

struct Avx512 {
  using Vector = float __attribute__((vector_size(64)));
  [[gnu::target("avx512f")]] static void add_scaled(Vector& sum, float scale, const Vector& values) {
    sum = _mm512_fmadd_ps(_mm512_set1_ps(scale), values, sum);
  }
};

struct Product {
  const float* left;
  const float* right;
  float* target;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

/// The microkernel: six rows by two vectors, so twelve accumulators that stay in registers. At an edge it computes the
/// whole tile, and stores only a part.
template <class Set>
void add_tile(const Product& p, int64_t row, int64_t column) {
  using Vector = Set::Vector;
  constexpr int64_t kLanes = sizeof(Vector) / sizeof(float);
  const int64_t rows = std::min(kRows, p.rows - row);
  const int64_t columns = std::min(2 * kLanes, p.columns - column);
  const float* right = p.right + column / kPanelWidth * kPanelWidth * p.depth + column % kPanelWidth;
  const float* left[kRows];
#pragma GCC unroll 6
  for (int64_t r = 0; r < kRows; ++r) left[r] = p.left + (row + std::min(r, rows - 1)) * p.depth;

  Vector sums[kRows][2] = {};
  for (int64_t k = 0; k < p.depth; ++k) {
    Vector low;
    Vector high;
    std::memcpy(&low, right + k * kPanelWidth, sizeof(Vector));
    std::memcpy(&high, right + k * kPanelWidth + kLanes, sizeof(Vector));
#pragma GCC unroll 6
    for (int64_t r = 0; r < kRows; ++r) {
      Set::add_scaled(sums[r][0], left[r][k], low);
      Set::add_scaled(sums[r][1], left[r][k], high);
    }
  }

#pragma GCC unroll 12
  for (int64_t i = 0; i < 2 * kRows; ++i) {
    const int64_t lanes = columns - i % 2 * kLanes;
    if (i / 2 >= rows || lanes <= 0) continue;
    float* target = p.target + (row + i / 2) * p.columns + column + i % 2 * kLanes;
    const Vector sum = sums[i / 2][i % 2];
    if (lanes >= kLanes) {
      Vector values;
      std::memcpy(&values, target, sizeof(Vector));
      values += sum;
      std::memcpy(target, &values, sizeof(Vector));
    } else {
      for (int64_t lane = 0; lane < lanes; ++lane) target[lane] += sum[lane];
    }
  }
}

template <class Set>
void add_tiles(const Product p) {
  for (int64_t column = 0; column < p.columns; column += 2 * sizeof(typename Set::Vector) / sizeof(float)) {
    for (int64_t row = 0; row < p.rows; row += kRows) add_tile<Set>(p, row, column);
  }
}

[[gnu::flatten]] void add_baseline(const Product& p) { add_tiles<Baseline>(p); }
[[gnu::flatten, gnu::target("avx2,fma")]] void add_avx2(const Product& p) { add_tiles<Avx2>(p); }
[[gnu::flatten, gnu::target("avx512f")]] void add_avx512(const Product& p) { add_tiles<Avx512>(p); }

}  // namespace

InstructionSet best_instruction_set() {
  if (__builtin_cpu_supports("avx512f")) return InstructionSet::Avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return InstructionSet::Avx2;
  return InstructionSet::Baseline;
}

PackedMatrix::PackedMatrix(int64_t depth, int64_t columns)
    : depth_(depth), columns_(columns), storage_(round_up(columns, kPanelWidth) * depth + kCacheLine / sizeof(float)) {}

int64_t PackedMatrix::start() const {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(storage_.data()) % kCacheLine / sizeof(float));
}

void PackedMatrix::set_rows(int64_t first, std::span<const float> values) {
  const int64_t rows = std::ssize(values) / columns_;
  for (int64_t column = 0; column < columns_; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, columns_ - column);
    float* panel = &storage_[start() + column * depth_ + first * kPanelWidth];
    for (int64_t k = 0; k < rows; ++k) std::copy_n(&values[k * columns_ + column], width, panel + k * kPanelWidth);
  }
}

void PackedMatrix::matmul_add(const float* left, int64_t rows, float* target, InstructionSet set) const {
  const Product product{left, &storage_[start()], target, rows, depth_, columns_};
  switch (set) {
    case InstructionSet::Baseline: return add_baseline(product);
    case InstructionSet::Avx2: return add_avx2(product);
    case InstructionSet::Avx512: return add_avx512(product);
  }
}

}  // namespace tandem
