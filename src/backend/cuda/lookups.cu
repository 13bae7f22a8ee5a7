// The kernels that make each output from a position alone.
#include "backend/cuda/vectors.cuh"

namespace tandem::cuda {
namespace {

/// The grid's z is the batch, its y the output's row, and its x counts packs along that row.
template <class T, int V>
__global__ void upsample_rows(const T* in, T* out, int in_height, int in_width, int width, int channels) {
  const int index = (blockIdx.x * kBlock + threadIdx.x) * V;
  if (index >= width * channels) return;
  const int64_t source_row = int64_t{blockIdx.z} * in_height + blockIdx.y / 2;
  const int64_t row = int64_t{blockIdx.z} * gridDim.y + blockIdx.y;
  Pack<T, V>::at(in + (source_row * in_width + index / channels / 2) * channels + index % channels)
      .store(out + row * width * channels + index);
}

template <class T>
__global__ void gather_rows(const T* table, const int32_t* indices, T* out, int rows, int channels) {
  const int64_t row = min(max(indices[blockIdx.x], 0), rows - 1);
  for (int c = threadIdx.x; c < channels; c += kBlock)
    out[int64_t{blockIdx.x} * channels + c] = table[row * channels + c];
}

template <class T>
__global__ void sinusoid_rows(const float* positions, T* out, int half, bool cosines_first, float shift) {
  T* row = out + blockIdx.x * 2 * half;
  for (int i = threadIdx.x; i < half; i += kBlock) {
    const float angle = positions[blockIdx.x] * expf(-logf(10000.0F) * i / (half - shift));
    row[cosines_first ? half + i : i] = static_cast<T>(sinf(angle));
    row[cosines_first ? i : half + i] = static_cast<T>(cosf(angle));
  }
}

}  // namespace

Launcher upsample(const Call& call) {
  return with_type(call.op->output.dtype, [&]<class T>(T) -> Launcher {
    const bool wide = allows_wide(call);
    const auto kernel = wide ? upsample_rows<T, kWide> : upsample_rows<T, 1>;
    return [=, in = call.op->inputs[0].shape, out = call.op->output.shape](cudaStream_t stream) {
      const dim3 grid(blocks_for(out[2] * out[3] / (wide ? kWide : 1)), out[1], out[0]);
      kernel<<<grid, kBlock, 0, stream>>>(call.inputs[0].as<T>(), call.output.as<T>(), in[1], in[2], out[2], out[3]);
    };
  });
}

Launcher gather(const Call& call) {
  return with_type(call.op->output.dtype, [&]<class T>(T) -> Launcher {
    return [call, table = call.op->inputs[0].shape, count = call.op->inputs[1].shape.elements()](cudaStream_t stream) {
      gather_rows<<<count, kBlock, 0, stream>>>(call.inputs[0].as<T>(), call.inputs[1].as<int32_t>(),
                                                call.output.as<T>(), table[0], table[1]);
    };
  });
}

Launcher sinusoid(const Call& call) {
  return with_type(call.op->output.dtype, [&]<class T>(T) -> Launcher {
    return [call, shape = call.op->output.shape, attributes = call.op->attributes](cudaStream_t stream) {
      sinusoid_rows<<<shape[0], kBlock, 0, stream>>>(call.inputs[0].as<float>(), call.output.as<T>(), shape[1] / 2,
                                                     attributes.cosines_first, attributes.frequency_shift);
    };
  });
}

}  // namespace tandem::cuda
