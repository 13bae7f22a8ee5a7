// The implicit GEMM for Hopper: a persistent, warp-specialised kernel with one block on each SM. A producer thread
// loads k-tiles with TMA into a pipeline in shared memory, and two consumer warp groups multiply them with wgmma. In a
// cluster of two, both blocks compute the same columns, and each multicasts half of the weights.
#include <algorithm>

#include "backend/cuda/kernels/matmul/hopper_tiles.cuh"
#include "base/format.h"

// For other cards the kernel is empty, which leaves its parts unused.
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace tandem::cuda {
namespace {

constexpr int kGroups = 2;
constexpr int kGroupRows = 64;
constexpr int kThreads = (kGroups + 1) * kWarpGroup;
constexpr int kSharedBytes = 227 * 1024;
/// The part of shared memory that is kept for the epilogue's buffers and the barriers.
constexpr int kEpilogueBytes = 15 * 1024;
constexpr int kMaxStages = 6;
constexpr int kMaxTileColumns = 256;
/// Registers for each thread. The producer's warp group gives up what the two consumers' accumulators need.
constexpr int kProducerRegisters = 40, kConsumerRegisters = 232;
/// The ids of named barriers. Each is the first of a pair, with one for each consumer warp group.
constexpr int kChannelBarrier = 1, kOrderBarrier = 3;
/// A whole step runs at the card's power limit, where L2 traffic lowers the clock. A benchmark is too short to show
/// that. So a tile's time is raised by the fraction `kFetchPenalty` for each byte that a k-tile loads per accumulator,
/// beyond `kTypicalFetchBytes`.
constexpr double kFetchPenalty = 0.06, kTypicalFetchBytes = 1.3;
/// An epilogue that no other warp group's matmul hides takes about as long as this many k-tiles.
constexpr double kEpilogueKTiles = 3;
/// Only the tile shapes with the lowest estimated costs are benchmarked: at most this many, within this ratio of the
/// best.
constexpr size_t kMaxBenchmarked = 4;
constexpr double kMaxCostRatio = 1.3;

/// The two consumer groups either split each tile (cooperative), or take alternate tiles (ping-pong), so that one
/// group's epilogue overlaps the other's matmul.
template <class Shape, int Width, bool PingPong>
struct Tile {
  using Rows = Shape;
  static constexpr int kWidth = Width;
  static constexpr bool kPingPong = PingPong;
  /// How many wgmmas of 64 rows a warp group issues for one tile.
  static constexpr int kParts = Rows::kRows / kGroupRows / (PingPong ? 1 : kGroups);

  struct alignas(8 * kTileRowBytes) Input {
    std::byte bytes[Rows::kBytes];
  };
  using Weights = std::byte[2][Width / 2 * kTileRowBytes];
  /// Whether several k-tiles read one input load. Two input buffers are then enough, since `kStages` is at most
  /// `kTaps`.
  static constexpr bool kSharesInput = Rows::kTaps > 1;
  static constexpr int kPipelineBytes = kSharedBytes - kEpilogueBytes;
  static constexpr int kStages =
      kSharesInput ? std::min<int>(Rows::kTaps, (kPipelineBytes - 2 * sizeof(Input)) / sizeof(Weights))
                   : std::min<int>(kMaxStages, kPipelineBytes / (sizeof(Input) + sizeof(Weights)));

  struct Shared {
    Input inputs[kSharesInput ? 2 : kStages];
    Weights weights[kStages];
    StoreBuffer buffers[kGroups * kGroupWarps];
    Channel channels[kGroups][kMaxTileColumns];
    MBarrier full[kStages], empty[kStages];
  };
  static_assert(sizeof(Shared) <= kSharedBytes);

  /// The current pipeline stage, and the current filter tap of the shared input.
  struct Position {
    PipelineState<kStages> ring;
    PipelineState<Rows::kTaps> taps;

    __device__ int input() const { return kSharesInput ? taps.parity : ring.stage; }
    __device__ int tap() const { return kSharesInput ? taps.stage : 0; }
    __device__ void next() {
      ring.next();
      taps.next();
    }
    __device__ void skip(int count) {
      ring.skip(count);
      taps.skip(count);
    }
  };
};

/// The tile scheduler. A unit is the tiles that one cluster computes at the same time.
struct Schedule {
  /// The blocks in a cluster (1 or 2), and the number of clusters.
  int cluster, clusters;
  int units;
  /// The number of units along the dimension that is traversed first.
  Divisor units_in_line;
  /// The k-tiles in each tile's main loop.
  int k_tiles;
  bool rows_first;

  __device__ int rank() const { return blockIdx.x & (cluster - 1); }
  __device__ int first() const { return blockIdx.x >> (cluster - 1); }
  __device__ int row(int unit) const {
    return (rows_first ? unit % units_in_line : unit / units_in_line) * cluster + rank();
  }
  __device__ int column(int unit) const { return rows_first ? unit / units_in_line : unit % units_in_line; }
};

/// The first row of each half of a tile's weights. Where they are gated, the second half are the gates.
template <class T, bool Gated>
__device__ int weight_row(const ImplicitGemm& c, int column_tile, int half) {
  return Gated ? column_tile * T::kWidth / 2 + half * c.columns : column_tile * T::kWidth + half * T::kWidth / 2;
}

template <class T, bool Gated>
__device__ __forceinline__ void produce(const ImplicitGemm& c, const Schedule& schedule, const typename T::Rows& rows,
                                        const CUtensorMap& input, const CUtensorMap& weight,
                                        typename T::Shared& shared) {
  typename T::Position position;
  for (int unit = schedule.first(); unit < schedule.units; unit += schedule.clusters) {
    const int own = weight_row<T, Gated>(c, schedule.column(unit), schedule.rank());
    const int other = weight_row<T, Gated>(c, schedule.column(unit), 1);
    if (unit == schedule.first()) {
      tma_prefetch(weight, 0, own);
      grid_dependency_wait();
    }
    rows.walk(c, input, schedule.row(unit), [&](int byte, auto load_input) {
      auto& weights = shared.weights[position.ring.stage];
      MBarrier& full = shared.full[position.ring.stage];
      shared.empty[position.ring.stage].wait(position.ring.parity ^ 1);
      full.arrive_and_expect(sizeof(weights) + (position.tap() == 0 ? T::Rows::kBytes : 0));
      if (position.tap() == 0) load_input(&shared.inputs[position.input()], full);
      if (schedule.cluster > 1) {
        tma_load_multicast(weights[schedule.rank()], full, weight, byte, own);
      } else {
        tma_load(weights[0], full, weight, byte, own);
        tma_load(weights[1], full, weight, byte, other);
      }
      position.next();
    });
  }
}

template <class In, class T, bool Gated>
__device__ __forceinline__ void consume(const ImplicitGemm& c, const Schedule& schedule, const typename T::Rows& rows,
                                        typename T::Shared& shared, int group) {
  using TileEpilogue = Epilogue<In, T::kWidth, Gated>;
  const int thread = threadIdx.x % kWarpGroup;
  const int group_row = T::kPingPong ? 0 : group * T::kParts * kGroupRows;
  const int step = (T::kPingPong ? kGroups : 1) * schedule.clusters;
  const auto release = [&](int stage) {
    if (thread % kWarp < schedule.cluster) shared.empty[stage].arrive_remote(thread % kWarp);
  };
  constexpr int kPitch = T::Rows::kPitch;
  constexpr int kPartBytes = kGroupRows / 8 * kPitch * kTileRowBytes;
  const auto inputs = SharedOperand<kPitch>::at(shared.inputs) + group_row / kGroupRows * kPartBytes;
  const auto weights = SharedOperand<>::at(shared.weights);
  typename T::Position position;
  if (T::kPingPong) position.skip(group * schedule.k_tiles);
  grid_dependency_wait();

  for (int unit = schedule.first() + (T::kPingPong ? group * schedule.clusters : 0); unit < schedule.units;
       unit += step) {
    const int column = schedule.column(unit);
    const Fragment fragment = rows.fragment(c, schedule.row(unit), group_row + thread / kWarp * kFragmentRows);
    const int part_rows = kGroupRows / 8 * fragment.gap;
    TileEpilogue epilogue(c, fragment, column * TileEpilogue::kColumns);
    float acc[T::kParts][T::kWidth / 2] = {};

    if (T::kPingPong && unit != schedule.first()) bar_sync(kOrderBarrier + group, kGroups * kWarpGroup);
    const auto consume_k_tile = [&](int done) {
      const int shift = position.tap() / kPatchSide * kPitch + position.tap() % kPatchSide;
      const auto a = inputs + (position.input() * sizeof(typename T::Input) + shift * kTileRowBytes);
      const auto b = weights + position.ring.stage * sizeof(typename T::Weights);
      shared.full[position.ring.stage].wait(position.ring.parity);
      wgmma_fence();
#pragma unroll
      for (int byte = 0; byte < kTileRowBytes; byte += 32) {
#pragma unroll
        for (int part = 0; part < T::kParts; ++part) wgmma_ss<In>(acc[part], a + part * kPartBytes + byte, b + byte);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (done > 0) release(position.ring.previous());
      position.next();
    };
    for (auto& part : acc) fence_regs(part);
    // The epilogue's loads start after the first k-tiles have arrived, so that they do not delay the main loop.
    const int early = min(2, schedule.k_tiles);
#pragma unroll 1
    for (int done = 0; done < early; ++done) consume_k_tile(done);
    StoredChannel<In> channels[2];
    for (int half = 0; half < 2 && thread < T::kWidth / 2; ++half) {
      channels[half].fetch(c, weight_row<T, Gated>(c, column, half) + thread);
    }
    epilogue.fetch(T::kParts > 1 ? part_rows : 0);
#pragma unroll 1
    for (int done = early; done < schedule.k_tiles; ++done) consume_k_tile(done);
    const int previous = position.ring.previous();
    if (T::kPingPong) {
      if (unit + schedule.clusters < schedule.units) bar_arrive(kOrderBarrier + (group ^ 1), kGroups * kWarpGroup);
      position.skip(schedule.k_tiles);
    }

    bar_sync(kChannelBarrier + group, kWarpGroup);
    for (int half = 0; half < 2 && thread < T::kWidth / 2; ++half) {
      shared.channels[group][half * T::kWidth / 2 + thread] = channels[half].get(c, Gated && half == 1);
    }
    bar_sync(kChannelBarrier + group, kWarpGroup);
    wgmma_wait<0>();
    for (auto& part : acc) fence_regs(part);
    release(previous);
#pragma unroll
    for (int part = 0; part < T::kParts; ++part) {
      epilogue.store_fragment(acc[part], shared.channels[group], shared.buffers[threadIdx.x / kWarp],
                              part + 1 < T::kParts ? part_rows : 0);
    }
  }
}

template <class In, class T, bool Gated>
__global__ __launch_bounds__(kThreads, 1) void matmul_sm90(const __grid_constant__ ImplicitGemm c,
                                                           const __grid_constant__ Schedule schedule,
                                                           const __grid_constant__ typename T::Rows rows,
                                                           const __grid_constant__ CUtensorMap input,
                                                           const __grid_constant__ CUtensorMap weight) {
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ __align__(1024) std::byte memory[];
  auto& shared = *reinterpret_cast<T::Shared*>(memory);
  const int warp = __shfl_sync(~0U, threadIdx.x / kWarp, 0);
  const int group = warp / kGroupWarps;
  const bool is_producer = warp == kGroups * kGroupWarps;
  if (is_producer && elect_one()) {
    prefetch_tensor_map(input);
    prefetch_tensor_map(weight);
    for (int stage = 0; stage < T::kStages; ++stage) {
      shared.full[stage].init(1);
      shared.empty[stage].init((T::kPingPong ? 1 : kGroups) * kGroupWarps * schedule.cluster);
    }
    fence_barrier_init();
  }
  cluster_arrive();
  cluster_wait();

  if (group == kGroups) {
    setmaxnreg_dec<kProducerRegisters>();
    if (is_producer && elect_one()) produce<T, Gated>(c, schedule, rows, input, weight, shared);
    __syncwarp();
  } else {
    setmaxnreg_inc<kConsumerRegisters>();
    consume<In, T, Gated>(c, schedule, rows, shared, group);
  }
  // A block must not exit while the other block of its cluster may still arrive at its barriers.
  cluster_arrive();
  cluster_wait();
#endif
}

constexpr int kManyRowTiles = 12;

struct Option {
  /// An estimate of the time, in arbitrary units.
  double cost;
  Candidate candidate;
};

template <class In, class T, bool Gated = false>
Option option(const ImplicitGemm& c, int sms) {
  using Rows = T::Rows;
  const Rows rows(c);
  // A cluster takes two row tiles at once, so a band with an odd few would leave one block idle for a whole turn.
  const bool pairs_up = rows.count % 2 == 0 || rows.count == 1 || rows.count > kManyRowTiles;
  const int cluster = (c.side == 1 || T::kSharesInput) && sms > 1 && pairs_up ? 2 : 1;
  const int64_t row_units = ceil_div(rows.count, cluster);
  const int64_t column_units = ceil_div(c.columns, T::kWidth / (Gated ? 2 : 1));
  const int units = static_cast<int>(row_units * column_units);
  const int clusters = std::min(units, sms / cluster);
  const Schedule schedule{.cluster = cluster,
                          .clusters = clusters,
                          .units = units,
                          .units_in_line = c.rows_first ? row_units : column_units,
                          .k_tiles = c.side * c.side * static_cast<int>(ceil_div(c.k_bytes, kTileRowBytes)),
                          .rows_first = c.rows_first};
  const auto make = [=]() -> Launcher {
    const auto kernel = matmul_sm90<In, T, Gated>;
    constexpr size_t kBytes = sizeof(typename T::Shared);
    TANDEM_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
    return [=](cudaStream_t stream) {
      const CUtensorMap weight = map_matrix(c.weight, (Gated ? 2 : 1) * c.columns, c.side * c.side * c.k_bytes,
                                            c.weight_stride, T::kWidth / 2);
      launch(kernel, {dim3(clusters * cluster), kThreads, kBytes, static_cast<unsigned>(cluster)}, stream, c, schedule,
             rows, Rows::map(c), weight);
    };
  };
  const double fetched = 1.0 * Rows::kBytes / Rows::kTaps + 1.0 * sizeof(typename T::Weights) / cluster;
  const double time_penalty = 1 + kFetchPenalty * (fetched / (Rows::kRows * T::kWidth) - kTypicalFetchBytes);
  const int64_t waves = ceil_div(units, clusters);
  const double cost =
      Rows::kRows * T::kWidth * (waves * schedule.k_tiles + kEpilogueKTiles * (T::kPingPong ? 1 : waves));
  return {cost * time_penalty,
          {.name = formatted("hopper-{}x{}{}{}", Rows::kRows, T::kWidth, T::kPingPong ? "-turns" : "", Rows::kName),
           .make = make,
           .time_penalty = time_penalty}};
}

template <class In>
std::vector<Option> options(const ImplicitGemm& c, int sms) {
  if (c.gated) {
    return {option<In, Tile<RowTile<128>, 160, true>, true>(c, sms),
            option<In, Tile<RowTile<128>, 256, false>, true>(c, sms)};
  }
  std::vector<Option> all;
  const auto add = [&]<class... Tiles>(Tiles...) { (all.push_back(option<In, Tiles>(c, sms)), ...); };
  add(Tile<RowTile<128>, 160, false>(), Tile<RowTile<128>, 160, true>(), Tile<RowTile<256>, 160, false>(),
      Tile<RowTile<128>, 256, false>(), Tile<RowTile<128>, 128, true>(), Tile<RowTile<256>, 128, false>());
  if constexpr (!std::is_same_v<In, Fp8>) {
    if (c.side == kPatchSide && c.stride == 1) {
      add(Tile<PatchTile<128>, 160, true>(), Tile<PatchTile<256>, 160, false>(), Tile<PatchTile<128>, 128, true>());
    }
  }
  return all;
}

}  // namespace

std::vector<Candidate> matmul_sm90_candidates(const ImplicitGemm& problem, int sms) {
  if (problem.operands == DType::R8) return {};
  auto all = problem.operands == DType::F8    ? options<Fp8>(problem, sms)
             : problem.operands == DType::F16 ? options<__half>(problem, sms)
                                              : options<__nv_bfloat16>(problem, sms);
  std::ranges::stable_sort(all, {}, &Option::cost);
  std::vector<Candidate> candidates;
  for (Option& each : all) {
    each.candidate.benchmark = candidates.size() < kMaxBenchmarked && each.cost < kMaxCostRatio * all.front().cost;
    candidates.push_back(std::move(each.candidate));
  }
  return candidates;
}

}  // namespace tandem::cuda
