// Attention to one prompt's 77 tokens, or an image prompt's few, from Ampere on. All keys and values of a head fit in
// shared memory and a row's scores in registers, so there is no loop.
#include "backend/cuda/kernels/attention/attention.cuh"

namespace tandem::cuda {
namespace {

constexpr int kMaxKeys = 80;
constexpr int kQueries = 16 * kBlock / kWarp;

/// Loads `Rows` tokens of this block's image and head. Rows past the last token repeat that token.
template <int Rows>
__device__ void load(HeadMatrix target, const Tokens& source, int first) {
#pragma unroll
  for (int i = 0; i < Rows * kHeadChunks; i += kBlock) {
    const int row = (i + threadIdx.x) / kHeadChunks;
    const int chunk = threadIdx.x % kHeadChunks;
    const int token = min(first + row, source.count - 1);
    if (row < Rows) cp_async(target.at(row, chunk), source.at(blockIdx.z, blockIdx.y, token, chunk), true);
  }
  cp_async_commit();
}

/// The grid's x shares out the queries; its y is the head and its z the image.
template <class T>
__global__ __launch_bounds__(kBlock, 3) void cross_attention_kernel(Tokens query, Tokens key, Tokens value,
                                                                    Tokens out) {
  __shared__ __align__(128) std::byte memory[(kQueries + 2 * kMaxKeys) * kHeadBytes];
  const HeadMatrix q{shared_address(memory)};
  const HeadMatrix k{q.base + kQueries * kHeadBytes};
  const HeadMatrix v{k.base + kMaxKeys * kHeadBytes};
  const int first = blockIdx.x * kQueries;
  const int row = threadIdx.x / kWarp * 16;
  // K and V were computed before the first step, so they are no longer in the L2 cache.
  if (const int token = threadIdx.x / 2; token < key.count) {
    prefetch_line((threadIdx.x % 2 == 0 ? key : value).at(blockIdx.z, blockIdx.y, token, 0));
  }
  grid_dependency_wait();
  load<kMaxKeys>(k, key, 0);
  load<kQueries>(q, query, first);
  load<kMaxKeys>(v, value, 0);
  cp_async_wait<1>();
  __syncthreads();

  float scores[kMaxKeys / 2] = {};
#pragma unroll
  for (int chunk = 0; chunk < kHeadChunks; chunk += 2) {
    const uint4 a = q.left(row, chunk);
#pragma unroll
    for (int i = 0; i < kMaxKeys / 16; ++i) mma_m16n16<T>(scores + 8 * i, a, k.columns(16 * i, chunk));
  }
  mask_keys(scores, key.count);
  uint32_t weights[kMaxKeys / 4];
  float totals[2] = {};
  exponentiate<T>(scores, {row_max(largest_exponent(scores, 0)), row_max(largest_exponent(scores, 1))}, weights,
                  totals);
  cp_async_wait<0>();
  __syncthreads();

  float acc[kHeadWidth / 2] = {};
#pragma unroll
  for (int i = 0; i < kMaxKeys / 16; ++i) {
    const uint4 a{weights[4 * i], weights[4 * i + 1], weights[4 * i + 2], weights[4 * i + 3]};
#pragma unroll
    for (int chunk = 0; chunk < kHeadChunks; chunk += 2) mma_m16n16<T>(acc + 4 * chunk, a, v.rows(16 * i, chunk));
  }
  write_heads<T>(acc, totals, memory + row * kHeadBytes, out, blockIdx.z, blockIdx.y, first + row);
}

}  // namespace

Launcher cross_attention(const Call& call) {
  const Op& op = *call.op;
  const auto kernel =
      op.output.dtype == DType::F16 ? cross_attention_kernel<__half> : cross_attention_kernel<__nv_bfloat16>;
  if (!fits_fused_attention(call) || op.inputs[1].shape[1] > kMaxKeys) return {};
  const auto input = [&](int index) { return Tokens(op.inputs[index], call.inputs[index]); };
  const dim3 blocks(ceil_div(op.output.shape[1], kQueries), op.attributes.heads, op.output.shape[0]);
  return [=, query = input(0), key = input(1), value = input(2), out = Tokens(op.output, call.output)](
             cudaStream_t stream) { launch(kernel, {blocks, kBlock}, stream, query, key, value, out); };
}

}  // namespace tandem::cuda
