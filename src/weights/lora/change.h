// The values of one patch's change, a few rows at a time. The whole change is never held.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "weights/lora/matmul.h"
#include "weights/lora/patch.h"

namespace tandem {

/// The first `count` floats of a buffer that only ever grows, so that a thread can use it again without allocating.
std::span<float> reuse(std::vector<float>& buffer, int64_t count);

/// Fills `target` with values from the `first` on.
void read_floats(const StoredTensor& tensor, int64_t first, std::span<float> target);

/// It holds the right side of each product, which every row needs. Threads may use it at once.
class LoraChange {
 public:
  /// The patch must outlive it.
  explicit LoraChange(const LoraPatch& patch);

  /// Adds `scale` times the change, with its gain, to `rows`: whole rows of the patched tensor, from the `first` on.
  void add_to(std::span<float> rows, int64_t first, double scale) const;

 private:
  class Matrix {
   public:
    explicit Matrix(const LoraFactors& factors);

    void add_to(std::span<float> rows, int64_t first, float scale) const;
    /// These rows alone, in `buffer`.
    std::span<float> rows(int64_t first, int64_t count, float scale, std::vector<float>& buffer) const;

   private:
    const LoraFactors& factors_;
    std::optional<PackedMatrix> right_;
    std::vector<float> transposed_up_;
  };

  /// The same, where `first` counts the rows of the change.
  void add_rows(std::span<float> rows, int64_t first, float scale) const;
  void add_hadamard(std::span<float> rows, int64_t first, float scale) const;
  void add_kronecker(std::span<float> rows, int64_t first, float scale) const;

  const LoraPatch& patch_;
  Matrix first_;
  std::optional<Matrix> second_;
};

}  // namespace tandem
