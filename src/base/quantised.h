// Matrices of 8-bit numbers. Each row is its values and then a tail, which starts with the fp32 scale that they are
// multiplied by. So a row stands alone, and matrices stack, stream and travel like any other tensor.
#pragma once

#include <cstddef>
#include <span>

#include "base/dtype.h"

namespace tandem {

/// A row holds a multiple of this many values.
constexpr int64_t kQuantisedMultiple = 16;
constexpr float kMaxFp8 = 448;

constexpr bool is_quantised(DType dtype) { return size_of(dtype) == 1; }

/// Zero for any other type. Tensor cores read fp8 rows in place, so those are kept to whole cache lines.
constexpr int64_t tail_bytes(DType dtype) { return dtype == DType::F8 ? 128 : dtype == DType::I8 ? 16 : 0; }

/// E4M3, but for its NaN, which a row never holds.
float from_fp8(uint8_t code);

/// Writes a row with its tail. The largest magnitude becomes the type's largest, and the rest round to nearest even.
void quantise_row(std::span<const float> values, DType dtype, std::byte* row);
void dequantise_row(const std::byte* row, DType dtype, std::span<float> values);

}  // namespace tandem
