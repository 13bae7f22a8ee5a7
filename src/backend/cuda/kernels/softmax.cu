#include <cfloat>

#include "backend/cuda/kernels/vectors.cuh"

namespace tandem::cuda {
namespace {

/// A running maximum, and the sum of exponentials relative to it.
struct Normalizer {
  float maximum = -FLT_MAX;
  float sum = 0;

  __device__ void add(float other_maximum, float other_sum) {
    const float next = fmaxf(maximum, other_maximum);
    sum = sum * __expf(maximum - next) + other_sum * __expf(other_maximum - next);
    maximum = next;
  }

  __device__ void merge_warp() {
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      add(__shfl_xor_sync(~0U, maximum, distance), __shfl_xor_sync(~0U, sum, distance));
    }
  }
};

constexpr int kPackSize = 4;

/// One block for each row. Rows are padded to whole packs, and the padding is written as zeros.
template <class T>
__global__ void softmax_rows(Softmax problem) {
  __shared__ float2 warps[kBlock / kWarp];
  const int64_t start = (int64_t{blockIdx.y} * problem.queries + blockIdx.x) * problem.stride;
  const int keys = min(problem.keys, problem.visible + static_cast<int>(blockIdx.x));
  const auto scores_from = [&](int key) {
    auto scores = Pack<float, kPackSize>::at(problem.scores + start + key);
    const int row =
        static_cast<int>(blockIdx.y) * problem.bias_head_step + static_cast<int>(blockIdx.x) * problem.bias_query_step;
    for (int i = 0; problem.bias != nullptr && i < kPackSize && key + i < keys; ++i) {
      scores.items[i] +=
          static_cast<float>(static_cast<const T*>(problem.bias)[row + (key + i) * problem.bias_key_step]);
    }
    return scores;
  };

  grid_dependency_wait();
  const Softmax::Running& running = problem.running;
  const bool goes_on = running.normalizers != nullptr && !running.is_first;
  const float2 before = goes_on ? running.normalizers[blockIdx.x] : float2{-FLT_MAX, 0};
  Normalizer total;
  for (int key = threadIdx.x * kPackSize; key < keys; key += blockDim.x * kPackSize) {
    const auto scores = scores_from(key);
    for (int i = 0; i < kPackSize; ++i) {
      if (key + i < keys) total.add(scores[i], 1);
    }
  }
  total.merge_warp();
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = {total.maximum, total.sum};
  __syncthreads();
  total = {before.x, before.y};
  for (int warp = 0; warp < blockDim.x / kWarp; ++warp) total.add(warps[warp].x, warps[warp].y);

  if (running.normalizers != nullptr) {
    if (threadIdx.x == 0) running.normalizers[blockIdx.x] = {total.maximum, total.sum};
    float* sums = running.sums + int64_t{blockIdx.x} * running.width;
    for (int i = threadIdx.x; i < running.width; i += blockDim.x)
      sums[i] = goes_on ? sums[i] * __expf(before.x - total.maximum) : 0;
  }
  const float factor = running.normalizers != nullptr ? 1 : 1 / total.sum;
  for (int key = threadIdx.x * kPackSize; key < problem.stride; key += blockDim.x * kPackSize) {
    const auto scores = scores_from(key);
    Pack<T, kPackSize> out;
    for (int i = 0; i < kPackSize; ++i) out.set(i, key + i < keys ? __expf(scores[i] - total.maximum) * factor : 0);
    out.store(static_cast<T*>(problem.probabilities) + start + key);
  }
}

template <class T>
__global__ void divide_sums(Softmax::Running running, T* output, int64_t row_stride) {
  grid_dependency_wait();
  const float factor = 1 / running.normalizers[blockIdx.x].y;
  for (int i = threadIdx.x; i < running.width; i += blockDim.x)
    output[blockIdx.x * row_stride + i] =
        static_cast<T>(running.sums[int64_t{blockIdx.x} * running.width + i] * factor);
}

}  // namespace

void finish_softmax(const Softmax& problem, void* output, int64_t row_stride, cudaStream_t stream) {
  with_type(problem.dtype, [&]<class T>(T) {
    launch(divide_sums<T>, {dim3(problem.queries), kBlock}, stream, problem.running, static_cast<T*>(output),
           row_stride);
  });
}

void softmax(const Softmax& problem, cudaStream_t stream) {
  const auto threads = static_cast<unsigned>(std::min<int64_t>(kBlock, round_up(ceil_div(problem.keys, 16), kWarp)));
  with_type(problem.dtype, [&]<class T>(T) {
    launch(softmax_rows<T>, {dim3(problem.queries, problem.heads), threads}, stream, problem);
  });
}

}  // namespace tandem::cuda
