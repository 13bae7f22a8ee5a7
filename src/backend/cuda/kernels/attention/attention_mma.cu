// Flash attention on mma.sync, from Turing on. A warp keeps its queries and its sums in registers, and the block brings
// the keys and values through shared memory, one tile ahead. A head of 128 is handled as two parts of 64.
#include <utility>

#include "backend/cuda/kernels/attention/attention.cuh"

namespace tandem::cuda {

constexpr int kKeys = 64;
constexpr int kPartBytes = kKeys * kHeadBytes;
/// The steps of 32 bytes along a part.
constexpr int kSteps = kHeadChunks / 2;

template <int Width, int Queries, bool Turing>
struct AttentionShape {
  static constexpr int kWidth = Width, kQueries = Queries, kParts = Width / kHeadWidth;
  static constexpr bool kTuring = Turing;
  /// Two fragments in a warp use each key twice for one load, but there are registers for that only with narrow heads.
  static constexpr int kFragments = Width == kHeadWidth ? Queries / 64 : 1;
  static constexpr int kThreads = Queries / 16 / kFragments * kWarp;
  /// The parts of a tile's keys, and then those of its values.
  static constexpr int kStageBytes = 2 * kParts * kPartBytes;
};

namespace {

/// Copies `Rows` tokens of this block's image and head to shared memory, part after part.
template <class B, int Rows>
class TokenLoader {
 public:
  __device__ TokenLoader(const Tokens& tokens, int first)
      : source_(tokens.at(blockIdx.z, blockIdx.y * B::kParts, first + own_row(), threadIdx.x % kHeadChunks)),
        row_bytes_(tokens.row_bytes),
        left_(tokens.count - first - own_row()),
        target_(pinned(HeadMatrix{0}.at(own_row(), threadIdx.x % kHeadChunks))) {}

  /// Starts on the next tokens. Those past the last are zeros.
  __device__ __forceinline__ void start(uint32_t memory) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int row = i / B::kParts * kRowStep;
      copier_.start(i, target(memory, i), source_ + row * row_bytes_ + i % B::kParts * kHeadBytes, row < left_);
    }
    source_ += Rows * row_bytes_;
    left_ -= Rows;
  }

  __device__ __forceinline__ void finish(uint32_t memory) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) copier_.finish(i, target(memory, i));
  }

 private:
  static constexpr int kRowStep = B::kThreads / kHeadChunks;
  static constexpr int kChunks = Rows / kRowStep * B::kParts;

  __device__ static int own_row() { return threadIdx.x / kHeadChunks; }
  __device__ uint32_t target(uint32_t memory, int i) const {
    return memory + target_ + (i % B::kParts * Rows + i / B::kParts * kRowStep) * kHeadBytes;
  }

  Copier<B::kTuring, kChunks> copier_;
  const std::byte* source_;
  int64_t row_bytes_;
  int left_;
  uint32_t target_;
};

/// Waits for all the copies that the block has started.
template <class B>
__device__ __forceinline__ void await_copies() {
  if constexpr (!B::kTuring) {
    cp_async_commit();
    cp_async_wait<0>();
  }
  __syncthreads();
}

