// A Contraction for Hopper. One block stays on each SM and takes tile after tile. One thread feeds a ring of slices
// through the copy engine, and two warp groups multiply them. Blocks may work in pairs on the same columns, and
// then each fetches half of the weights for both.
#include <algorithm>

#include "backend/cuda/kernels/matmul/hopper_tiles.cuh"
#include "base/format.h"

namespace tandem::cuda {
namespace {

constexpr int kGroups = 2;
constexpr int kGroupRows = 64;
constexpr int kThreads = (kGroups + 1) * kWarpGroup;
constexpr int kSharedBytes = 227 * 1024;
constexpr int kMax = 256;
/// The first of two numbered barriers each.
constexpr int kChannelBarrier = 1, kTurnBarrier = 3;
/// A whole step runs at the card's power limit, where traffic from the L2 cache lowers the clock. A measurement is too
/// short to show that. This is the share of time for each byte that a slice fetches for a sum, beyond the usual number.
constexpr double kCostOfFetching = 0.06, kDefaultFetch = 1.3;

/// The two groups share each tile, or else take turns: then one finishes its tile while the other has the tensor cores.
template <class Shape, int Width, bool Turns>
struct Tile {
  using Rows = Shape;
  static constexpr int kWidth = Width;
  static constexpr bool kTurns = Turns;
  /// The products of 64 rows that a group makes side by side.
  static constexpr int kParts = Rows::kRows / kGroupRows / (Turns ? 1 : kGroups);

  struct alignas(8 * kTileRowBytes) Input {
    std::byte bytes[Rows::kBytes];
  };
  using Weights = std::byte[2][Width / 2 * kTileRowBytes];
  /// Two shared inputs are enough, as the ring is too short to reach from one past the next.
  static constexpr bool kSharesInput = Rows::kTaps > 1;
  static constexpr int kRoom = kSharedBytes - 15 * 1024;
  static constexpr int kStages = kSharesInput
                                     ? std::min<int>(Rows::kTaps, (kRoom - 2 * sizeof(Input)) / sizeof(Weights))
                                     : std::min<int>(6, kRoom / (sizeof(Input) + sizeof(Weights)));

  struct Shared {
    Input inputs[kSharesInput ? 2 : kStages];
    Weights weights[kStages];
    SlabBuffer buffers[kGroups * kGroupWarps];
    Channel channels[kGroups][kMax];
    Barrier filled[kStages], emptied[kStages];
  };
  static_assert(sizeof(Shared) <= kSharedBytes);

