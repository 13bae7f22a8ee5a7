// A Contraction for Hopper. One block stays on each SM and takes tile after tile. One thread feeds a ring of slices
// through the copy engine, and two warp groups multiply them. Blocks work in pairs on the same columns, and each
// fetches half of the weights for both.
#include <algorithm>

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/hopper.cuh"
#include "backend/cuda/tensor_map.h"
#include "base/format.h"

namespace tandem::cuda {
namespace {

constexpr int kGroups = 2;
constexpr int kGroupRows = 64;
constexpr int kThreads = (kGroups + 1) * kWarpGroup;
constexpr int kSharedBytes = 227 * 1024;
constexpr int kWidest = 256;
/// The first of two numbered barriers each.
constexpr int kChannelBarrier = 1, kTurnBarrier = 3;

/// The two groups share each tile, or else take turns: then one finishes its tile while the other has the tensor cores.
template <int Rows, int Width, bool Turns>
struct Tile {
  static constexpr int kRows = Rows, kWidth = Width;
  static constexpr bool kTurns = Turns;
  /// The products of 64 rows that a group makes side by side.
  static constexpr int kParts = Rows / kGroupRows / (Turns ? 1 : kGroups);

  struct Slice {
    std::byte input[Rows * kTileRowBytes];
    std::byte weight[2][Width / 2 * kTileRowBytes];
  };
  static constexpr int kStages = std::min<int>(6, (kSharedBytes - 15 * 1024) / sizeof(Slice));

