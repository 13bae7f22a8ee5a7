// Attention for Hopper, with heads of 64. There the exponentials take as long as the products, so five warp groups
// share an SM, each with 64 queries, and while some multiply the others exponentiate. Five also divides SDXL's work
// evenly: its 640 groups of queries make one wave of 128 blocks.
//
// Scores are shifted by the largest of some earlier keys, not of all so far. That gives the same softmax, and the
// shift is raised only where a weight would come near the end of fp16.
#include "backend/cuda/attention.cuh"
#include "backend/cuda/divisor.h"
#include "backend/cuda/hopper.cuh"
#include "backend/cuda/tensor_map.h"

namespace tandem::cuda {
namespace {

constexpr int kGroups = 5;
/// Of a group's queries, and of the keys that it takes at a time.
constexpr int kTokens = 64;
constexpr int kTileBytes = kTokens * kHeadBytes;
constexpr int kStages = 5;
[[maybe_unused]] constexpr int kAhead = 3;
[[maybe_unused]] constexpr float kLargestExponent = 12;

/// The keys and values of one head, on their way to the groups that have its queries.
struct Ring {
  struct Slice {
    std::byte key[kTileBytes], value[kTileBytes];
  } slices[kStages];
};

/// A block's groups are of at most two heads.
struct Shared {
  Ring rings[2];
  std::byte queries[kGroups][kTileBytes];
  Barrier filled[2][kStages], emptied[2][kStages], queried[kGroups];
};

struct Problem {
  CUtensorMap query, key, value;
  Tokens out;
  int keys, groups;
  Divisor heads, groups_of_head;
};

/// For a lane's two rows.
struct RunningSoftmax {
  float shifts[2] = {-INFINITY, -INFINITY};
  float totals[2] = {};