  /// A place in the ring, and among the taps of its input.
  struct Place {
    Cursor<kStages> ring;
    Cursor<Rows::kTaps> taps;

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

/// A unit is the tiles that a cluster makes at once.
struct Schedule {
  /// Of one or two blocks.
  int cluster, clusters;
  int units;
  /// Along the side that they go down first.
  Divisor units_in_line;
  /// For each tile.
  int slices;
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
__device__ int weight_row(const Contraction& c, int column_tile, int half) {
  return Gated ? column_tile * T::kWidth / 2 + half * c.columns : column_tile * T::kWidth + half * T::kWidth / 2;
}

template <class T, bool Gated>
__device__ __forceinline__ void feed(const Contraction& c, const Schedule& schedule, const typename T::Rows& rows,
                                     const CUtensorMap& input, const CUtensorMap& weight, typename T::Shared& shared) {
  typename T::Place place;
  for (int unit = schedule.first(); unit < schedule.units; unit += schedule.clusters) {
    const int own = weight_row<T, Gated>(c, schedule.column(unit), schedule.rank());
    const int other = weight_row<T, Gated>(c, schedule.column(unit), 1);
    if (unit == schedule.first()) {
      prefetch_tile(weight, 0, own);
      await_inputs();
    }
    rows.walk(c, input, schedule.row(unit), [&](int byte, auto load_input) {
      auto& weights = shared.weights[place.ring.stage];
      Barrier& filled = shared.filled[place.ring.stage];
      shared.emptied[place.ring.stage].wait(place.ring.parity ^ 1);
      filled.arrive_and_expect(sizeof(weights) + (place.tap() == 0 ? T::Rows::kBytes : 0));
      if (place.tap() == 0) load_input(&shared.inputs[place.input()], filled);
      if (schedule.cluster > 1) {
        load_tile_for_both(weights[schedule.rank()], filled, weight, byte, own);
      } else {
        load_tile(weights[0], filled, weight, byte, own);
        load_tile(weights[1], filled, weight, byte, other);
      }
      place.next();
    });
  }
}

template <class In, class T, bool Gated>
__device__ __forceinline__ void multiply(const Contraction& c, const Schedule& schedule, const typename T::Rows& rows,
                                         typename T::Shared& shared, int group) {
  using Finisher = Epilogue<In, T::kWidth, Gated>;
  const int thread = threadIdx.x % kWarpGroup;
  const int group_row = T::kTurns ? 0 : group * T::kParts * kGroupRows;
  const int step = (T::kTurns ? kGroups : 1) * schedule.clusters;
  const auto release = [&](int stage) {
    if (thread % kWarp < schedule.cluster) shared.emptied[stage].arrive_in(thread % kWarp);
  };
  constexpr int kPitch = T::Rows::kPitch;
  constexpr int kPartBytes = kGroupRows / 8 * kPitch * kTileRowBytes;
  const auto inputs = SharedOperand<kPitch>::at(shared.inputs) + group_row / kGroupRows * kPartBytes;
  const auto weights = SharedOperand<>::at(shared.weights);
  typename T::Place place;
  if (T::kTurns) place.skip(group * schedule.slices);
  await_inputs();

  for (int unit = schedule.first() + (T::kTurns ? group * schedule.clusters : 0); unit < schedule.units; unit += step) {
    const int column = schedule.column(unit);
    const Strip strip = rows.strip(c, schedule.row(unit), group_row + thread / kWarp * kStripRows);
    const int part_rows = kGroupRows / 8 * strip.gap;
    Finisher epilogue(c, strip, column * Finisher::kColumns);
    float sums[T::kParts][T::kWidth / 2] = {};

    if (T::kTurns && unit != schedule.first()) meet(kTurnBarrier + group, kGroups * kWarpGroup);
    const auto take_slice = [&](int done) {
      const int shift = place.tap() / kPatchSide * kPitch + place.tap() % kPatchSide;
      const auto a = inputs + (place.input() * sizeof(typename T::Input) + shift * kTileRowBytes);
      const auto b = weights + place.ring.stage * sizeof(typename T::Weights);
      shared.filled[place.ring.stage].wait(place.ring.parity);
      begin_products();
#pragma unroll
      for (int byte = 0; byte < kTileRowBytes; byte += 32) {
#pragma unroll
        for (int part = 0; part < T::kParts; ++part)
          multiply_tiles<In>(sums[part], a + part * kPartBytes + byte, b + byte);
      }
      end_products();
      await_products<1>();
      if (done > 0) release(place.ring.previous());
      place.next();
    };
    for (auto& part : sums) pin(part);
    // What the epilogue reads is asked for once the first slices are in, so that it does not delay them.
    const int early = min(2, schedule.slices);
#pragma unroll 1
    for (int done = 0; done < early; ++done) take_slice(done);
    StoredChannel<In> channels[2];
    for (int half = 0; half < 2 && thread < T::kWidth / 2; ++half) {
      channels[half].fetch(c, weight_row<T, Gated>(c, column, half) + thread);
    }
    epilogue.fetch(T::kParts > 1 ? part_rows : 0);
#pragma unroll 1
    for (int done = early; done < schedule.slices; ++done) take_slice(done);
    const int previous = place.ring.previous();
    if (T::kTurns) {
      if (unit + schedule.clusters < schedule.units) pass(kTurnBarrier + (group ^ 1), kGroups * kWarpGroup);
      place.skip(schedule.slices);
    }

    meet(kChannelBarrier + group, kWarpGroup);
    for (int half = 0; half < 2 && thread < T::kWidth / 2; ++half) {
      shared.channels[group][half * T::kWidth / 2 + thread] = channels[half].get();
    }
    meet(kChannelBarrier + group, kWarpGroup);
    await_products<0>();
    for (auto& part : sums) pin(part);
    release(previous);
#pragma unroll
    for (int part = 0; part < T::kParts; ++part) {
      epilogue.finish(sums[part], shared.channels[group], shared.buffers[threadIdx.x / kWarp],
                      part + 1 < T::kParts ? part_rows : 0);
    }
  }
}

template <class In, class T, bool Gated>
__global__ __launch_bounds__(kThreads, 1) void hopper_product(const __grid_constant__ Contraction c,
                                                              const __grid_constant__ Schedule schedule,
                                                              const __grid_constant__ typename T::Rows rows,
                                                              const __grid_constant__ CUtensorMap input,
                                                              const __grid_constant__ CUtensorMap weight) {
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ __align__(1024) std::byte memory[];
  auto& shared = *reinterpret_cast<T::Shared*>(memory);
  const int warp = __shfl_sync(~0U, threadIdx.x / kWarp, 0);
  const int group = warp / kGroupWarps;
  const bool feeds = warp == kGroups * kGroupWarps;
  if (feeds && elected()) {
    prefetch_map(input);
    prefetch_map(weight);
    for (int stage = 0; stage < T::kStages; ++stage) {
      shared.filled[stage].init(1);
      shared.emptied[stage].init((T::kTurns ? 1 : kGroups) * kGroupWarps * schedule.cluster);
    }
    publish_barriers();
  }
  arrive_at_cluster();
  await_cluster();

  if (group == kGroups) {
    keep_registers<40>();
    if (feeds && elected()) feed<T, Gated>(c, schedule, rows, input, weight, shared);
    __syncwarp();
  } else {
    take_registers<232>();
    multiply<In, T, Gated>(c, schedule, rows, shared, group);
  }
  // A block's memory must outlast its partner's last arrival.
  arrive_at_cluster();
  await_cluster();
#endif
}

struct Option {
  /// In proportion to the time, roughly.
  double cost;
  Candidate candidate;
};

template <class In, class T, bool Gated = false>
Option option(const Contraction& c, int sms) {
  using Rows = T::Rows;
  const Rows rows(c);
  const int cluster = (c.side == 1 || T::kSharesInput) && sms > 1 ? 2 : 1;
  const int64_t row_units = ceil_div(rows.count, cluster);
  const int64_t column_units = ceil_div(c.columns, T::kWidth / (Gated ? 2 : 1));
  const int units = static_cast<int>(row_units * column_units);
  const int clusters = std::min(units, sms / cluster);
  const Schedule schedule{.cluster = cluster,
                          .clusters = clusters,
                          .units = units,
                          .units_in_line = c.rows_first ? row_units : column_units,
                          .slices = c.side * c.side * static_cast<int>(ceil_div(c.depth, kTileRowBytes)),
                          .rows_first = c.rows_first};
  const auto make = [=]() -> Launcher {
    const auto kernel = hopper_product<In, T, Gated>;
    constexpr size_t kBytes = sizeof(typename T::Shared);
    TANDEM_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
    return [=](cudaStream_t stream) {
      const CUtensorMap weight =
          map_matrix(c.weight, (Gated ? 2 : 1) * c.columns, c.side * c.side * c.depth, c.weight_stride, T::kWidth / 2);
      launch(kernel, {dim3(clusters * cluster), kThreads, kBytes, static_cast<unsigned>(cluster)}, stream, c, schedule,
             rows, Rows::map(c), weight);
    };
  };
  const double fetched = 1.0 * Rows::kBytes / Rows::kTaps + 1.0 * sizeof(typename T::Weights) / cluster;
  const double handicap = 1 + kCostOfFetching * (fetched / (Rows::kRows * T::kWidth) - kDefaultFetch);
  // An epilogue that nothing hides takes about as long as three slices.
  const int64_t waves = ceil_div(units, clusters);
  const double cost = Rows::kRows * T::kWidth * (waves * schedule.slices + 3.0 * (T::kTurns ? 1 : waves));
  return {cost * handicap,
          {.name = formatted("hopper-{}x{}{}{}", Rows::kRows, T::kWidth, T::kTurns ? "-turns" : "", Rows::kName),
           .make = make,
           .handicap = handicap}};
}

template <class In>
std::vector<Option> options(const Contraction& c, int sms) {
  if (c.gated) {
    return {option<In, Tile<Run<128>, 160, true>, true>(c, sms), option<In, Tile<Run<128>, 256, false>, true>(c, sms)};
  }
  std::vector<Option> all;
  const auto add = [&]<class... Tiles>(Tiles...) { (all.push_back(option<In, Tiles>(c, sms)), ...); };
  add(Tile<Run<128>, 160, false>(), Tile<Run<128>, 160, true>(), Tile<Run<256>, 160, false>(),
      Tile<Run<128>, 256, false>(), Tile<Run<128>, 128, true>(), Tile<Run<256>, 128, false>());
  if constexpr (!std::is_same_v<In, Fp8>) {
    if (c.side == kPatchSide && c.stride == 1) {
      add(Tile<Patch<128>, 160, true>(), Tile<Patch<256>, 160, false>(), Tile<Patch<128>, 128, true>());
    }
  }
  return all;
}

}  // namespace

std::vector<Candidate> hopper_products(const Contraction& problem, int sms) {
  if (built_for(hopper_product<__half, Tile<Run<128>, 160, false>, false>) != kHopper) return {};
  auto all = with_operands(problem, [&]<class In>(In) { return options<In>(problem, sms); });
  std::ranges::stable_sort(all, {}, &Option::cost);
  std::vector<Candidate> candidates;
  for (Option& each : all) {
    each.candidate.contends = candidates.size() < 4 && each.cost < 1.3 * all.front().cost;
    candidates.push_back(std::move(each.candidate));
  }
  return candidates;
}

}  // namespace tandem::cuda
