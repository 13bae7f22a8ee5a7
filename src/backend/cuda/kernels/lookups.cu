// Padding, upsample, gather and the sinusoidal embedding: kernels whose outputs each depend on one index.
#include "backend/cuda/kernels/vectors.cuh"
#include "graph/subpixel.h"

namespace tandem::cuda {
namespace {

/// Both tensors are matrices here.
__global__ void pad_rows(const uint16_t* in, uint16_t* out, unsigned in_rows, unsigned in_columns, unsigned columns,
                         unsigned values) {
  const unsigned index = blockIdx.x * kBlock + threadIdx.x;
  const unsigned row = index / columns;
  const unsigned column = index % columns;
  grid_dependency_wait();
  if (index < values) out[index] = row < in_rows && column < in_columns ? in[row * in_columns + column] : 0;
}

/// The grid's z is the batch, its y the output's row, and its x counts packs along that row.
template <class T, int V>
__global__ void upsample_rows(const T* in, T* out, int in_height, int in_width, int width, int channels, bool phases) {
  grid_dependency_wait();
  const int index = (blockIdx.x * kBlock + threadIdx.x) * V;
  if (index >= width * channels) return;
  const int x = index / channels;
  const int a = phases ? blockIdx.y % 2 : 0;
  const int b = phases ? x % 2 : 0;
  const int64_t pixel = (int64_t{blockIdx.z} * in_height + blockIdx.y / 2 + a) * in_width + x / 2 + b;
  const int64_t row = int64_t{blockIdx.z} * gridDim.y + blockIdx.y;
  Pack<T, V>::at(in + (phases ? kPhases * pixel + 2 * a + b : pixel) * channels + index % channels)
      .store(out + row * width * channels + index);
}

template <class T>
__global__ void gather_rows(const T* table, const int32_t* indices, T* out, int rows, unsigned channels,
                            unsigned values) {
  const unsigned index = blockIdx.x * kBlock + threadIdx.x;
  grid_dependency_wait();
  if (index >= values) return;
  const int64_t row = min(max(indices[index / channels], 0), rows - 1);
  out[index] = table[row * channels + index % channels];
}

template <class T>
__global__ void sinusoid_rows(const float* positions, T* out, int half, bool cosines_first, float shift) {
  grid_dependency_wait();
  T* row = out + blockIdx.x * 2 * half;
  for (int i = threadIdx.x; i < half; i += kBlock) {
    const float angle = positions[blockIdx.x] * expf(-logf(10000.0F) * i / (half - shift));
    row[cosines_first ? half + i : i] = static_cast<T>(sinf(angle));
    row[cosines_first ? i : half + i] = static_cast<T>(cosf(angle));
  }
}

}  // namespace

Launcher pad_or_crop(const Shape& from, const Buffer& source, const Shape& to, const Buffer& target) {
  return [=](cudaStream_t stream) {
    launch(pad_rows, {blocks_for(to.elements()), kBlock}, stream, source.as<uint16_t>(), target.as<uint16_t>(),
           from.elements() / from[-1], from[-1], to[-1], to.elements());
  };
}

Launcher upsample(const Call& call) {
  return with_type(call.op->output.dtype, [&]<class T>(T) -> Launcher {
    const bool wide = allows_wide(call);
    const auto kernel = wide ? upsample_rows<T, kWide> : upsample_rows<T, 1>;
    return [=, in = call.op->inputs[0].shape, out = call.op->output.shape,
            phases = call.op->attributes.phases](cudaStream_t stream) {
      const dim3 grid(blocks_for(out[2] * out[3] / (wide ? kWide : 1)), out[1], out[0]);
      launch(kernel, {grid, kBlock}, stream, call.inputs[0].as<T>(), call.output.as<T>(), in[1], in[2], out[2], out[3],
             phases);
    };
  });
}

Launcher gather(const Call& call) {
  return with_type(call.op->output.dtype, [&]<class T>(T) -> Launcher {
    return [call, table = call.op->inputs[0].shape, values = call.op->output.shape.elements()](cudaStream_t stream) {
      launch(gather_rows<T>, {blocks_for(values), kBlock}, stream, call.inputs[0].as<T>(), call.inputs[1].as<int32_t>(),
             call.output.as<T>(), table[0], table[1], values);
    };
  });
}

Launcher sinusoid(const Call& call) {
  return with_type(call.op->output.dtype, [&]<class T>(T) -> Launcher {
    return [call, shape = call.op->output.shape, attributes = call.op->attributes](cudaStream_t stream) {
      launch(sinusoid_rows<T>, {dim3(shape[0]), kBlock}, stream, call.inputs[0].as<float>(), call.output.as<T>(),
             shape[1] / 2, attributes.cosines_first, attributes.frequency_shift);
    };
  });
}

}  // namespace tandem::cuda
