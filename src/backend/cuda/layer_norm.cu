#include "backend/cuda/vectors.cuh"
#include "base/error.h"

namespace tandem::cuda {
namespace {

constexpr int kRowsInBlock = 4;
constexpr int kWidestRow = 2048;

/// A warp holds a whole row in registers, `Packs` packs to a thread, so the row is read once.
template <class T, int V, int Packs>
__global__ void normalize_rows(const T* __restrict__ in, const T* __restrict__ scale, const T* __restrict__ bias,
                               T* __restrict__ out, int64_t rows, int columns, float epsilon) {
  const int64_t row = int64_t{blockIdx.x} * kRowsInBlock + threadIdx.y;
  if (row >= rows) return;
  const auto each_pack = [&](auto body) {
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      if (const int column = (p * kWarp + threadIdx.x) * V; column < columns) body(p, column);
    }
  };

  Pack<T, V> x[Packs];
  each_pack([&](int p, int column) { x[p] = Pack<T, V>::at(in + row * columns + column); });
  float sum = 0;
  each_pack([&](int p, int) {
    for (int i = 0; i < V; ++i) sum += x[p][i];
  });
  const float mean = warp_sum(sum) / columns;
  float squares = 0;
  each_pack([&](int p, int) {
    for (int i = 0; i < V; ++i) squares += (x[p][i] - mean) * (x[p][i] - mean);
  });
  const float factor = rsqrtf(warp_sum(squares) / columns + epsilon);
  each_pack([&](int p, int column) {
    const auto gamma = Pack<T, V>::at(scale + column);
    const auto beta = Pack<T, V>::at(bias + column);
    for (int i = 0; i < V; ++i) x[p].set(i, (x[p][i] - mean) * factor * gamma[i] + beta[i]);
    x[p].store(out + row * columns + column);
  });
}

template <class T>
auto choose_kernel(bool wide, int64_t columns) {
  if (!wide) return normalize_rows<T, 1, kWidestRow / kWarp>;
  const int64_t packs = ceil_div(columns, kWarp * kWide);
  if (packs <= 3) return normalize_rows<T, kWide, 3>;
  return packs <= 5 ? normalize_rows<T, kWide, 5> : normalize_rows<T, kWide, kWidestRow / kWarp / kWide>;
}

}  // namespace

Launcher layer_norm(const Call& call) {
  const Rows x(call.op->inputs[0]);
  if (x.columns > kWidestRow) {
    throw InputError("a layer norm of {} channels is wider than the {} that the GPU supports", x.columns, kWidestRow);
  }
  return with_type(call.op->output.dtype, [&]<class T>(T) -> Launcher {
    const auto kernel = choose_kernel<T>(allows_wide(call), x.columns);
    return [=, epsilon = call.op->attributes.epsilon](cudaStream_t stream) {
      kernel<<<ceil_div(x.batch * x.rows, kRowsInBlock), dim3(kWarp, kRowsInBlock), 0, stream>>>(
          call.inputs[0].as<T>(), call.inputs[1].as<T>(), call.inputs[2].as<T>(), call.output.as<T>(), x.batch * x.rows,
          x.columns, epsilon);
    };
  });
}

}  // namespace tandem::cuda
