#include "backend/cuda/kernels/quantised_rows.cuh"
#include "base/error.h"

namespace tandem::cuda {
namespace {

constexpr int kRowsInBlock = 8;
constexpr int kMaxRow = 2048;

/// A warp holds a whole row in registers, `Packs` packs to a thread, so the row is read once. Unless `Rounding` is
/// an 8-bit type, the result has the input's type.
template <class T, int V, int Packs, DType Rounding>
__global__ __launch_bounds__(kRowsInBlock* kWarp) void normalize_rows(const T* in, const T* scale, const T* bias,
                                                                      std::byte* out, int64_t rows, int columns,
                                                                      float epsilon) {
  const int64_t row = int64_t{blockIdx.x} * kRowsInBlock + threadIdx.y;
  const auto each_pack = [&](auto body) {
#pragma unroll
    for (int p = 0; p < Packs; ++p) {
      if (const int column = (p * kWarp + threadIdx.x) * V; column < columns) body(p, column);
    }
  };

  // Past the row's end everything is zero and stays so. Then only loads and stores have conditions.
  Pack<T, V> gamma[Packs] = {};
  Pack<T, V> beta[Packs] = {};
  Pack<T, V> stored[Packs] = {};
  each_pack([&](int p, int column) {
    gamma[p] = Pack<T, V>::at(scale + column);
    beta[p] = Pack<T, V>::at(bias + column);
  });
  const float share = 1.0F / columns;
  grid_dependency_wait();
  if (row >= rows) return;

  each_pack([&](int p, int column) { stored[p] = Pack<T, V>::at(in + row * columns + column); });
  Pack<float, V> x[Packs];
  const auto each = [&](auto body) {
#pragma unroll
    for (int i = 0; i < Packs * V; ++i) body(x[i / V].items[i % V], i / V, i % V);
  };
  float sum = 0;
  each([&](float& value, int p, int i) { sum += value = stored[p][i]; });
  const float mean = warp_sum(sum) * share;
  float squares = 0;
  each([&](float& value, int p, int) {
    value -= (p * kWarp + threadIdx.x) * V < columns ? mean : 0;
    squares += value * value;
  });
  const float factor = rsqrtf(warp_sum(squares) * share + epsilon);
  each([&](float& value, int p, int i) { value = value * factor * gamma[p][i] + beta[p][i]; });
  if constexpr (is_quantised(Rounding)) {
    const QuantisedRow<Rounding, Packs> quantised(x, columns);
    quantised.store(out, row, quantised.warp_maximum());
  } else {
    each([&](float value, int p, int i) { stored[p].set(i, value); });
    each_pack([&](int p, int column) { stored[p].store(reinterpret_cast<T*>(out) + row * columns + column); });
  }
}

template <class T, DType Rounding>
auto wide_kernel(int64_t columns) {
  const int64_t packs = ceil_div(columns, kWarp * kWide);
  if (packs <= 3) return normalize_rows<T, kWide, 3, Rounding>;
  return packs <= 5 ? normalize_rows<T, kWide, 5, Rounding>
                    : normalize_rows<T, kWide, kMaxRow / kWarp / kWide, Rounding>;
}

template <class T>
auto choose_kernel(const Call& call, int64_t columns) {
  if constexpr (std::is_same_v<T, __half>) {
    if (call.op->output.dtype == DType::F8) return wide_kernel<T, DType::F8>(columns);
  }
  if constexpr (sizeof(T) == 2) {
    if (call.op->output.dtype == DType::R8) return wide_kernel<T, DType::R8>(columns);
  }
  return allows_wide(call) ? wide_kernel<T, DType::F32>(columns) : normalize_rows<T, 1, kMaxRow / kWarp, DType::F32>;
}

}  // namespace

Launcher layer_norm(const Call& call) {
  const Rows x(call.op->inputs[0]);
  if (x.columns > kMaxRow) {
    throw InputError("a layer norm of {} channels is wider than the {} that the GPU supports", x.columns, kMaxRow);
  }
  return with_type(call.op->inputs[0].dtype, [&]<class T>(T) -> Launcher {
    const auto kernel = choose_kernel<T>(call, x.columns);
    return [=, epsilon = call.op->attributes.epsilon](cudaStream_t stream) {
      launch(kernel, {dim3(ceil_div(x.batch * x.rows, kRowsInBlock)), dim3(kWarp, kRowsInBlock)}, stream,
             call.inputs[0].as<T>(), call.inputs[1].as<T>(), call.inputs[2].as<T>(), call.output.data, x.batch * x.rows,
             x.columns, epsilon);
    };
  });
}

}  // namespace tandem::cuda
