// A Linear or a Conv as an implicit GEMM: one matmul, whose left matrix has a row for each output pixel and is gathered
// from the image one filter tap at a time. A Linear is treated as a 1x1 convolution of an image with one row.
#pragma once

#include <optional>
#include <vector>

#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/kernels.h"

namespace tandem::cuda {

/// x / (1 + 2^(x * (linear + cubic * x * x))), which both SiLU and the tanh GELU are.
struct SigmoidUnit {
  float linear = 0, cubic = 0;
};

struct ImplicitGemm {
  /// Empty where the types or the alignment are not for these kernels.
  static std::optional<ImplicitGemm> of(const Call& call);

  DType operands = DType::F16;
  DType result = DType::F16;
  /// The output's size. A gated (GEGLU) weight has 2 * `columns` rows.
  int rows = 0, columns = 0;
  bool gated = false;
  /// Set where the result, or its gate, is a SiLU or a tanh GELU. Otherwise a gate is an exact GELU.
  std::optional<SigmoidUnit> activation;
  float factor = 1;
  bool allows_fp16_sums = false;

  /// In bytes: one pixel's channels, the step between pixels, and the step between rows of the weight.
  int k_bytes = 0, input_stride = 0, weight_stride = 0;
  int images = 1, height = 1, width = 0;
  Divisor output_height, output_width;
  int side = 1, stride = 1;
  Padding padding;

  const std::byte* input = nullptr;
  const std::byte* weight = nullptr;
  const std::byte* bias = nullptr;
  const std::byte* addend = nullptr;
  /// How many consecutive output rows share one row of the addend.
  Divisor addend_run;
  /// A multiplier for each column.
  const std::byte* gate = nullptr;
  std::byte* output = nullptr;

  /// Whether tiles are ordered down the rows first. Tiles that run at the same time should cover all of the smaller
  /// operand, so that the larger one is read only once.
  bool rows_first = false;

  /// Where the filter's first tap is, for a row of the output.
  constexpr int3 corner(int row) const {
    const int line = row / output_width;
    return {row % output_width * stride - padding.left, line % output_height * stride - padding.top,
            line / output_height};
  }
};

struct MmaGrid {
  int tiles = 0;
  /// The tiles in a column, or in a row if they are not ordered down the rows first.
  Divisor tiles_in_line;
  /// Off only for timing, on inputs that may hold anything.
  bool mends_overflow = true;
};

/// The mma.sync kernel for `kMmaTiles[tile]`. The three are apart only so that they compile side by side.
Launcher matmul_mma_16(const ImplicitGemm& problem, size_t tile, const MmaGrid& grid);
Launcher matmul_mma_8(const ImplicitGemm& problem, size_t tile, const MmaGrid& grid);
Launcher matmul_mma_turing(const ImplicitGemm& problem, size_t tile, const MmaGrid& grid);

/// Each is sorted by estimated time, and is empty if such a card has no such kernel for the problem.
std::vector<Candidate> matmul_mma_candidates(const ImplicitGemm& problem, int sms, int capability);
std::vector<Candidate> matmul_sm90_candidates(const ImplicitGemm& problem, int sms);

}  // namespace tandem::cuda
