#include <array>
#include <limits>

#include "backend/cuda/kernels/activations.cuh"
#include "backend/parts.h"
#include "base/error.h"

namespace tandem::cuda {
namespace {

struct Identity {
  __device__ float operator()(const float* x) const { return x[0]; }
};
template <OpKind Kind>
struct Activation {
  __device__ float operator()(const float* x) const { return activate(Kind, x[0]); }
};
struct Tanh {
  __device__ float operator()(const float* x) const { return tanhf(x[0]); }
};
struct QuickGelu {
  __device__ float operator()(const float* x) const { return x[0] * sigmoid(1.702F * x[0]); }
};
struct Exp {
  __device__ float operator()(const float* x) const { return expf(x[0]); }
};
struct Sqrt {
  __device__ float operator()(const float* x) const { return sqrtf(x[0]); }
};
struct Add {
  __device__ float operator()(const float* x) const { return x[0] + x[1]; }
};
struct AddThree {
  __device__ float operator()(const float* x) const { return x[0] + x[1] + x[2]; }
};
struct Subtract {
  __device__ float operator()(const float* x) const { return x[0] - x[1]; }
};
struct Multiply {
  __device__ float operator()(const float* x) const { return x[0] * x[1]; }
};
struct Divide {
  __device__ float operator()(const float* x) const { return x[0] / x[1]; }
};
struct Prelu {
  __device__ float operator()(const float* x) const { return x[0] < 0 ? x[0] * x[1] : x[0]; }
};
template <OpKind Kind>
struct Gated {
  __device__ float operator()(const float* x) const { return x[0] * activate(Kind, x[1]); }
};

struct Operand {
  View view;
  Buffer buffer;
};

struct Strided {
  void* data;
  int64_t batch_stride, row_stride, column_stride;

  Strided() = default;
  explicit Strided(const Operand& operand) : data(operand.buffer.data) {
    const Rows rows(operand.view);
    batch_stride = rows.batch_stride;
    row_stride = rows.row_stride;
    column_stride = rows.column_stride;
  }

