// The RMSNorm of each head of queries or keys, and its rotary position embedding.
#include <bit>

#include "backend/cuda/kernels/vectors.cuh"
#include "base/error.h"

namespace tandem::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kHeadsAtOnce = 3;

/// A block has one token. The threads of its x hold one head, a pack each, and its y shares out the heads.
template <class T>
__global__ __launch_bounds__(kThreads) void rotate_heads(const T* in, const float* table, const T* weight, T* out,
                                                         int heads, bool halves, float epsilon) {
  const int width = blockDim.x * kWide;
  const int column = threadIdx.x * kWide;
  const auto scale = Pack<T, kWide>::at(weight + column);
  grid_dependency_wait();
  const float* angles = table + int64_t{blockIdx.x} * 2 * width + column;
  const auto cosines = Pack<float, kWide>::at(angles);
  const auto sines = Pack<float, kWide>::at(angles + width);
  const auto offset = [&](int head) { return (int64_t{blockIdx.x} * heads + min(head, heads - 1)) * width + column; };

  for (int first = 0; first < heads; first += kHeadsAtOnce * blockDim.y) {
    const auto head = [&](int turn) { return static_cast<int>(first + turn * blockDim.y + threadIdx.y); };
    Pack<T, kWide> stored[kHeadsAtOnce];
#pragma unroll
    for (int turn = 0; turn < kHeadsAtOnce; ++turn) stored[turn] = Pack<T, kWide>::at(in + offset(head(turn)));
#pragma unroll
    for (int turn = 0; turn < kHeadsAtOnce; ++turn) {
      Pack<T, kWide>& x = stored[turn];
      float squares = 0;
      for (int i = 0; i < kWide; ++i) squares += x[i] * x[i];
      for (unsigned distance = 1; distance < blockDim.x; distance *= 2)
        squares += __shfl_xor_sync(~0U, squares, distance);
      const float factor = rsqrtf(squares / static_cast<float>(width) + epsilon);
      float normed[kWide];
      for (int i = 0; i < kWide; ++i) normed[i] = x[i] * factor * scale[i];
#pragma unroll
      for (int i = 0; i < kWide; ++i) {
        const float partner = halves ? __shfl_xor_sync(~0U, normed[i], blockDim.x / 2) : normed[i ^ 1];
        x.set(i, normed[i] * cosines[i] + partner * sines[i]);
      }
      if (head(turn) < heads) x.store(out + offset(head(turn)));
    }
  }
}

}  // namespace

Launcher rotary(const Call& call) {
  const Op& op = *call.op;
  const auto width = static_cast<unsigned>(op.output.shape[-1] / op.attributes.heads);
  if (!std::has_single_bit(width) || width < 2 * kWide || width > kWarp * kWide) {
    throw InputError("the GPU rotates heads of 16, 32, 64, 128 or 256 channels, and this model's have {}", width);
  }
  const Grid grid{dim3(op.output.shape[1]), dim3(width / kWide, kThreads * kWide / width)};
  return with_type(op.output.dtype, [&]<class T>(T) -> Launcher {
    return [=, attributes = op.attributes](cudaStream_t stream) {
      launch(rotate_heads<T>, grid, stream, call.inputs[0].as<T>(), call.inputs[1].as<float>(), call.inputs[2].as<T>(),
             call.output.as<T>(), attributes.heads, attributes.halves, attributes.epsilon);
    };
  });
}

}  // namespace tandem::cuda
