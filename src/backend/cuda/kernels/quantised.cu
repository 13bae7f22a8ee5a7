// To and from rows of 8-bit numbers.
#include "backend/cuda/kernels/fp8_rows.cuh"
#include "base/error.h"

namespace tandem::cuda {
namespace {

constexpr int kPacksOfThread = 5;
constexpr int kMaxThreads = 512;

/// The threads of a block's x hold one row in registers, so that it is read once.
__global__ __launch_bounds__(kMaxThreads) void quantise_rows(const __half* in, std::byte* out, int64_t rows,
                                                             int columns, int64_t stride) {
  __shared__ float warps[kMaxThreads / kWarp];
  const auto each_pack = [&](auto body) {
#pragma unroll
    for (int p = 0; p < kPacksOfThread; ++p) {
      if (const int column = (p * blockDim.x + threadIdx.x) * kWide; column < columns) body(p, column);
    }
  };
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const __half* source = in + min(row, rows - 1) * stride;
  grid_dependency_wait();
  Pack<__half, kWide> x[kPacksOfThread];
  each_pack([&](int p, int column) { x[p] = Pack<__half, kWide>::at(source + column); });
  __half2 two{};
  each_pack([&](int p, int) {
    for (int i = 0; i < kWide; i += 2) two = __hmax2(two, __habs2({x[p].items[i], x[p].items[i + 1]}));
  });
  float maximum = warp_max(__hmax(two.x, two.y));
  if (const unsigned count = blockDim.x / kWarp; count > 1) {
    float* own = warps + threadIdx.y * count;
    if (threadIdx.x % kWarp == 0) own[threadIdx.x / kWarp] = maximum;
    __syncthreads();
    for (unsigned warp = 0; warp < count; ++warp) maximum = fmaxf(maximum, own[warp]);
  }
  if (row >= rows) return;
  const Fp8Row quantised(out, row, columns, maximum);
  each_pack([&](int p, int column) { quantised.store(column, x[p]); });
}

template <class T>
__global__ void unpack_rows(const int8_t* in, T* out, unsigned packs, unsigned columns) {
  const unsigned index = blockIdx.x * kBlock + threadIdx.x;
  const unsigned packs_in_row = columns / kWide;
  Pack<T, kWide> values;
  if (index < packs) {
    const int8_t* row = in + index / packs_in_row * (columns + tail_bytes(DType::I8));
    const auto codes = Pack<int8_t, kWide>::at(row + index % packs_in_row * kWide);
    const float scale = *reinterpret_cast<const float*>(row + columns);
    for (int i = 0; i < kWide; ++i) values.set(i, codes[i] * scale);
  }
  grid_dependency_wait();
  if (index < packs) values.store(out + int64_t{index} * kWide);
}

}  // namespace

Launcher quantise(const Call& call) {
  const View& input = call.op->inputs[0];
  const Rows x(input);
  const int64_t threads = round_up(ceil_div(x.columns, kPacksOfThread * kWide), kWarp);
  if (input.dtype != DType::F16 || threads > kMaxThreads || !allows_wide(input, call.inputs[0])) {
    throw InputError("--precision fp8: the GPU cannot quantise {} {}; use fp16", name_of(input.dtype),
                     to_string(input.shape));
  }
  const dim3 block(threads, ceil_div(kBlock, threads));
  const int64_t rows = x.batch * x.rows;
  return [=](cudaStream_t stream) {
    launch(quantise_rows, {dim3(ceil_div(rows, block.y)), block}, stream, call.inputs[0].as<__half>(), call.output.data,
           rows, x.columns, x.row_stride);
  };
}

Launcher unpack_int8(const View& weight, const Buffer& source, DType dtype, const Buffer& target) {
  const int64_t columns = row_values(weight);
  const int64_t packs = weight.shape[0] * columns / kWide;
  return with_type(dtype, [&]<class T>(T) -> Launcher {
    return [=](cudaStream_t stream) {
      launch(unpack_rows<T>, {blocks_for(packs), kBlock}, stream, source.as<int8_t>(), target.as<T>(), packs, columns);
    };
  });
}

}  // namespace tandem::cuda
