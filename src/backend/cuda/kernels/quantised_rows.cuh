// Writes rows in the form of base/quantised.h.
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/kernels/vectors.cuh"
#include "base/quantised.h"

namespace tandem::cuda {

/// `tandem::rotate`, times the root of `group`. The warp's lanes hold neighbouring packs, and all must call it.
__device__ __forceinline__ void rotate_unscaled(Pack<float, kWide>& pack, int group) {
  // Along each base-4 digit of the index, a value becomes x[d] + x[d ^ 1] + x[d ^ 2] - x[d ^ 3].
  float (&x)[kWide] = pack.items;
#pragma unroll
  for (int i = 0; i < kWide; i += 4) {
    const float4 halves = {x[i] + x[i + 1], x[i] - x[i + 1], x[i + 2] + x[i + 3], x[i + 2] - x[i + 3]};
    x[i] = halves.x + halves.w;
    x[i + 1] = halves.x - halves.w;
    x[i + 2] = halves.z + halves.y;
    x[i + 3] = halves.z - halves.y;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float sum = x[i] + x[i + 4];
    const float others = __shfl_xor_sync(~0U, x[i] - x[i + 4], 1);
    x[i] = sum + others;
    x[i + 4] = sum - others;
  }
#pragma unroll
  for (int lanes = 2; lanes < kWarp; lanes *= 4) {
    if (lanes * kWide >= group) break;
#pragma unroll
    for (int i = 0; i < kWide; ++i) {
      const float neighbour = __shfl_xor_sync(~0U, x[i], lanes);
      x[i] = x[i] + neighbour + __shfl_xor_sync(~0U, x[i] - neighbour, 2 * lanes);
    }
  }
}

/// One row of F8 or R8, which the threads of a block's x write together. Each holds `Packs` packs of it, with zeros
/// past its end.
template <DType Type, int Packs>
class QuantisedRow {
 public:
  __device__ __forceinline__ QuantisedRow(Pack<float, kWide> (&packs)[Packs], int columns)
      : packs_(packs), columns_(columns) {
    if constexpr (Type == DType::R8) {
#pragma unroll
      for (int p = 0; p < Packs; ++p) rotate_unscaled(packs[p], static_cast<int>(rotation_group(columns)));
    }
  }

  /// The largest magnitude that this warp holds. A NaN counts as infinite, so that it reaches the scale.
  __device__ __forceinline__ float warp_maximum() const {
    float maximum = 0;
    float total = 0;
#pragma unroll
    for (int i = 0; i < Packs * kWide; ++i) maximum = fmaxf(maximum, fabsf(packs_[i / kWide][i % kWide]));
    // The rotation has spread any NaN over its group.
#pragma unroll
    for (int p = 0; Type == DType::R8 && p < Packs; ++p) total += packs_[p][0];
    return warp_max(isnan(total) ? INFINITY : maximum);
  }

  __device__ __forceinline__ void store(std::byte* rows, int64_t row, float maximum) const {
    constexpr float kLargest = Type == DType::F8 ? kMaxFp8 : kMaxInt8;
    std::byte* data = rows + row * (columns_ + tail_bytes(Type));
    const float factor = maximum > 0 ? __fdividef(kLargest, maximum) : 0;
    const float gain = Type == DType::R8 ? sqrtf(static_cast<float>(rotation_group(columns_))) : 1;
    if (threadIdx.x == 0) *reinterpret_cast<float*>(data + columns_) = maximum / (kLargest * gain);
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      const int column = (p * blockDim.x + threadIdx.x) * kWide;
      if (column < columns_) {
        *reinterpret_cast<uint2*>(data + column) = {four(packs_[p].items, factor), four(packs_[p].items + 4, factor)};
      }
    }
  }

 private:
  __device__ __forceinline__ static uint32_t four(const float* x, float factor) {
    if constexpr (Type == DType::F8) {
      return __nv_fp8x4_e4m3(float4{x[0] * factor, x[1] * factor, x[2] * factor, x[3] * factor}).__x;
    } else {
      // Adding it rounds to a whole number, which is then in the sum's last byte.
      constexpr float kRounder = 0x1.8p23F;
      const auto code = [&](int i) { return __float_as_uint(fmaf(x[i], factor, kRounder)); };
      return __byte_perm(__byte_perm(code(0), code(1), 0x40), __byte_perm(code(2), code(3), 0x40), 0x5410);
    }
  }

  Pack<float, kWide> (&packs_)[Packs];
  int columns_;
};

}  // namespace tandem::cuda
