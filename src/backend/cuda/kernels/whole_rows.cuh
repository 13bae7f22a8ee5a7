// What the kernels that hold a whole row in registers share. The threads of a block's x hold one row, `Packs` packs
// each. A block takes several sets of rows in turn, and loads the next while it works on one.
#pragma once

#include "backend/cuda/kernels/vectors.cuh"

namespace tandem::cuda {

constexpr int kMaxRowThreads = 512;

/// Calls `body(pack, column)` for each of this thread's packs that lies within the row.
template <int V, int Packs, class Body>
__device__ __forceinline__ void each_pack(int columns, const Body& body) {
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    if (const int column = (p * blockDim.x + threadIdx.x) * V; column < columns) body(p, column);
  }
}

/// Calls `body(row, values)`, with zeros past the row's end. Threads whose row is past the last get the last one's
/// values, so that they take part in every reduction, and must store nothing.
template <class T, int V, int Packs, class Body>
__device__ __forceinline__ void each_row(const T* in, int64_t rows, int columns, int64_t stride, const Body& body) {
  Pack<T, V> next[Packs] = {};
  const auto load = [&](int64_t first) {
    const T* source = in + min(first + threadIdx.y, rows - 1) * stride;
    each_pack<V, Packs>(columns, [&](int p, int column) { next[p] = Pack<T, V>::at(source + column); });
  };
  const int64_t step = int64_t{gridDim.x} * blockDim.y;
  load(int64_t{blockIdx.x} * blockDim.y);
  for (int64_t first = int64_t{blockIdx.x} * blockDim.y; first < rows; first += step) {
    Pack<float, V> values[Packs];
#pragma unroll
    for (int i = 0; i < Packs * V; ++i) values[i / V].items[i % V] = next[i / V][i % V];
    if (first + step < rows) load(first + step);
    body(first + threadIdx.y, values);
  }
}

/// Joins what each warp of a row has found. The whole block must call it.
class RowReducer {
 public:
  __device__ float sum(float of_warp) {
    return reduce(of_warp, [](float a, float b) { return a + b; });
  }
  __device__ float maximum(float of_warp) {
    return reduce(of_warp, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  template <class Join>
  __device__ __forceinline__ float reduce(float value, const Join& join) {
    const unsigned count = blockDim.x / kWarp;
    if (count == 1) return value;
    float* own = scratch() + threadIdx.y * count;
    if (threadIdx.x % kWarp == 0) own[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = own[0];
    for (unsigned warp = 1; warp < count; ++warp) value = join(value, own[warp]);
    return value;
  }

  /// Two take turns, so one barrier for each reduction is enough.
  __device__ float* scratch() {
    __shared__ float warps[2][kMaxRowThreads / kWarp];
    return warps[turn_ ^= 1];
  }

  int turn_ = 0;
};

/// As many blocks as the SMs hold at once, or fewer if that evens out their turns.
template <class Kernel>
Grid row_grid(Kernel kernel, int64_t rows, int64_t threads, int sms) {
  constexpr int kThreads = 128;
  const dim3 block(threads, std::max<int64_t>(1, kThreads / threads));
  int resident = 0;
  TANDEM_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, block.x * block.y, 0));
  const int64_t sets = ceil_div(rows, block.y);
  return {dim3(ceil_div(sets, ceil_div(sets, int64_t{resident} * sms))), block};
}

}  // namespace tandem::cuda
