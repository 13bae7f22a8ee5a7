// A Contraction for any card from Ampere on. A block makes 128x128 sums, a quarter in each of its warps, while the
// next two slices of both operands are on their way to shared memory.
#include "backend/cuda/kernels/ampere.cuh"
#include "backend/cuda/kernels/matmul/epilogue.cuh"

namespace tandem::cuda {
namespace {

constexpr int kTile = 128;
constexpr int kWarpTile = 64;
constexpr int kThreads = 128;
constexpr int kSliceBytes = 64;
constexpr int kStages = 3;
constexpr int kOperandBytes = kTile * kSliceBytes;
/// A thread copies the same chunk of every 32nd row.
constexpr int kRowsOfThread = 4;
constexpr int kRowStep = kTile / kRowsOfThread;

using Slice = SharedMatrix<kSliceBytes>;

/// The row of the weight behind each column of the tile's sums. A warp has the gates of its own values.
template <bool Gated>
__device__ int weight_row(const Contraction& c, int column, int index) {
  constexpr int kHalf = kWarpTile / 2;
  return Gated ? column + index / kWarpTile * kHalf + index % kHalf + index / kHalf % 2 * c.columns : column + index;
}

template <bool Gated>
class Loader {
 public:
  __device__ Loader(const Contraction& c, int row, int column) : c_(c) {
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

  /// Starts on the next slice, if there is one.
  __device__ void load(Slice a, Slice b) {
    const int chunk = threadIdx.x % 4;
    const int offset = depth_ + 16 * chunk;
    const bool inside = offset < c_.depth && dy_ < c_.side;
    const int64_t shift = (int64_t{dy_} * c_.width + dx_) * c_.input_stride + offset;
    const int tap = (dy_ * c_.side + dx_) * c_.depth + offset;
#pragma unroll
    for (int i = 0; i < kRowsOfThread; ++i) {
      const int index = threadIdx.x / 4 + i * kRowStep;
      const bool seen =
          inside && static_cast<unsigned>(y_[i] + dy_) < c_.height && static_cast<unsigned>(x_[i] + dx_) < c_.width;
      copy_chunk(a.at(index, chunk), seen ? pixels_[i] + shift : c_.input, seen);
      copy_chunk(b.at(index, chunk), inside ? filters_[i] + tap : c_.weight, inside);
    }
    end_copies();
    depth_ += kSliceBytes;
    if (depth_ < c_.depth) return;
    depth_ = 0;
    if (++dx_ < c_.side) return;
    dx_ = 0;
    ++dy_;
  }

 private:
  const Contraction& c_;
  const std::byte* pixels_[kRowsOfThread];
  const std::byte* filters_[kRowsOfThread];
  int y_[kRowsOfThread], x_[kRowsOfThread];
  int depth_ = 0, dy_ = 0, dx_ = 0;
};

template <class In, bool Gated>
__global__ __launch_bounds__(kThreads, 2) void ampere_product(const __grid_constant__ Contraction c, int row_tiles,
                                                              int column_tiles) {
  using Finisher = Epilogue<In, kWarpTile, Gated>;
  constexpr int kStrips = kWarpTile / kStripRows;
  __shared__ union alignas(128) {
    std::byte slices[kStages][2][kOperandBytes];
    struct {
      Channel channels[kTile];
      SlabBuffer buffers[kThreads / kWarp];
    } end;
  } shared;
  const auto slice = [&](int stage, int operand) { return Slice{shared_address(shared.slices[stage][operand])}; };

  const int row = (c.rows_first ? blockIdx.x % row_tiles : blockIdx.x / column_tiles) * kTile;
  const int column = (c.rows_first ? blockIdx.x / row_tiles : blockIdx.x % column_tiles) * 2 * Finisher::kColumns;
  const int warp = threadIdx.x / kWarp;
  const int warp_row = warp / 2 * kWarpTile;
  const int warp_column = warp % 2 * kWarpTile;
  Loader<Gated> loader(c, row, column);
  await_inputs();
  StoredChannel<In> channel;
  channel.fetch(c, weight_row<Gated>(c, column, threadIdx.x));
  for (int stage = 0; stage + 1 < kStages; ++stage) loader.load(slice(stage, 0), slice(stage, 1));

  float sums[kStrips][kWarpTile / 2] = {};
  const int slices = c.side * c.side * ((c.depth + kSliceBytes - 1) / kSliceBytes);
  for (int done = 0, stage = 0, free = kStages - 1; done < slices; ++done) {
    await_copies<kStages - 2>();
    __syncthreads();
    uint4 a[2][kStrips];
    uint4 b[2][kStrips];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        a[half][i] = slice(stage, 0).left(warp_row + i * kStripRows, 2 * half);
        b[half][i] = slice(stage, 1).columns(warp_column + i * kStripRows, 2 * half);
      }
      if (half == 0) loader.load(slice(free, 0), slice(free, 1));
#pragma unroll
      for (int i = 0; i < kStrips * kStrips; ++i) {
        multiply_16<In>(&sums[i / kStrips][i % kStrips * 8], a[half][i / kStrips], b[half][i % kStrips]);
      }
    }
    free = stage;
    stage = (stage + 1) % kStages;
  }

  Finisher epilogue(c, {row + warp_row, c.rows}, column + warp % 2 * Finisher::kColumns);
  epilogue.fetch(kStripRows);
  await_copies<0>();
  __syncthreads();
  shared.end.channels[threadIdx.x] = channel.get();
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kStrips; ++i) {
    epilogue.finish(sums[i], shared.end.channels + warp_column, shared.end.buffers[warp],
                    i + 1 < kStrips ? kStripRows : 0);
  }
}

}  // namespace

std::vector<Candidate> ampere_products(const Contraction& problem) {
  const auto kernel = with_operands(
      problem, [&]<class In>(In) { return problem.gated ? ampere_product<In, true> : ampere_product<In, false>; });
  if (built_for(kernel) < (problem.operands == DType::F8 ? kAda : kAmpere)) return {};
  Launcher launcher = [=](cudaStream_t stream) {
    const int row_tiles = ceil_div(problem.rows, kTile);
    const int column_tiles = ceil_div(problem.columns, problem.gated ? kTile / 2 : kTile);
    launch(kernel, {dim3(row_tiles * column_tiles), kThreads}, stream, problem, row_tiles, column_tiles);
  };
  return {{"ampere", [=] { return launcher; }}};
}

}  // namespace tandem::cuda
