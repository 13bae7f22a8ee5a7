// What the fused attention kernels share. They take 16-bit heads, 64 channels at a time, in fragments of 16 queries.
#pragma once

#include "backend/cuda/kernels/mma.cuh"

namespace tandem::cuda {

constexpr int kHeadWidth = 64;
constexpr int kHeadBytes = 2 * kHeadWidth;
constexpr int kHeadChunks = kHeadBytes / 16;
/// From a score to the exponent of 2: log2(e) / sqrt(Width).
template <int Width>
constexpr float kScoreFactor = Width == 64 ? 1.44269504F / 8 : 1.44269504F / 11.3137085F;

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

inline bool fits_fused_attention(const Call& call, int width = kHeadWidth) {
  const Op& op = *call.op;
  bool suits = op.output.dtype != DType::F32 && !op.attributes.causal && !op.has_input(kScoreBias) &&
               op.inputs[1].shape[-1] == op.output.shape[-1] &&
               op.output.shape[-1] == int64_t{op.attributes.heads} * width && allows_wide(op.output, call.output);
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
template <int Width = kHeadWidth, int N>
__device__ __forceinline__ float largest_exponent(const float (&scores)[N], int half) {
  float maximum = -INFINITY;
#pragma unroll
  for (int i = 2 * half; i < N; i += 4) maximum = fmaxf(maximum, fmaxf(scores[i], scores[i + 1]));
  return maximum * kScoreFactor<Width>;
}

/// Turns scores into unnormalised probabilities, packed as operand A of the matmul with V, and adds them to this lane's
/// part of its two rows' totals.
template <class T, int Width = kHeadWidth, int N>
__device__ __forceinline__ void exponentiate(const float* scores, const float (&shifts)[2], uint32_t (&weights)[N],
                                             float (&totals)[2]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float first = fast_exp2(scores[2 * i] * kScoreFactor<Width> - shifts[i % 2]);
    const float second = fast_exp2(scores[2 * i + 1] * kScoreFactor<Width> - shifts[i % 2]);
    totals[i % 2] += first + second;
    weights[i] = pack_pair<T>(first, second);
  }
}

/// The online softmax's state for a lane's two rows. It rescales lazily: scores are shifted by an earlier maximum, not
/// always the running one. The result is the same, and the shift is raised only when a probability would come near
/// fp16's largest value.
struct RunningSoftmax {
  static constexpr float kMaxExponent = 12;

  float shifts[2] = {-INFINITY, -INFINITY};
  float totals[2] = {};

  /// Raises the shifts if these scores need it, and then rescales `acc` and the totals to match.
  template <int Scores, int Sums>
  __device__ __forceinline__ void rescale_for(const float (&scores)[Scores], float (&acc)[Sums]) {
    const float maximum[2] = {largest_exponent<2 * Sums>(scores, 0), largest_exponent<2 * Sums>(scores, 1)};
    if (__any_sync(~0U, fmaxf(maximum[0] - shifts[0], maximum[1] - shifts[1]) > kMaxExponent) != 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float shift = fmaxf(shifts[half], row_max(maximum[half]));
        const float factor = fast_exp2(shifts[half] - shift);
        shifts[half] = shift;
        totals[half] *= factor;
#pragma unroll
        for (int i = 0; i < Sums / 2; ++i) acc[i / 2 * 4 + 2 * half + i % 2] *= factor;
      }
    }
  }
};

/// Divides a warp's accumulators by the rows' totals, and stores them from token `first` on. They are staged through
/// `scratch`, which is 16 rows of shared memory, so that the stores are coalesced.
template <class T>
__device__ __forceinline__ void write_heads(const float* acc, const float (&totals)[2], std::byte* scratch,
                                            const Tokens& out, int image, int head, int first) {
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