  struct Shared {
    Slice slices[kStages];
    SlabBuffer buffers[kGroups * kWarpGroup / kWarp];
    Channel channels[kGroups][kWidest];
    Barrier filled[kStages], emptied[kStages];
  };
  static_assert(sizeof(Shared) <= kSharedBytes);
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
__device__ __forceinline__ void feed(const Contraction& c, const Schedule& schedule, const CUtensorMap& input,
                                     const CUtensorMap& weight, typename T::Shared& shared) {
  Cursor<T::kStages> cursor;
  for (int unit = schedule.first(); unit < schedule.units; unit += schedule.clusters) {
    const int row = schedule.row(unit) * T::kRows;
    const int3 corner = c.corner(row);
    const int own = weight_row<T, Gated>(c, schedule.column(unit), schedule.rank());
    const int other = weight_row<T, Gated>(c, schedule.column(unit), 1);
    if (unit == schedule.first()) {
      prefetch_tile(weight, 0, own);
      await_inputs();
    }
    for (int dy = 0, tap = 0; dy < c.side; ++dy) {
      for (int dx = 0; dx < c.side; ++dx, tap += c.depth) {
#pragma unroll 1
        for (int byte = 0; byte < c.depth; byte += kTileRowBytes, cursor.next()) {
          auto& slice = shared.slices[cursor.stage];
          Barrier& filled = shared.filled[cursor.stage];
          shared.emptied[cursor.stage].wait(cursor.parity ^ 1);
          filled.arrive_and_expect(sizeof(slice));
          if (c.side == 1) {
            load_tile(slice.input, filled, input, byte, row);
          } else {
            load_pixels(slice.input, filled, input, byte, corner, dx, dy);
          }
          if (schedule.cluster > 1) {
            load_tile_for_both(slice.weight[schedule.rank()], filled, weight, tap + byte, own);
          } else {
            load_tile(slice.weight[0], filled, weight, tap + byte, own);
            load_tile(slice.weight[1], filled, weight, tap + byte, other);
          }
        }
      }
    }
  }
}

template <class In, class T, bool Gated>
__device__ __forceinline__ void multiply(const Contraction& c, const Schedule& schedule, typename T::Shared& shared,
                                         int group) {
  using Finisher = Epilogue<In, T::kWidth, Gated>;
  const int thread = threadIdx.x % kWarpGroup;
  const int group_row = T::kTurns ? 0 : group * T::kParts * kGroupRows;
  const int step = (T::kTurns ? kGroups : 1) * schedule.clusters;
  const auto release = [&](int stage) {
    if (thread % kWarp < schedule.cluster) shared.emptied[stage].arrive_in(thread % kWarp);
  };
  Cursor<T::kStages> cursor;
  if (T::kTurns) cursor.skip(group * schedule.slices);
  await_inputs();

  for (int unit = schedule.first() + (T::kTurns ? group * schedule.clusters : 0); unit < schedule.units; unit += step) {
    const int column = schedule.column(unit);
    Finisher epilogue(c, schedule.row(unit) * T::kRows + group_row + thread / kWarp * kStripRows,
                      column * Finisher::kColumns);
    float sums[T::kParts][T::kWidth / 2] = {};

    if (T::kTurns && unit != schedule.first()) meet(kTurnBarrier + group, kGroups * kWarpGroup);
    const auto take_slice = [&](int done) {
      const auto& slice = shared.slices[cursor.stage];
      const uint64_t a = describe_tile(slice.input + group_row * kTileRowBytes);
      const uint64_t b = describe_tile(slice.weight);
      shared.filled[cursor.stage].wait(cursor.parity);
      begin_products();
#pragma unroll
      for (int chunk = 0; chunk < kTileRowBytes / 16; chunk += 2) {
#pragma unroll
        for (int part = 0; part < T::kParts; ++part) {
          multiply_tiles<In>(sums[part], a + part * kGroupRows * kTileRowBytes / 16 + chunk, b + chunk);
        }
      }
      end_products();
      await_products<1>();
      if (done > 0) release(cursor.previous());
      cursor.next();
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
    epilogue.fetch(T::kParts > 1 ? kGroupRows : 0);
#pragma unroll 1
    for (int done = early; done < schedule.slices; ++done) take_slice(done);
    const int previous = cursor.previous();
    if (T::kTurns) {
      if (unit + schedule.clusters < schedule.units) pass(kTurnBarrier + (group ^ 1), kGroups * kWarpGroup);
      cursor.skip(schedule.slices);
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
                      part + 1 < T::kParts ? kGroupRows : 0);
    }
  }
}

template <class In, class T, bool Gated>
__global__ __launch_bounds__(kThreads, 1) void hopper_product(const __grid_constant__ Contraction c,
                                                              const __grid_constant__ Schedule schedule,
                                                              const __grid_constant__ CUtensorMap input,
                                                              const __grid_constant__ CUtensorMap weight) {
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ __align__(1024) std::byte memory[];
  auto& shared = *reinterpret_cast<T::Shared*>(memory);
  const int group = __shfl_sync(~0U, threadIdx.x / kWarpGroup, 0);
  const bool feeds = threadIdx.x == kGroups * kWarpGroup;
  if (feeds) {
    prefetch_map(input);
    prefetch_map(weight);
    for (int stage = 0; stage < T::kStages; ++stage) {
      shared.filled[stage].init(1);
      shared.emptied[stage].init((T::kTurns ? 1 : kGroups) * kWarpGroup / kWarp * schedule.cluster);
    }
    publish_barriers();
  }
  arrive_at_cluster();
  await_cluster();

  if (group == kGroups) {
    keep_registers<40>();
    if (feeds) feed<T, Gated>(c, schedule, input, weight, shared);
    __syncwarp();
  } else {
    take_registers<232>();
    multiply<In, T, Gated>(c, schedule, shared, group);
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

template <class In, class T, bool Gated>
Option option(const Contraction& c, int sms) {
  const int cluster = c.side == 1 && sms > 1 ? 2 : 1;
  const int64_t row_units = ceil_div(c.rows, T::kRows * cluster);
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
      const CUtensorMap input =
          c.side == 1 ? map_matrix(c.input, c.rows, c.depth, c.input_stride, T::kRows) : map_pixels(c, T::kRows);
      const CUtensorMap weight =
          map_matrix(c.weight, (Gated ? 2 : 1) * c.columns, c.side * c.side * c.depth, c.weight_stride, T::kWidth / 2);
      launch(kernel, {dim3(clusters * cluster), kThreads, kBytes, static_cast<unsigned>(cluster)}, stream, c, schedule,
             input, weight);
    };
  };
  // An epilogue that nothing hides takes about as long as three slices.
  const int64_t waves = ceil_div(units, clusters);
  const double cost = T::kRows * T::kWidth * (waves * schedule.slices + 3.0 * (T::kTurns ? 1 : waves));
  return {cost, {formatted("hopper-{}x{}{}", T::kRows, T::kWidth, T::kTurns ? "-turns" : ""), make}};
}

template <class In>
std::vector<Option> options(const Contraction& c, int sms) {
  if (c.gated) {
    return {option<In, Tile<128, 160, true>, true>(c, sms), option<In, Tile<128, 256, false>, true>(c, sms)};
  }
  return {option<In, Tile<128, 160, false>, false>(c, sms), option<In, Tile<128, 160, true>, false>(c, sms),
          option<In, Tile<256, 160, false>, false>(c, sms), option<In, Tile<128, 256, false>, false>(c, sms),
          option<In, Tile<128, 128, true>, false>(c, sms),  option<In, Tile<256, 128, false>, false>(c, sms)};
}

}  // namespace

std::vector<Candidate> hopper_products(const Contraction& problem, int sms) {
  if (built_for(hopper_product<__half, Tile<128, 160, false>, false>) != kHopper) return {};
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