  /// Where it has to raise the shifts, it scales `sums` to match.
  template <class T>
  __device__ __forceinline__ void weigh(const float (&scores)[kTokens / 2], uint32_t (&weights)[kTokens / 4],
                                        float (&sums)[kHeadWidth / 2]) {
    const float most[2] = {largest_exponent(scores, 0), largest_exponent(scores, 1)};
    if (__any_sync(~0U, fmaxf(most[0] - shifts[0], most[1] - shifts[1]) > kLargestExponent) != 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float shift = fmaxf(shifts[half], row_max(most[half]));
        const float factor = fast_exp2(shifts[half] - shift);
        shifts[half] = shift;
        totals[half] *= factor;
#pragma unroll
        for (int i = 0; i < kHeadWidth / 4; ++i) sums[i / 2 * 4 + 2 * half + i % 2] *= factor;
      }
    }
    exponentiate<T>(scores, shifts, weights, totals);
  }
};

template <class T>
__global__ __launch_bounds__(kGroups* kWarpGroup, 1) void hopper_attend(const __grid_constant__ Problem p) {
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ __align__(1024) std::byte memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  const int group = __shfl_sync(~0U, threadIdx.x / kWarpGroup, 0);
  const int first = blockIdx.x * kGroups;
  const int active = min(kGroups, p.groups - first);
  const int split = min(active, p.groups_of_head.value() - first % p.groups_of_head);
  if (threadIdx.x == 0) {
    for (const CUtensorMap* map : {&p.query, &p.key, &p.value}) prefetch_map(*map);
    for (int i = 0; i < 2 * kStages; ++i) {
      shared.filled[i % 2][i / 2].init(1);
      shared.emptied[i % 2][i / 2].init(max(1, i % 2 == 0 ? split : active - split) * kWarpGroup / kWarp);
    }
    for (Barrier& barrier : shared.queried) barrier.init(1);
    publish_barriers();
  }
  __syncthreads();
  if (group >= active) return;

  const int ring = group < split ? 0 : 1;
  const int image = (first + group) / p.groups_of_head / p.heads;
  const int head = (first + group) / p.groups_of_head % p.heads;
  const int query = (first + group) % p.groups_of_head * kTokens;
  // No warp can be spared to feed the ring, so its first group does that too.
  const bool feeds = threadIdx.x == ring * split * kWarpGroup;
  const auto feed = [&](int key) {
    if (!feeds || key >= p.keys) return;
    const unsigned stage = key / unsigned{kTokens} % kStages;
    Barrier& filled = shared.filled[ring][stage];
    shared.emptied[ring][stage].wait(~(key / unsigned{kTokens * kStages}) & 1);
    filled.arrive_and_expect(sizeof(Ring::Slice));
    load_tile(shared.rings[ring].slices[stage].key, filled, p.key, head * kHeadBytes, key, image);
    load_tile(shared.rings[ring].slices[stage].value, filled, p.value, head * kHeadBytes, key, image);
  };
  await_inputs();
  if (threadIdx.x % kWarpGroup == 0) {
    shared.queried[group].arrive_and_expect(kTileBytes);
    load_tile(shared.queries[group], shared.queried[group], p.query, head * kHeadBytes, query, image);
  }
  for (int i = 0; i < kAhead; ++i) feed(i * kTokens);
  __syncwarp();
  shared.queried[group].wait(0);

  float sums[kHeadWidth / 2] = {};
  RunningSoftmax softmax;
  const uint64_t q = describe_tile(shared.queries[group]);
  const uint64_t first_keys = describe_tile(&shared.rings[ring]);
  Cursor<kStages> cursor;
  for (int key = 0; key < p.keys; key += kTokens, cursor.next()) {
    const uint64_t k = first_keys + cursor.stage * (sizeof(Ring::Slice) / 16);
    const uint64_t v = k + kTileBytes / 16;
    float scores[kTokens / 2];
    shared.filled[ring][cursor.stage].wait(cursor.parity);
    begin_products();
    multiply_tiles<T, false>(scores, q, k);
#pragma unroll
    for (int chunk = 2; chunk < kHeadChunks; chunk += 2) multiply_tiles<T>(scores, q + chunk, k + chunk);
    end_products();
    await_products<0>();
    pin(scores);

    if (key + kTokens > p.keys) mask_keys(scores, p.keys - key);
    uint32_t weights[kTokens / 4];
    softmax.weigh<T>(scores, weights, sums);
    pin(sums);
    begin_products();
#pragma unroll
    for (int i = 0; i < kTokens / 16; ++i) multiply_rows<T>(sums, &weights[4 * i], v + i * kHeadBytes);
    end_products();
    feed(key + kAhead * kTokens);
    __syncwarp();
    await_products<0>();
    pin(sums);
    if (threadIdx.x % kWarp == 0) shared.emptied[ring][cursor.stage].arrive();
  }
  const int row = threadIdx.x % kWarpGroup / kWarp * 16;
  write_heads<T>(sums, softmax.totals, shared.queries[group] + row * kHeadBytes, p.out, image, head, query + row);
#endif
}

}  // namespace

Launcher hopper_attention(const Call& call) {
  const Op& op = *call.op;
  const auto kernel = op.output.dtype == DType::F16 ? hopper_attend<__half> : hopper_attend<__nv_bfloat16>;
  const int groups_of_head = static_cast<int>(ceil_div(op.output.shape[1], kTokens));
  if (!has_narrow_heads(call) || groups_of_head < kGroups - 1 || built_for(kernel) != kHopper) return {};
  const auto map = [&](int index) { return map_tokens(op.inputs[index], call.inputs[index], kTokens); };
  const Problem problem{.query = map(0),
                        .key = map(1),
                        .value = map(2),
                        .out = Tokens(op.output, call.output),
                        .keys = static_cast<int>(op.inputs[1].shape[1]),
                        .groups = static_cast<int>(op.output.shape[0]) * op.attributes.heads * groups_of_head,
                        .heads = op.attributes.heads,
                        .groups_of_head = groups_of_head};
  TANDEM_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  return [=](cudaStream_t stream) {
    launch(kernel, {dim3(ceil_div(problem.groups, kGroups)), kGroups * kWarpGroup, sizeof(Shared)}, stream, problem);
  };
}

}  // namespace tandem::cuda
