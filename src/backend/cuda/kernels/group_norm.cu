// GroupNorm with channels last. A thread keeps to one pack of channels and walks down the pixels, so its accesses are
// coalesced and its scales stay in registers. Sums are taken in a fixed order, without atomics, so results repeat.
#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/vectors.cuh"
#include "base/error.h"

namespace tandem::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kRowsInFlight = 4;
constexpr int kBlocksOnSm = 2;

/// The block's x is the pack of channels and its y the pixel. The grid's x shares out the pixels; its y is the batch.
struct Tiling {
  Tiling(const Rows& x, bool wide, int sms) {
    const int64_t packs = x.columns / (wide ? kWide : 1);
    if (packs > kMaxThreads) throw InputError("a group norm of {} channels is too wide for the GPU", x.columns);
    block = dim3(packs, kMaxThreads / packs);
    grid = dim3(std::min(ceil_div(x.rows, block.y * kRowsInFlight), ceil_div(sms * kBlocksOnSm, x.batch)), x.batch);
  }

  dim3 grid, block;
};

/// Calls `body(pack, offset)` for each of this thread's pixels, with several loads in flight.
template <class T, int V, class Body>
__device__ void walk_pixels(const T* in, int rows, int columns, Body body) {
  const int step = gridDim.x * blockDim.y;
  const auto offset = [&](int row) { return (int64_t{blockIdx.y} * rows + row) * columns + threadIdx.x * V; };
  for (int row = blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += step * kRowsInFlight) {
    Pack<T, V> x[kRowsInFlight];
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
      if (row + k * step < rows) x[k] = Pack<T, V>::at(in + offset(row + k * step));
    }
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
      if (row + k * step < rows) body(x[k], offset(row + k * step));
    }
  }
}

/// Writes each block's sum and sum of squares for each group: [batch, groups, blocks].
template <class T, int V>
__global__ __launch_bounds__(kMaxThreads, kBlocksOnSm) void sum_groups(const T* in, float2* partials, int rows,
                                                                       int columns, int groups) {
  __shared__ float2 sums[V][kMaxThreads + 1];
  float2 mine[V] = {};
  grid_dependency_wait();
  walk_pixels<T, V>(in, rows, columns, [&](const Pack<T, V>& x, int64_t) {
    for (int i = 0; i < V; ++i) mine[i] = {mine[i].x + x[i], mine[i].y + x[i] * x[i]};
  });
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int i = 0; i < V; ++i) sums[i][thread] = mine[i];
  __syncthreads();

  // Reduces each channel over the block's pixels, and then each group over its channels.
  const auto add = [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; };
  for (unsigned i = threadIdx.y; i < unsigned{V}; i += blockDim.y) {
    float2 total = {};
#pragma unroll 4
    for (unsigned y = 0; y < blockDim.y; ++y) total = add(total, sums[i][y * blockDim.x + threadIdx.x]);
    sums[i][threadIdx.x] = total;
  }
  __syncthreads();
  const unsigned width = columns / groups;
  for (int group = thread; group < groups; group += blockDim.x * blockDim.y) {
    float2 total = {};
#pragma unroll 10
    for (unsigned c = group * width; c < (group + 1) * width; ++c) total = add(total, sums[c % V][c / V]);
    partials[(blockIdx.y * groups + group) * gridDim.x + blockIdx.x] = total;
  }
}

/// One warp for each group of each image.
__global__ void finish_groups(const float2* partials, float* stats, int blocks, double count) {
  grid_dependency_wait();
  double sum = 0;
  double squares = 0;
  for (int i = threadIdx.x; i < blocks; i += kWarp) {
    sum += partials[blockIdx.x * blocks + i].x;
    squares += partials[blockIdx.x * blocks + i].y;
  }
  const double mean = warp_sum(sum) / count;
  const double variance = fmax(0.0, warp_sum(squares) / count - mean * mean);
  const double fields[kStatsFields] = {mean, variance, count};
  if (threadIdx.x == 0) {
    for (int i = 0; i < kStatsFields; ++i) stats[blockIdx.x * kStatsFields + i] = static_cast<float>(fields[i]);
  }
}

