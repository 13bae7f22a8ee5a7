// LayerNorm and RMSNorm.
#include "backend/cuda/kernels/mma.cuh"
#include "backend/cuda/kernels/quantised_rows.cuh"
#include "backend/cuda/kernels/row_walk.cuh"
#include "base/error.h"

namespace tandem::cuda {
namespace {

constexpr int kNarrowPacks = 8;

template <class T>
struct Norm {
  const T* in;
  const T* scale;
  const T* bias;
  const T* addend;
  std::byte* out;
  int64_t rows;
  int columns;
  bool rms;
  float epsilon, factor;
};

/// Unless `Rounding` is an 8-bit type, the result has the input's type.
template <class T, int V, int Packs, DType Rounding>
__global__ __launch_bounds__(kMaxRowThreads) void normalize_rows(const __grid_constant__ Norm<T> n) {
  // The parameters may be computed by the kernel before this one, so until it ends they are only prefetched.
  each_pack<V, Packs>(n.columns, [&](int, int column) {
    prefetch_line(n.scale + column);
    if (n.bias != nullptr) prefetch_line(n.bias + column);
  });
  const float share = 1.0F / n.columns;
  RowReducer reducer;
  grid_dependency_wait();

  each_row<T, V, Packs>(n.in, n.rows, n.columns, n.columns, [&](int64_t row, Pack<float, V>(&x)[Packs]) {
    if (!n.rms) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < Packs * V; ++i) sum += x[i / V][i % V];
      const float mean = reducer.sum(warp_sum(sum)) * share;
      each_pack<V, Packs>(n.columns, [&](int p, int) {
        for (float& value : x[p].items) value -= mean;
      });
    }
    float squares = 0;
#pragma unroll
    for (int i = 0; i < Packs * V; ++i) squares += x[i / V][i % V] * x[i / V][i % V];
    const float factor = rsqrtf(reducer.sum(warp_sum(squares)) * share + n.epsilon);

    const int64_t start = min(row, n.rows - 1) * n.columns;
    each_pack<V, Packs>(n.columns, [&](int p, int column) {
      const auto scale = Pack<T, V>::at(n.scale + column);
      const auto bias = n.bias != nullptr ? Pack<T, V>::at(n.bias + column) : Pack<T, V>{};
      for (int i = 0; i < V; ++i) x[p].items[i] = x[p][i] * factor * scale[i] + bias[i];
      if (n.factor != 1 || n.addend != nullptr) {
        const auto addend = n.addend != nullptr ? Pack<T, V>::at(n.addend + start + column) : Pack<T, V>{};
        for (int i = 0; i < V; ++i) x[p].items[i] = x[p][i] * n.factor + addend[i];
      }
      if constexpr (!is_quantised(Rounding)) {
        Pack<T, V> result;
        for (int i = 0; i < V; ++i) result.set(i, x[p][i]);
        if (row < n.rows) result.store(reinterpret_cast<T*>(n.out) + start + column);
      }
    });
    if constexpr (is_quantised(Rounding)) {
      const QuantisedRow<Rounding, Packs> quantised(x, n.columns);
      const float maximum = reducer.maximum(quantised.warp_maximum());
      if (row < n.rows) quantised.store(n.out, row, maximum);
    }
  });
}

template <class T, int V, int Packs, DType Rounding>
Launcher launcher(const Norm<T>& norm, int sms) {
  const int64_t threads = round_up(ceil_div(norm.columns, int64_t{Packs} * V), kWarp);
  if (threads > kMaxRowThreads) {
    throw InputError("a layer norm of {} channels is wider than the {} that the GPU supports", norm.columns,
                     kMaxRowThreads * Packs * V);
  }
  const auto kernel = normalize_rows<T, V, Packs, Rounding>;
  return [=, grid = row_grid(kernel, norm.rows, threads, sms)](cudaStream_t stream) {
    launch(kernel, grid, stream, norm);
  };
}

/// With whichever number of packs leaves fewer of them idle.
template <class T, DType Rounding>
Launcher wide_launcher(const Norm<T>& norm, int sms) {
  const auto held = [&](int64_t packs) { return round_up(norm.columns, packs * kWide * kWarp); };
  return held(3) < held(5) ? launcher<T, kWide, 3, Rounding>(norm, sms) : launcher<T, kWide, 5, Rounding>(norm, sms);
}

}  // namespace

Launcher layer_norm(const Call& call, int sms) {
  const Op& op = *call.op;
  const Rows x(op.inputs[kInput]);
  return with_type(op.inputs[kInput].dtype, [&]<class T>(T) -> Launcher {
    const Norm<T> norm{call.inputs[kInput].as<T>(),
                       call.inputs[kWeight].as<T>(),
                       call.inputs[kBias].as<T>(),
                       call.inputs[kAddend].as<T>(),
                       call.output.data,
                       x.batch * x.rows,
                       static_cast<int>(x.columns),
                       op.attributes.rms,
                       op.attributes.epsilon,
                       op.attributes.factor};
    if constexpr (std::is_same_v<T, __half>) {
      if (op.output.dtype == DType::F8) return wide_launcher<T, DType::F8>(norm, sms);
    }
    if constexpr (sizeof(T) == 2) {
      if (op.output.dtype == DType::R8) return wide_launcher<T, DType::R8>(norm, sms);
    }
    return allows_wide(call) ? wide_launcher<T, DType::F32>(norm, sms)
                             : launcher<T, 1, kNarrowPacks, DType::F32>(norm, sms);
  });
}

}  // namespace tandem::cuda