/// The grid's x shares out the queries; its y is the head and its z the image.
template <class T, class B>
__global__ __launch_bounds__(B::kThreads) void attention_mma_kernel(Tokens query, Tokens key, Tokens value,
                                                                    Tokens out) {
  // NOLINTNEXTLINE(bugprone-branch-clone): the two differ only in device code.
  if constexpr (B::kTuring ? TANDEM_HAS_TURING_KERNELS : TANDEM_HAS_AMPERE_KERNELS) {
    constexpr int kValues = B::kStageBytes / 2;
    extern __shared__ __align__(128) std::byte memory[];
    uint32_t stage = shared_address(memory);
    uint32_t next = stage + B::kStageBytes;
    const int first = blockIdx.x * B::kQueries;
    const int row = threadIdx.x / kWarp * B::kFragments * 16;
    // From one step to the next, a lane's address changes only in the bits that the swizzle flips.
    const uint32_t as_left = pinned(HeadMatrix{0}.left_address(0, 0));
    const uint32_t as_columns = pinned(HeadMatrix{0}.columns_address(0, 0));
    const auto address = [](uint32_t lane, int part_row, int step) {
      return (lane ^ 32 * step) + part_row * kHeadBytes;
    };

    TokenLoader<B, B::kQueries> queries(query, first);
    TokenLoader<B, kKeys> keys(key, 0);
    TokenLoader<B, kKeys> values(value, 0);
    grid_dependency_wait();
    queries.start(next);
    keys.start(stage);
    values.start(stage + kValues);
    queries.finish(next);
    keys.finish(stage);
    values.finish(stage + kValues);
    await_copies<B>();
    uint4 q[B::kFragments][B::kParts * kSteps];
#pragma unroll
    for (int f = 0; f < B::kFragments; ++f) {
#pragma unroll
      for (int i = 0; i < B::kParts * kSteps; ++i) {
        q[f][i] = ldmatrix(next + address(as_left, i / kSteps * B::kQueries + row + 16 * f, i % kSteps));
      }
    }
    __syncthreads();

    float acc[B::kFragments][B::kWidth / 2] = {};
    RunningSoftmax softmax[B::kFragments];
    for (int left = key.count; left > 0; left -= kKeys) {
      keys.start(next);
      values.start(next + kValues);
      float scores[B::kFragments][kKeys / 2] = {};
#pragma unroll
      for (int i = 0; i < B::kParts * kSteps; ++i) {
#pragma unroll
        for (int piece = 0; piece < kKeys / 16; ++piece) {
          const uint4 k = ldmatrix(stage + address(as_columns, i / kSteps * kKeys + 16 * piece, i % kSteps));
#pragma unroll
          for (int f = 0; f < B::kFragments; ++f) mma_m16n16<T, B::kTuring>(scores[f] + 8 * piece, q[f][i], k);
        }
      }
#pragma unroll
      for (int f = 0; f < B::kFragments; ++f) {
        if (left < kKeys) mask_keys(scores[f], left);
        softmax[f].rescale_for(scores[f], acc[f]);
      }
#pragma unroll
      for (int piece = 0; piece < kKeys / 16; ++piece) {
        uint32_t weights[B::kFragments][4];
#pragma unroll
        for (int f = 0; f < B::kFragments; ++f) {
          exponentiate<T, B::kWidth>(scores[f] + 8 * piece, softmax[f].shifts, weights[f], softmax[f].totals);
        }
#pragma unroll
        for (int i = 0; i < B::kParts * kSteps; ++i) {
          const uint4 v =
              ldmatrix<true>(stage + kValues + address(as_left, i / kSteps * kKeys + 16 * piece, i % kSteps));
#pragma unroll
          for (int f = 0; f < B::kFragments; ++f)
            mma_m16n16<T, B::kTuring>(acc[f] + 8 * i, as_bits<uint4>(weights[f]), v);
        }
      }
      keys.finish(next);
      values.finish(next + kValues);
      await_copies<B>();
      next = std::exchange(stage, next);
    }

#pragma unroll
    for (int i = 0; i < B::kFragments * B::kParts; ++i) {
      const int own_row = row + i / B::kParts * 16;
      const int part = i % B::kParts;
      write_heads<T>(acc[i / B::kParts] + part * kHeadWidth / 2, softmax[i / B::kParts].totals,
                     memory + (part * B::kQueries + own_row) * kHeadBytes, out, blockIdx.z,
                     blockIdx.y * B::kParts + part, first + own_row);
    }
  }
}

template <class T, class B>
Launcher launcher(const Call& call) {
  const Op& op = *call.op;
  const auto kernel = attention_mma_kernel<T, B>;
  constexpr size_t kBytes = size_t{2} * B::kStageBytes;
  TANDEM_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  const auto input = [&](int index) { return Tokens(op.inputs[index], call.inputs[index]); };
  const dim3 blocks(ceil_div(op.output.shape[1], B::kQueries), op.attributes.heads, op.output.shape[0]);
  return [=, query = input(0), key = input(1), value = input(2), out = Tokens(op.output, call.output)](
             cudaStream_t stream) { launch(kernel, {blocks, B::kThreads, kBytes}, stream, query, key, value, out); };
}

template <int Width, int Queries>
Launcher for_types(const Call& call, int capability) {
  const bool is_fp16 = call.op->output.dtype == DType::F16;
  if (capability < kAmpere) return is_fp16 ? launcher<__half, AttentionShape<Width, Queries, true>>(call) : Launcher();
  using B = AttentionShape<Width, Queries, false>;
  return is_fp16 ? launcher<__half, B>(call) : launcher<__nv_bfloat16, B>(call);
}

}  // namespace

Launcher attention_mma(const Call& call, int block_queries, int capability) {
  const bool is_large = block_queries == 128;
  if (fits_fused_attention(call, 64)) return (is_large ? for_types<64, 128> : for_types<64, 64>)(call, capability);
  if (fits_fused_attention(call, 128)) return (is_large ? for_types<128, 128> : for_types<128, 64>)(call, capability);
  return {};
}

}  // namespace tandem::cuda