  template <class T>
  __device__ T* at(unsigned batch, unsigned row, unsigned column) const {
    return static_cast<T*>(data) + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

/// The grid's y is the batch, and its x counts packs through the rows.
template <class In, class Out, int V, class Function, size_t N>
__global__ void map(std::array<Strided, N> inputs, Strided output, unsigned packs, unsigned packs_in_row,
                    float factor) {
  const unsigned index = blockIdx.x * kBlock + threadIdx.x;
  grid_dependency_wait();
  if (index >= packs) return;
  const unsigned row = index / packs_in_row;
  const unsigned column = (index - row * packs_in_row) * V;
  Pack<In, V> in[N];
#pragma unroll
  for (size_t k = 0; k < N; ++k) in[k] = Pack<In, V>::at(inputs[k].template at<In>(blockIdx.y, row, column));
  Pack<Out, V> out;
#pragma unroll
  for (int i = 0; i < V; ++i) {
    float x[N];
#pragma unroll
    for (size_t k = 0; k < N; ++k) x[k] = in[k][i];
    out.set(i, Function()(x) * factor);
  }
  out.store(output.at<Out>(blockIdx.y, row, column));
}

template <class In, class Out, class Function, size_t N>
Launcher launch_map(const std::array<Operand, N>& inputs, const Operand& output, float factor = 1) {
  bool wide = allows_wide(output.view, output.buffer);
  std::array<Strided, N> sources{};
  for (size_t k = 0; k < N; ++k) {
    wide = wide && allows_wide(inputs[k].view, inputs[k].buffer);
    sources[k] = Strided(inputs[k]);
  }
  const Rows shape(output.view);
  const int64_t packs_in_row = shape.columns / (wide ? kWide : 1);
  const int64_t packs = shape.rows * packs_in_row;
  if (packs > std::numeric_limits<int32_t>::max()) throw Error("{} is too large to map", to_string(output.view.shape));
  const auto kernel = wide ? map<In, Out, kWide, Function, N> : map<In, Out, 1, Function, N>;
  return [=, target = Strided(output)](cudaStream_t stream) {
    launch(kernel, {dim3(blocks_for(packs), shape.batch), kBlock}, stream, sources, target, packs, packs_in_row,
           factor);
  };
}

template <class Function, size_t N>
Launcher apply(const std::array<Operand, N>& inputs, const Operand& output) {
  return with_type(output.view.dtype, [&]<class T>(T) { return launch_map<T, T, Function>(inputs, output); });
}

Launcher copy(const Operand& from, const Operand& to, float factor = 1) {
  if (from.view.dtype == DType::I32) {
    return [source = from.buffer, target = to.buffer](cudaStream_t stream) {
      TANDEM_CHECK(cudaMemcpyAsync(target.data, source.data, source.bytes, cudaMemcpyDeviceToDevice, stream));
    };
  }
  return with_type(from.view.dtype, [&]<class In>(In) {
    return with_type(to.view.dtype,
                     [&]<class Out>(Out) { return launch_map<In, Out, Identity>(std::array{from}, to, factor); });
  });
}

template <class T>
struct LinearEpilogue {
  const float* sums;
  const T *bias, *addend, *gate;
  T* out;
  int64_t values, columns;
  Attributes attributes;
};

template <class T>
__global__ void finish_sums(const __grid_constant__ LinearEpilogue<T> e) {
  const int64_t index = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  grid_dependency_wait();
  if (index >= e.values) return;
  const Attributes& a = e.attributes;
  const int64_t column = index % e.columns;
  const float* row = e.sums + (index - column) * (a.gated ? 2 : 1);
  const auto sum = [&](int64_t at) { return row[at] + (e.bias != nullptr ? static_cast<float>(e.bias[at]) : 0); };
  float value = sum(column);
  if (a.gated) {
    value *= activate(*a.activation, sum(e.columns + column));
  } else if (a.activation) {
    value = activate(*a.activation, value);
  }
  value *= a.factor * (e.gate != nullptr ? static_cast<float>(e.gate[column]) : 1);
  e.out[index] = static_cast<T>(value + (e.addend != nullptr ? static_cast<float>(e.addend[index]) : 0));
}

}  // namespace

Launcher linear_epilogue(const Call& call, const Buffer& sums, int64_t first_row, int64_t rows) {
  const Op& op = *call.op;
  const int64_t columns = op.output.shape[-1];
  return with_type(op.output.dtype, [&]<class T>(T) -> Launcher {
    const LinearEpilogue<T> epilogue{sums.as<float>(),
                                     call.inputs[kBias].as<T>(),
                                     op.inputs[kAddend] ? call.inputs[kAddend].as<T>() + first_row * columns : nullptr,
                                     op.has_input(kGate) ? call.inputs[kGate].as<T>() : nullptr,
                                     call.output.as<T>() + first_row * columns,
                                     rows * columns,
                                     columns,
                                     op.attributes};
    return
        [=](cudaStream_t stream) { launch(finish_sums<T>, {blocks_for(epilogue.values), kBlock}, stream, epilogue); };
  });
}

Launcher elementwise(const Call& call) {
  const Op& op = *call.op;
  const Operand out{op.output, call.output};
  const std::array one = {Operand{op.inputs.front(), call.inputs.front()}};
  const std::array two = {one[0], Operand{op.inputs.back(), call.inputs.back()}};
  switch (op.kind) {
    case OpKind::Copy: return copy(one[0], out, op.attributes.factor);
    case OpKind::Silu: return apply<Activation<OpKind::Silu>>(one, out);
    case OpKind::Gelu: return apply<Activation<OpKind::Gelu>>(one, out);
    case OpKind::TanhGelu: return apply<Activation<OpKind::TanhGelu>>(one, out);
    case OpKind::Tanh: return apply<Tanh>(one, out);
    case OpKind::QuickGelu: return apply<QuickGelu>(one, out);
    case OpKind::Exp: return apply<Exp>(one, out);
    case OpKind::Sqrt: return apply<Sqrt>(one, out);
    case OpKind::Add: return apply<Add>(two, out);
    case OpKind::Subtract: return apply<Subtract>(two, out);
    case OpKind::Multiply: return apply<Multiply>(two, out);
    case OpKind::Divide: return apply<Divide>(two, out);
    case OpKind::Prelu: return apply<Prelu>(two, out);
    case OpKind::Gated:
      if (op.attributes.activation == OpKind::Silu) return apply<Gated<OpKind::Silu>>(two, out);
      if (op.attributes.activation == OpKind::Gelu) return apply<Gated<OpKind::Gelu>>(two, out);
      return apply<Gated<OpKind::TanhGelu>>(two, out);
    default: throw Error("{} is not elementwise", name_of(op.kind));
  }
}

Launcher concat(const Call& call) {
  std::vector<Launcher> copies;
  for (const ConcatPart& part : concat_parts(call))
    copies.push_back(copy({part.from, part.source}, {part.to, part.target}));
  return sequence(std::move(copies));
}

Launcher conv_epilogue(const Call& call) {
  const Op& op = *call.op;
  const Operand out{op.output, call.output};
  const Operand bias{op.inputs[kBias].broadcast(op.output.shape), call.inputs[kBias]};
  if (!op.inputs[kAddend]) return apply<Add>(std::array{out, bias}, out);
  return apply<AddThree>(std::array{out, bias, Operand{op.inputs[kAddend], call.inputs[kAddend]}}, out);
}

}  // namespace tandem::cuda
