// What the two fused attention kernels share. Both take 16-bit heads of width 64, and give each warp 16 queries.
#pragma once

#include "backend/cuda/kernels/ampere.cuh"

namespace tandem::cuda {

constexpr int kHeadWidth = 64;
constexpr int kHeadBytes = 2 * kHeadWidth;
constexpr int kHeadChunks = kHeadBytes / 16;
/// From a score to the exponent of 2: log2(e) / sqrt(kHeadWidth).
constexpr float kScoreFactor = 1.44269504F / 8;

using HeadMatrix = SharedMatrix<kHeadBytes>;

struct Tokens {
  Tokens(const View& view, const Buffer& buffer)
      : data(buffer.data),
        count(static_cast<int>(view.shape[1])),
        image_bytes(2 * view.strides[0]),
        row_bytes(2 * view.strides[1]) {}

  __device__ std::byte* at(int image, int head, int token, int chunk) const {
    return data + image * image_bytes + token * row_bytes + head * kHeadBytes + chunk * 16;
  }

  std::byte* data;
  int count;
  int64_t image_bytes, row_bytes;
};

inline bool fits_fused_attention(const Call& call) {
  const Op& op = *call.op;
  bool suits = op.output.dtype != DType::F32 && !op.attributes.causal &&
               op.output.shape[-1] == op.attributes.heads * kHeadWidth && allows_wide(op.output, call.output);
  for (size_t i = 0; i < op.inputs.size(); ++i)
    suits = suits && allows_wide(op.inputs[i], call.inputs[i]) && op.inputs[i].strides[0] > 0;
  return suits;
}

/// These two reduce over the four lanes that share a row.
__device__ inline float row_max(float value) {
  for (int distance = 1; distance < 4; distance *= 2) value = fmaxf(value, __shfl_xor_sync(~0U, value, distance));
  return value;
}

__device__ inline float row_sum(float value) {
  for (int distance = 1; distance < 4; distance *= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

/// Sets the scores of key `keys` and later keys to minus infinity.
template <int N>
__device__ __forceinline__ void mask_keys(float (&scores)[N], int keys) {
  const int limit = keys - static_cast<int>(2 * (threadIdx.x % 4));
#pragma unroll
  for (int i = 0; i < N; ++i) scores[i] = i / 4 * 8 + i % 2 < limit ? scores[i] : -INFINITY;
}

/// A lane's largest score in one of its two rows, as an exponent.
template <int N>
__device__ __forceinline__ float largest_exponent(const float (&scores)[N], int half) {
  float maximum = -INFINITY;
#pragma unroll
  for (int i = 2 * half; i < N; i += 4) maximum = fmaxf(maximum, fmaxf(scores[i], scores[i + 1]));
  return maximum * kScoreFactor;
}

/// Turns scores into unnormalised probabilities, packed as operand A of the matmul with V, and adds them to this lane's
/// part of its two rows' totals.
template <class T, int N>
__device__ __forceinline__ void exponentiate(const float* scores, const float (&shifts)[2], uint32_t (&weights)[N],
                                             float (&totals)[2]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float first = fast_exp2(scores[2 * i] * kScoreFactor - shifts[i % 2]);
    const float second = fast_exp2(scores[2 * i + 1] * kScoreFactor - shifts[i % 2]);
    totals[i % 2] += first + second;
    weights[i] = pack_pair<T>(first, second);
  }
}

/// Divides a warp's accumulators by the rows' totals, and stores them from token `first` on. They are staged through
/// `scratch`, which is 16 rows of shared memory, so that the stores are coalesced.
template <class T>
__device__ __forceinline__ void write_heads(const float (&acc)[kHeadWidth / 2], const float (&totals)[2],
                                            std::byte* scratch, const Tokens& out, int image, int head, int first) {
  const int lane = threadIdx.x % kWarp;
  const float factors[2] = {__fdividef(1, row_sum(totals[0])), __fdividef(1, row_sum(totals[1]))};
#pragma unroll
  for (int i = 0; i < kHeadWidth / 4; ++i) {
    reinterpret_cast<uint32_t*>(scratch + HeadMatrix{0}.at(lane / 4 + i % 2 * 8, i / 2))[lane % 4] =
        pack_pair<T>(acc[2 * i] * factors[i % 2], acc[2 * i + 1] * factors[i % 2]);
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 16; i += kWarp / kHeadChunks) {
    const int row = i + lane / kHeadChunks;
    const uint4 values = *reinterpret_cast<const uint4*>(scratch + HeadMatrix{0}.at(row, lane % kHeadChunks));
    if (first + row < out.count)
      *reinterpret_cast<uint4*>(out.at(image, head, first + row, lane % kHeadChunks)) = values;
  }
}

}  // namespace tandem::cuda
