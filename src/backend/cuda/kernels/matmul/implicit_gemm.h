// A Linear or a Conv as Tandem's own tensor-core kernels see it: one product, whose left matrix has a row for each
// output pixel and is gathered from the image tap by tap. A Linear is an image of one line under a filter of one tap.
#pragma once

#include <optional>
#include <vector>

#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/kernels.h"

namespace tandem::cuda {

struct ImplicitGemm {
  /// Empty where the types or the alignment are not for these kernels.
  static std::optional<ImplicitGemm> of(const Call& call);

  DType operands = DType::F16;
  DType result = DType::F16;
  /// Of the output. A gated weight has twice as many rows as this has columns.
  int rows = 0, columns = 0;
  bool gated = false;

  /// The bytes of one pixel's values, and from one pixel or one row of the weight to the next.
  int k_bytes = 0, input_stride = 0, weight_stride = 0;
  int images = 1, height = 1, width = 0;
  Divisor output_height, output_width;
  int side = 1, stride = 1;
  Padding padding;

  const std::byte* input = nullptr;
  const std::byte* weight = nullptr;
  const std::byte* bias = nullptr;
  const std::byte* addend = nullptr;
  /// How many rows in a run share one row of the addend.
  Divisor addend_run;
  std::byte* output = nullptr;

  /// Tiles that run at once should cover all of the smaller operand, so that the larger one is read only once.
  bool rows_first = false;

  /// Where the filter's first tap is, for a row of the output.
  constexpr int3 corner(int row) const {
    const int line = row / output_width;
    return {row % output_width * stride - padding.left, line % output_height * stride - padding.top,
            line / output_height};
  }
};

/// Each is empty where this card, or this build, cannot run it. Hopper's are in the order of their promise.
std::vector<Candidate> matmul_sm80_candidates(const ImplicitGemm& problem);
std::vector<Candidate> matmul_sm90_candidates(const ImplicitGemm& problem, int sms);

}  // namespace tandem::cuda
