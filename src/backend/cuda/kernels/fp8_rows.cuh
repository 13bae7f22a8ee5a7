// Writes rows in the form of base/quantised.h.
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/kernels/vectors.cuh"
#include "base/quantised.h"

namespace tandem::cuda {

/// One row, which any number of threads write together.
class Fp8Row {
 public:
  __device__ Fp8Row(std::byte* rows, int64_t row, int columns, float maximum)
      : data_(rows + row * (columns + tail_bytes(DType::F8))) {
    if (maximum > 0) factor_ = __fdividef(kMaxFp8, maximum);
    if (threadIdx.x == 0) *reinterpret_cast<float*>(data_ + columns) = maximum * (1 / kMaxFp8);
  }

  template <class T>
  __device__ void store(int column, const Pack<T, kWide>& x) const {
    const auto four = [&](int i) {
      return __nv_fp8x4_e4m3(float4{x[i] * factor_, x[i + 1] * factor_, x[i + 2] * factor_, x[i + 3] * factor_}).__x;
    };
    *reinterpret_cast<uint2*>(data_ + column) = {four(0), four(4)};
  }

 private:
  std::byte* data_;
  float factor_ = 0;
};

}  // namespace tandem::cuda
