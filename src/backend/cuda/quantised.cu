// To and from rows of 8-bit numbers.
#include "backend/cuda/fp8_rows.cuh"
#include "base/error.h"

namespace tandem::cuda {
namespace {

constexpr int kPacksOfThread = 5;
constexpr int kMostThreads = 512;

/// A block holds one row in registers, so that it is read once.
__global__ __launch_bounds__(kMostThreads) void quantise_rows(const __half* in, std::byte* out, int columns,
                                                              int64_t stride) {
  __shared__ float warps[kMostThreads / kWarp];
  const auto each_pack = [&](auto body) {
#pragma unroll
    for (int p = 0; p < kPacksOfThread; ++p) {
      if (const int column = (p * blockDim.x + threadIdx.x) * kWide; column < columns) body(p, column);
    }
  };
  await_inputs();
  Pack<__half, kWide> x[kPacksOfThread];
  each_pack([&](int p, int column) { x[p] = Pack<__half, kWide>::at(in + blockIdx.x * stride + column); });
  float most = 0;
  each_pack([&](int p, int) { most = largest_magnitude(x[p], most); });
  most = warp_max(most);
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = most;
  __syncthreads();
  for (int warp = 0; warp < blockDim.x / kWarp; ++warp) most = fmaxf(most, warps[warp]);
  const Fp8Row row(out, blockIdx.x, columns, most);
  each_pack([&](int p, int column) { row.store(column, x[p]); });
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
  await_inputs();
  if (index < packs) values.store(out + int64_t{index} * kWide);
}

}  // namespace

Launcher quantise(const Call& call) {
  const View& input = call.op->inputs[0];
  const Rows x(input);
  const int64_t threads = round_up(ceil_div(x.columns, kPacksOfThread * kWide), kWarp);
  if (input.dtype != DType::F16 || threads > kMostThreads || !allows_wide(input, call.inputs[0])) {
    throw InputError("--precision fp8: the GPU cannot quantise {} {}; use fp16", name_of(input.dtype),
                     to_string(input.shape));
  }
  return [=](cudaStream_t stream) {
    launch(quantise_rows, {dim3(x.batch * x.rows), dim3(threads)}, stream, call.inputs[0].as<__half>(),
           call.output.data, x.columns, x.row_stride);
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
