// What the kernels that hold a whole row in registers share. The threads of a block's x hold one row, `Packs` packs
// each, and its y counts rows. Threads whose row is past the last read the last, so that they take part in every
// reduction.
#pragma once

#include "backend/cuda/kernels/vectors.cuh"

namespace tandem::cuda {

constexpr int kMaxRowThreads = 512;

__device__ inline int64_t own_row() { return int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

/// Calls `body(pack, column)` for each of this thread's packs that lies within the row.
template <int V, int Packs, class Body>
__device__ __forceinline__ void each_pack(int columns, const Body& body) {
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    if (const int column = (p * blockDim.x + threadIdx.x) * V; column < columns) body(p, column);
  }
}

/// This thread's part of a row, with zeros past its end, and for a null `row`.
template <class T, int V, int Packs>
struct RowPart {
  __device__ __forceinline__ RowPart(const T* row, int columns) {
    each_pack<V, Packs>(row != nullptr ? columns : 0,
                        [&](int p, int column) { packs[p] = Pack<T, V>::at(row + column); });
  }

  __device__ __forceinline__ float operator[](int i) const { return packs[i / V][i % V]; }

  __device__ __forceinline__ void widen(Pack<float, V> (&values)[Packs]) const {
#pragma unroll
    for (int i = 0; i < Packs * V; ++i) values[i / V].items[i % V] = (*this)[i];
  }

  Pack<T, V> packs[Packs] = {};
};

/// Joins what each warp of a row has found. The whole block must call it, with each `Use` once.
template <int Use, class Join>
__device__ __forceinline__ float across_row(float value, const Join& join) {
  __shared__ float warps[kMaxRowThreads / kWarp];
  const unsigned count = blockDim.x / kWarp;
  if (count == 1) return value;
  float* own = warps + threadIdx.y * count;
  if (threadIdx.x % kWarp == 0) own[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = own[0];
#pragma unroll 1
  for (unsigned warp = 1; warp < count; ++warp) value = join(value, own[warp]);
  return value;
}

template <int Use>
__device__ float sum_of_row(float of_thread) {
  return across_row<Use>(warp_sum(of_thread), [](float a, float b) { return a + b; });
}

__device__ inline float maximum_of_row(float of_warp) {
  return across_row<0>(of_warp, [](float a, float b) { return fmaxf(a, b); });
}

inline Grid row_grid(int64_t rows, int64_t threads) {
  const dim3 block(threads, std::max<int64_t>(1, kBlock / threads));
  return {dim3(ceil_div(rows, block.y)), block};
}

}  // namespace tandem::cuda
