// Attention to one prompt's 77 tokens, or an image prompt's few. All keys and values of a head fit in shared memory and
// a row's scores in registers, so there is no loop, and the time is that of reading the queries and writing the result.
#include <cfloat>

#include "backend/cuda/ampere.cuh"

namespace tandem::cuda {
namespace {

constexpr int kWidth = 64;
constexpr int kMostKeys = 80;
constexpr int kQueries = 16 * kBlock / kWarp;
constexpr int kRowBytes = 2 * kWidth;
constexpr int kChunks = kRowBytes / 16;

using Matrix = SharedMatrix<kRowBytes>;

struct Operand {
  std::byte* data;
  int rows;
  int64_t batch_bytes, row_bytes;

  /// Of this block's image and head.
  __device__ std::byte* at(int row, int chunk) const {
    return data + blockIdx.z * batch_bytes + row * row_bytes + blockIdx.y * kRowBytes + chunk * 16;
  }
};

template <int Rows>
__device__ void load(Matrix target, const Operand& source, int first) {
#pragma unroll
  for (int i = 0; i < Rows * kChunks; i += kBlock) {
    const int row = (i + threadIdx.x) / kChunks;
    const int chunk = threadIdx.x % kChunks;
    if (row < Rows) copy_chunk(target.at(row, chunk), source.at(min(first + row, source.rows - 1), chunk), true);
  }
  end_copies();
}

/// Turns the scores of one of a lane's two rows into exponentials, and returns the reciprocal of the row's sum.
__device__ __forceinline__ float exponentiate(float (&scores)[kMostKeys / 2], int half, int keys) {
  constexpr float kFactor = 1.44269504F / 8;  // log2(e) / sqrt(kWidth)
  const auto each = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kMostKeys / 4; ++i) body(scores[i / 2 * 4 + 2 * half + i % 2], i / 2 * 8 + i % 2);
  };
  const int limit = keys - static_cast<int>(2 * (threadIdx.x % 4));
  float most = -FLT_MAX;
  each([&](float& score, int key) { most = fmaxf(most, score = key < limit ? score : -INFINITY); });
  for (int distance = 1; distance < 4; distance *= 2) most = fmaxf(most, __shfl_xor_sync(~0U, most, distance));
  float sum = 0;
  each([&](float& score, int) { sum += score = fast_exp2(score * kFactor - most * kFactor); });
  for (int distance = 1; distance < 4; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  return __fdividef(1, sum);
}

/// The grid's x shares out the queries, 16 to a warp; its y is the head and its z the image.
template <class T>
__global__ __launch_bounds__(kBlock, 3) void attend_to_few(Operand query, Operand key, Operand value, Operand out) {
  __shared__ __align__(128) std::byte memory[(kQueries + 2 * kMostKeys) * kRowBytes];
  const Matrix q{shared_address(memory)};
  const Matrix k{q.base + kQueries * kRowBytes};
  const Matrix v{k.base + kMostKeys * kRowBytes};
  const auto pointer = [&](int row, int chunk) { return memory + (q.at(row, chunk) - q.base); };
  const int first = blockIdx.x * kQueries;
  const int row = threadIdx.x / kWarp * 16;
  const int lane = threadIdx.x % kWarp;
  await_inputs();
  load<kMostKeys>(k, key, 0);
  load<kQueries>(q, query, first);
  load<kMostKeys>(v, value, 0);
  await_copies<1>();
  __syncthreads();

  float scores[kMostKeys / 2] = {};
#pragma unroll
  for (int chunk = 0; chunk < kChunks; chunk += 2) {
    const uint4 a = q.left(row, chunk);
#pragma unroll
    for (int i = 0; i < kMostKeys / 16; ++i) multiply_16<T>(scores + 8 * i, a, k.columns(16 * i, chunk));
  }
  const float factors[2] = {exponentiate(scores, 0, key.rows), exponentiate(scores, 1, key.rows)};
  await_copies<0>();
  __syncthreads();

  float sums[kWidth / 2] = {};
#pragma unroll
  for (int i = 0; i < kMostKeys / 16; ++i) {
    const float* p = scores + 8 * i;
    const uint4 a{pack_pair<T>(p[0], p[1]), pack_pair<T>(p[2], p[3]), pack_pair<T>(p[4], p[5]),
                  pack_pair<T>(p[6], p[7])};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) multiply_16<T>(sums + 4 * chunk, a, v.rows(16 * i, chunk));
  }

  // The result passes through the place of this warp's queries, to leave in whole rows.
#pragma unroll
  for (int i = 0; i < kWidth / 4; ++i) {
    reinterpret_cast<uint32_t*>(pointer(row + lane / 4 + i % 2 * 8, i / 2))[lane % 4] =
        pack_pair<T>(sums[2 * i] * factors[i % 2], sums[2 * i + 1] * factors[i % 2]);
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 16; i += kWarp / kChunks) {
    if (const int own = row + i + lane / kChunks; first + own < out.rows) {
      *reinterpret_cast<uint4*>(out.at(first + own, lane % kChunks)) =
          *reinterpret_cast<uint4*>(pointer(own, lane % kChunks));
    }
  }
}

}  // namespace

Launcher cross_attention(const Call& call) {
  const Op& op = *call.op;
  const auto kernel = op.output.dtype == DType::F16 ? attend_to_few<__half> : attend_to_few<__nv_bfloat16>;
  bool suits = op.output.dtype != DType::F32 && !op.attributes.causal && op.inputs[1].shape[1] <= kMostKeys &&
               op.output.shape[-1] == op.attributes.heads * kWidth && built_for(kernel) >= kAmpere;
  const auto operand = [&](const View& view, const Buffer& buffer) {
    suits = suits && allows_wide(view, buffer);
    const Rows x(view);
    return Operand{buffer.data, static_cast<int>(x.rows), 2 * x.batch_stride, 2 * x.row_stride};
  };
  const Operand query = operand(op.inputs[0], call.inputs[0]);
  const Operand key = operand(op.inputs[1], call.inputs[1]);
  const Operand value = operand(op.inputs[2], call.inputs[2]);
  const Operand out = operand(op.output, call.output);
  if (!suits) return {};
  const dim3 blocks(ceil_div(out.rows, kQueries), op.attributes.heads, op.output.shape[0]);
  return [=](cudaStream_t stream) { launch(kernel, {blocks, kBlock}, stream, query, key, value, out); };
}

}  // namespace tandem::cuda
