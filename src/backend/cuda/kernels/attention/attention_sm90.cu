// Flash attention for Hopper, with heads of 64. At that width the exponentials take as long as the matmuls, so five
// warp groups share an SM, each with 64 queries, and some multiply while the others exponentiate. Five also divides
// SDXL's work evenly: its 640 groups of queries make one wave of 128 blocks. Named barriers stagger the groups'
// softmaxes, or they would run in lockstep and contend for the same unit.
#include "backend/cuda/kernels/attention/attention.cuh"
#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/hopper.cuh"
#include "backend/cuda/kernels/tensor_map.h"

namespace tandem::cuda {
namespace {

constexpr int kGroups = 5;
/// The queries of one warp group, and the keys in one K/V tile.
constexpr int kTokens = 64;
constexpr int kTileBytes = kTokens * kHeadBytes;
constexpr int kStages = 5;
[[maybe_unused]] constexpr int kAhead = 3;
/// The matmul with V runs in pieces of 16 keys, each overlapping the next piece's exponentials. A lane has 8 scores of
/// each.
[[maybe_unused]] constexpr int kPieces = kTokens / 16, kPieceScores = 8;
/// The first of the named barriers that order the warp groups' softmaxes, one for each group.
[[maybe_unused]] constexpr int kOrderBarrier = 1;

/// The pipeline of one head's K/V tiles, shared by the warp groups that work on that head.
struct Ring {
  struct KvTile {
    std::byte key[kTileBytes], value[kTileBytes];
  } kv_tiles[kStages];
};

/// A block's warp groups work on at most two heads, so it has two pipelines.
struct Shared {
  Ring rings[2];
  std::byte queries[kGroups][kTileBytes];
  MBarrier full[2][kStages], empty[2][kStages], query_loaded[kGroups];
};

struct Problem {
  CUtensorMap query, key, value;
  Tokens out;
  int keys, groups;
  Divisor heads, groups_of_head;
};

template <class T>
__global__ __launch_bounds__(kGroups* kWarpGroup, 1) void attention_sm90_kernel(const __grid_constant__ Problem p) {
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ __align__(1024) std::byte memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = __shfl_sync(~0U, threadIdx.x / kWarp, 0);
  const int group = warp / kGroupWarps;
  const int first = blockIdx.x * kGroups;
  const int active = min(kGroups, p.groups - first);
  const int split = min(active, p.groups_of_head.value() - first % p.groups_of_head);
  if (threadIdx.x == 0) {
    for (const CUtensorMap* map : {&p.query, &p.key, &p.value}) prefetch_tensor_map(*map);
    for (int i = 0; i < 2 * kStages; ++i) {
      shared.full[i % 2][i / 2].init(1);
      shared.empty[i % 2][i / 2].init(max(1, i % 2 == 0 ? split : active - split) * kGroupWarps);
    }
    for (MBarrier& barrier : shared.query_loaded) barrier.init(1);
    fence_barrier_init();
  }
  __syncthreads();
  if (group >= active) return;

  const int ring = group < split ? 0 : 1;
  const int image = (first + group) / p.groups_of_head / p.heads;
  const int head = (first + group) / p.groups_of_head % p.heads;
  const int query = (first + group) % p.groups_of_head * kTokens;
  // No warp is free to be a dedicated producer, so the first warp that reads each pipeline also loads it.
  const bool is_producer = warp == kGroupWarps * ring * split;
  PipelineState<kStages> write_state;
  const auto produce = [&](int key) {
    if (!is_producer || key >= p.keys) return;
    MBarrier& full = shared.full[ring][write_state.stage];
    auto& kv_tile = shared.rings[ring].kv_tiles[write_state.stage];
    shared.empty[ring][write_state.stage].wait(write_state.parity ^ 1);
    if (elect_one()) {
      full.arrive_and_expect(sizeof(kv_tile));
      tma_load(kv_tile.key, full, p.key, head * kHeadBytes, key, image);
      tma_load(kv_tile.value, full, p.value, head * kHeadBytes, key, image);
    }
    write_state.next();
  };
  grid_dependency_wait();
  if (warp % kGroupWarps == 0 && elect_one()) {
    shared.query_loaded[group].arrive_and_expect(kTileBytes);
    tma_load(shared.queries[group], shared.query_loaded[group], p.query, head * kHeadBytes, query, image);
  }
  for (int i = 0; i < kAhead; ++i) produce(i * kTokens);
  shared.query_loaded[group].wait(0);

  float acc[kHeadWidth / 2] = {};
  RunningSoftmax softmax;
  const auto q = SharedOperand<>::at(shared.queries[group]);
  const auto first_keys = SharedOperand<>::at(&shared.rings[ring]);
  const int next = group + 1 < active ? group + 1 : 0;
  PipelineState<kStages> read_state;
  for (int key = 0; key < p.keys; key += kTokens, read_state.next()) {
    const auto k = first_keys + read_state.stage * sizeof(Ring::KvTile);
    const auto v = k + kTileBytes;
    float scores[kTokens / 2];
    shared.full[ring][read_state.stage].wait(read_state.parity);
    wgmma_fence();
    wgmma_ss<T, false>(scores, q, k);
#pragma unroll
    for (int byte = 32; byte < kHeadBytes; byte += 32) wgmma_ss<T>(scores, q + byte, k + byte);
    wgmma_commit();
    wgmma_wait<0>();
    fence_regs(scores);

    if (key + kTokens > p.keys) mask_keys(scores, p.keys - key);
    softmax.rescale_for(scores, acc);
    fence_regs(acc);
    if (active > 1 && (key > 0 || group > 0)) bar_sync(kOrderBarrier + group, 2 * kWarpGroup);
    fence_regs(scores);
    uint32_t weights[kPieces][kPieceScores / 2];
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      exponentiate<T>(scores + piece * kPieceScores, softmax.shifts, weights[piece], softmax.totals);
      wgmma_fence();
      wgmma_rs<T>(acc, weights[piece], v + piece * kTileBytes / kPieces);
      if (piece == 0 && active > 1 && (key + kTokens < p.keys || next > 0))
        bar_arrive(kOrderBarrier + next, 2 * kWarpGroup);
    }
    wgmma_commit();
    produce(key + kAhead * kTokens);
    wgmma_wait<0>();
    fence_regs(acc);
    if (elect_one()) shared.empty[ring][read_state.stage].arrive();
  }
  const int row = warp % kGroupWarps * 16;
  write_heads<T>(acc, softmax.totals, shared.queries[group] + row * kHeadBytes, p.out, image, head, query + row);
#endif
}

}  // namespace

Launcher attention_sm90(const Call& call) {
  const Op& op = *call.op;
  const auto kernel =
      op.output.dtype == DType::F16 ? attention_sm90_kernel<__half> : attention_sm90_kernel<__nv_bfloat16>;
  const int groups_of_head = static_cast<int>(ceil_div(op.output.shape[1], kTokens));
  if (!fits_fused_attention(call) || groups_of_head < kGroups - 1) return {};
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
