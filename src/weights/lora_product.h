// The matrix product that merging spends its time in: a few rows by a low rank by many columns, in fp32, on one thread.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tandem {

enum class InstructionSet : uint8_t { Baseline, Avx2, Avx512 };

/// The widest that this processor has.
InstructionSet best_instruction_set();

/// The right side of a product, laid out for the kernel.
class PackedMatrix {
 public:
  /// The kernel is fastest on a multiple of this many rows.
  static constexpr int64_t kTileRows = 6;

  /// `values` is [depth, columns].
  PackedMatrix(std::span<const float> values, int64_t depth);

  /// Adds `left`, which is [rows, depth], times this to `target`, which is [rows, columns]. Each sum runs in order of
  /// depth, so a row's result does not depend on which rows come with it.
  void add_product(const float* left, int64_t rows, float* target, InstructionSet set = best_instruction_set()) const;

  /// One depth of a panel of columns.
  struct alignas(64) Strip {
    static constexpr int64_t kWidth = 32;
    float values[kWidth];
  };

 private:
  int64_t depth_;
  int64_t columns_;
  std::vector<Strip> panels_;  // [panel, depth], with zeros past the last column.
};

}  // namespace tandem
