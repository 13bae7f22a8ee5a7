// The implicit GEMM for Ampere and later, on mma.sync. A block computes a 128x128 tile, a quarter in each of its warps,
// while cp.async loads the next two k-tiles of both operands into shared memory.
#include "backend/cuda/kernels/ampere.cuh"
#include "backend/cuda/kernels/matmul/epilogue.cuh"

namespace tandem::cuda {
namespace {

constexpr int kTile = 128;
constexpr int kWarpTile = 64;
constexpr int kThreads = 128;
constexpr int kKTileBytes = 64;
constexpr int kStages = 3;
constexpr int kOperandBytes = kTile * kKTileBytes;
/// A thread copies the same chunk of every 32nd row.
constexpr int kRowsOfThread = 4;
constexpr int kRowStep = kTile / kRowsOfThread;

using KTile = SharedMatrix<kKTileBytes>;

/// The weight's row for column `index` of the tile. With `Gated`, each warp gets both values and their gates.
template <bool Gated>
__device__ int weight_row(const ImplicitGemm& c, int column, int index) {
  constexpr int kHalf = kWarpTile / 2;
  return Gated ? column + index / kWarpTile * kHalf + index % kHalf + index / kHalf % 2 * c.columns : column + index;
}

template <bool Gated>
class Loader {
 public:
  __device__ Loader(const ImplicitGemm& c, int row, int column) : c_(c) {
#pragma unroll
    for (int i = 0; i < kRowsOfThread; ++i) {
      const int index = threadIdx.x / 4 + i * kRowStep;
      const int3 corner = c.corner(min(row + index, c.rows - 1));
      y_[i] = corner.y;
      x_[i] = corner.x;
      pixels_[i] = c.input + ((int64_t{corner.z} * c.height + corner.y) * c.width + corner.x) * c.input_stride;
      const int last = (Gated ? 2 : 1) * c.columns - 1;
      filters_[i] = c.weight + int64_t{min(weight_row<Gated>(c, column, index), last)} * c.weight_stride;
    }
  }

  /// Starts loading the next k-tile, or zeros past the last.
  __device__ void load(KTile a, KTile b) {
    const int chunk = threadIdx.x % 4;
    const int offset = k_offset_ + 16 * chunk;
    const bool inside = offset < c_.k_bytes && dy_ < c_.side;
    const int64_t shift = (int64_t{dy_} * c_.width + dx_) * c_.input_stride + offset;
    const int tap = (dy_ * c_.side + dx_) * c_.k_bytes + offset;
#pragma unroll
    for (int i = 0; i < kRowsOfThread; ++i) {
      const int index = threadIdx.x / 4 + i * kRowStep;
      const bool seen =
          inside && static_cast<unsigned>(y_[i] + dy_) < c_.height && static_cast<unsigned>(x_[i] + dx_) < c_.width;
      cp_async(a.at(index, chunk), seen ? pixels_[i] + shift : c_.input, seen);
      cp_async(b.at(index, chunk), inside ? filters_[i] + tap : c_.weight, inside);
    }
    cp_async_commit();
    k_offset_ += kKTileBytes;
    if (k_offset_ < c_.k_bytes) return;
    k_offset_ = 0;
    if (++dx_ < c_.side) return;
    dx_ = 0;
    ++dy_;
  }

 private:
  const ImplicitGemm& c_;
  const std::byte* pixels_[kRowsOfThread];
  const std::byte* filters_[kRowsOfThread];
  int y_[kRowsOfThread], x_[kRowsOfThread];
  int k_offset_ = 0, dy_ = 0, dx_ = 0;
};

template <class In, bool Gated>
__global__ __launch_bounds__(kThreads, 2) void matmul_sm80(const __grid_constant__ ImplicitGemm c, int row_tiles,
                                                           int column_tiles) {
  using TileEpilogue = Epilogue<In, kWarpTile, Gated>;
  constexpr int kFragments = kWarpTile / kFragmentRows;
  __shared__ union alignas(128) {
    std::byte k_tiles[kStages][2][kOperandBytes];
    struct {
      Channel channels[kTile];
      StoreBuffer buffers[kThreads / kWarp];
    } end;
  } shared;
  const auto k_tile = [&](int stage, int operand) { return KTile{shared_address(shared.k_tiles[stage][operand])}; };

  const int row = (c.rows_first ? blockIdx.x % row_tiles : blockIdx.x / column_tiles) * kTile;
  const int column = (c.rows_first ? blockIdx.x / row_tiles : blockIdx.x % column_tiles) * 2 * TileEpilogue::kColumns;
  const int warp = threadIdx.x / kWarp;
  const int warp_row = warp / 2 * kWarpTile;
  const int warp_column = warp % 2 * kWarpTile;
  Loader<Gated> loader(c, row, column);
  grid_dependency_wait();
  StoredChannel<In> channel;
  channel.fetch(c, weight_row<Gated>(c, column, threadIdx.x));
  for (int stage = 0; stage + 1 < kStages; ++stage) loader.load(k_tile(stage, 0), k_tile(stage, 1));

  float acc[kFragments][kWarpTile / 2] = {};
  const int k_tiles = c.side * c.side * ((c.k_bytes + kKTileBytes - 1) / kKTileBytes);
  for (int done = 0, stage = 0, free = kStages - 1; done < k_tiles; ++done) {
    cp_async_wait<kStages - 2>();
    __syncthreads();
    uint4 a[2][kFragments];
    uint4 b[2][kFragments];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kFragments; ++i) {
        a[half][i] = k_tile(stage, 0).left(warp_row + i * kFragmentRows, 2 * half);
        b[half][i] = k_tile(stage, 1).columns(warp_column + i * kFragmentRows, 2 * half);
      }
      if (half == 0) loader.load(k_tile(free, 0), k_tile(free, 1));
#pragma unroll
      for (int i = 0; i < kFragments * kFragments; ++i) {
        mma_m16n16<In>(&acc[i / kFragments][i % kFragments * 8], a[half][i / kFragments], b[half][i % kFragments]);
      }
    }
    free = stage;
    stage = (stage + 1) % kStages;
  }

  TileEpilogue epilogue(c, {row + warp_row, c.rows}, column + warp % 2 * TileEpilogue::kColumns);
  epilogue.fetch(kFragmentRows);
  cp_async_wait<0>();
  __syncthreads();
  shared.end.channels[threadIdx.x] = channel.get();
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kFragments; ++i) {
    epilogue.store_fragment(acc[i], shared.end.channels + warp_column, shared.end.buffers[warp],
                            i + 1 < kFragments ? kFragmentRows : 0);
  }
}

}  // namespace

std::vector<Candidate> matmul_sm80_candidates(const ImplicitGemm& problem) {
  const auto kernel = with_operands(
      problem, [&]<class In>(In) { return problem.gated ? matmul_sm80<In, true> : matmul_sm80<In, false>; });
  if (built_for(kernel) < (problem.operands == DType::F8 ? kAda : kAmpere)) return {};
  Launcher launcher = [=](cudaStream_t stream) {
    const int row_tiles = ceil_div(problem.rows, kTile);
    const int column_tiles = ceil_div(problem.columns, problem.gated ? kTile / 2 : kTile);
    launch(kernel, {dim3(row_tiles * column_tiles), kThreads}, stream, problem, row_tiles, column_tiles);
  };
  return {{"ampere", [=] { return launcher; }}};
}

}  // namespace tandem::cuda
