// Matrices of 8-bit numbers. Each row is its values and then a tail, which starts with the fp32 scale that they are
// multiplied by. So a row stands alone, and matrices stack, stream and travel like any other tensor.
#pragma once

#include <cstddef>
#include <span>

#include "base/dtype.h"

namespace tandem {

/// A row holds a multiple of this many values.
constexpr int64_t kQuantisedMultiple = 16;
constexpr float kMaxFp8 = 448, kMaxInt8 = 127;

constexpr bool is_quantised(DType dtype) { return size_of(dtype) == 1; }

/// Whether a product with such a weight rounds its input in the same way, and multiplies in eight bits. A weight of
/// plain int8 only saves memory, and is widened at each use.
constexpr bool multiplies_in_8_bits(DType dtype) { return dtype == DType::F8 || dtype == DType::R8; }

/// Zero for any other type. Rows that tensor cores read in place are kept to whole cache lines.
constexpr int64_t tail_bytes(DType dtype) { return multiplies_in_8_bits(dtype) ? 128 : dtype == DType::I8 ? 16 : 0; }

/// R8 rotates a row in groups of this many values.
constexpr int64_t rotation_group(int64_t values) { return values % 256 == 0 ? 256 : values % 64 == 0 ? 64 : 16; }

/// Multiplies each group by the regular Hadamard matrix, as ComfyUI's convrot files do: a Kronecker power of the 4x4
/// matrix of halves whose antidiagonal is negative. That spreads an outlier over its group, and leaves the product of
/// two rows as it was. It is its own inverse.
void rotate(std::span<float> values);

/// E4M3, but for its NaN, which a row never holds.
float from_fp8(uint8_t code);

/// Writes a row with its tail. The largest magnitude becomes the type's largest, and the rest round to nearest even.
void quantise_row(std::span<const float> values, DType dtype, std::byte* row);
void dequantise_row(const std::byte* row, DType dtype, std::span<float> values);

}  // namespace tandem