/// The mean and variance of one group over all the parts of an image, by Chan's update.
__device__ float2 merge_parts(const float* stats, int parts, int stride) {
  float mean = stats[0];
  float variance = stats[1];
  float count = stats[2];
  for (int part = 1; part < parts; ++part) {
    const float* next = stats + part * stride;
    count += next[2];
    const float share = next[2] / count;
    const float gap = next[0] - mean;
    mean += share * gap;
    variance += share * (next[1] - variance) + share * (1 - share) * gap * gap;
  }
  return {mean, variance};
}

template <class In, class Out, int V>
__global__ __launch_bounds__(kMaxThreads, kBlocksOnSm) void scale_groups(const In* in, const float* stats,
                                                                         const Out* scale, const Out* bias, Out* out,
                                                                         int rows, int columns, int groups,
                                                                         Divisor width, int parts, float epsilon,
                                                                         bool silu, float result_factor) {
  extern __shared__ float2 moments[];
  const auto gamma = Pack<Out, V>::at(scale + threadIdx.x * V);
  const auto beta = Pack<Out, V>::at(bias + threadIdx.x * V);
  grid_dependency_wait();
  for (int group = threadIdx.y * blockDim.x + threadIdx.x; group < groups; group += blockDim.x * blockDim.y) {
    const int stride = groups * kStatsFields;
    const float2 merged = merge_parts(stats + blockIdx.y * parts * stride + group * kStatsFields, parts, stride);
    moments[group] = {merged.x, rsqrtf(merged.y + epsilon)};
  }
  __syncthreads();

  float factor[V];
  float shift[V];
  for (int i = 0; i < V; ++i) {
    const float2 group = moments[static_cast<int>(threadIdx.x * V + i) / width];
    factor[i] = gamma[i] * group.y;
    shift[i] = beta[i] - group.x * factor[i];
  }
  walk_pixels<In, V>(in, rows, columns, [&](const Pack<In, V>& x, int64_t offset) {
    Pack<Out, V> y;
    for (int i = 0; i < V; ++i) {
      const float value = x[i] * factor[i] + shift[i];
      y.set(i, (silu ? value * sigmoid(value) : value) * result_factor);
    }
    y.store(out + offset);
  });
}

}  // namespace

Launcher group_stats(const Call& call, const Buffer& workspace, int sms) {
  const Rows x(call.op->inputs[0]);
  const int64_t groups = call.op->output.shape[2];
  const bool wide = allows_wide(call.op->inputs[0], call.inputs[0]);
  const int64_t count = x.rows * x.columns / groups;
  const Tiling tiling(x, wide, sms);
  auto* partials = workspace.slice(0, x.batch * groups * tiling.grid.x * sizeof(float2)).as<float2>();
  return with_type(call.op->inputs[0].dtype, [&]<class T>(T) -> Launcher {
    const auto kernel = wide ? sum_groups<T, kWide> : sum_groups<T, 1>;
    return [=](cudaStream_t stream) {
      launch(kernel, {tiling.grid, tiling.block}, stream, call.inputs[0].as<T>(), partials, x.rows, x.columns, groups);
      launch(finish_groups, {dim3(x.batch * groups), kWarp}, stream, partials, call.output.as<float>(), tiling.grid.x,
             static_cast<double>(count));
    };
  });
}

Launcher group_norm(const Call& call, int sms) {
  const Rows x(call.op->inputs[0]);
  const Shape stats = call.op->inputs[1].shape;
  const Attributes attributes = call.op->attributes;
  const bool wide = allows_wide(call);
  const Tiling tiling(x, wide, sms);
  return with_type(call.op->inputs[0].dtype, [&]<class In>(In) {
    return with_type(call.op->output.dtype, [&]<class Out>(Out) -> Launcher {
      const auto kernel = wide ? scale_groups<In, Out, kWide> : scale_groups<In, Out, 1>;
      return [=](cudaStream_t stream) {
        launch(kernel, {tiling.grid, tiling.block, stats[2] * sizeof(float2)}, stream, call.inputs[0].as<In>(),
               call.inputs[1].as<float>(), call.inputs[2].as<Out>(), call.inputs[3].as<Out>(), call.output.as<Out>(),
               x.rows, x.columns, stats[2], Divisor(x.columns / stats[2]), stats[1], attributes.epsilon,
               attributes.silu, attributes.factor);
      };
    });
  });
}

}  // namespace tandem::cuda
