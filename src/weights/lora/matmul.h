// The matmul that merging spends its time in: [a few rows, rank] by [rank, many columns], in fp32, on one thread.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tandem {

enum class InstructionSet : uint8_t { Baseline, Avx2, Avx512 };

/// The widest that this processor has.
InstructionSet best_instruction_set();

/// A matmul's right operand, packed into panels for the kernel.
class PackedMatrix {
 public:
  /// The kernel is fastest on a multiple of this many rows.
  static constexpr int64_t kTileRows = 6;

  /// Starts as all zeros.
  PackedMatrix(int64_t depth, int64_t columns);
  PackedMatrix(PackedMatrix&&) = default;

  /// `values` are whole rows, from the `first` on.
  void set_rows(int64_t first, std::span<const float> values);

  /// Adds `left`, which is [rows, depth], times this to `target`, which is [rows, columns]. Each sum runs in order of
  /// depth, so a row's result does not depend on which rows come with it.
  void matmul_add(const float* left, int64_t rows, float* target, InstructionSet set = best_instruction_set()) const;

 private:
  /// Where the panels begin in `storage_`.
  int64_t start() const;

  int64_t depth_;
  int64_t columns_;
  // [panel, depth, column], with zeros past the last column. It is aligned by hand: glibc cannot reuse a freed block
  // for an aligned one of the same size, so its heap would grow.
  std::vector<float> storage_;
};

}  // namespace tandem
