// The tiles that the mma.sync matmul is built for, and how well each suits a product on a card. It needs no CUDA.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/shape.h"

namespace tandem::cuda {

struct MmaTile {
  int rows = 0, columns = 0;
  /// It sums in fp16, and moves its sums to fp32 every so often.
  bool fp16_sums = false;

  std::string name() const {
    return "mma-" + std::to_string(rows) + "x" + std::to_string(columns) + (fp16_sums ? "-fp16-sums" : "");
  }

  /// The part of the card's time that goes into the product, where the SMs take tiles in turns.
  constexpr double fill(int64_t product_rows, int64_t product_columns, int sms) const {
    const int64_t tiles = ceil_div(product_rows, rows) * ceil_div(product_columns, columns);
    return static_cast<double>(product_rows * product_columns) /
           static_cast<double>(round_up(tiles, sms) * rows * columns);
  }

  /// The same, less what a small tile loses by loading its operands more often.
  constexpr double efficiency(int64_t product_rows, int64_t product_columns, int sms) const {
    constexpr double kLoadCost = 16;
    return fill(product_rows, product_columns, sms) / (1 + kLoadCost / rows + kLoadCost / columns);
  }
};

/// The small ones are for large cards and for the bands of an image, and the narrow one for ESRGAN's 32 channels.
constexpr std::array<MmaTile, 10> kMmaTiles = {{{256, 128},
                                                {128, 128},
                                                {64, 160},
                                                {64, 96},
                                                {64, 64},
                                                {32, 64},
                                                {128, 32},
                                                {128, 128, true},
                                                {64, 160, true},
                                                {64, 96, true}}};

}  // namespace tandem::cuda
