#include <array>
#include <limits>

#include "backend/cuda/kernels/vectors.cuh"
#include "backend/parts.h"
#include "base/error.h"

namespace tandem::cuda {
namespace {

__device__ float gelu(float x) { return 0.5F * x * (1.0F + erff(x * 0.70710678F)); }

struct Identity {
  __device__ float operator()(const float* x) const { return x[0]; }
};
struct Silu {
  __device__ float operator()(const float* x) const { return x[0] * sigmoid(x[0]); }
};
struct Gelu {
  __device__ float operator()(const float* x) const { return gelu(x[0]); }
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
struct GatedGelu {
  __device__ float operator()(const float* x) const { return x[0] * gelu(x[1]); }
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
  return with_type(from.view.dtype, [&]<class In>(In) {
    return with_type(to.view.dtype,
                     [&]<class Out>(Out) { return launch_map<In, Out, Identity>(std::array{from}, to, factor); });
  });
}

}  // namespace

Launcher elementwise(const Call& call) {
  const Op& op = *call.op;
  const Operand out{op.output, call.output};
  const std::array one = {Operand{op.inputs.front(), call.inputs.front()}};
  const std::array two = {one[0], Operand{op.inputs.back(), call.inputs.back()}};
  switch (op.kind) {
    case OpKind::Copy: return copy(one[0], out, op.attributes.factor);
    case OpKind::Silu: return apply<Silu>(one, out);
    case OpKind::Gelu: return apply<Gelu>(one, out);
    case OpKind::QuickGelu: return apply<QuickGelu>(one, out);
    case OpKind::Exp: return apply<Exp>(one, out);
    case OpKind::Sqrt: return apply<Sqrt>(one, out);
    case OpKind::Add: return apply<Add>(two, out);
    case OpKind::Subtract: return apply<Subtract>(two, out);
    case OpKind::Multiply: return apply<Multiply>(two, out);
    case OpKind::Divide: return apply<Divide>(two, out);
    case OpKind::GatedGelu: return apply<GatedGelu>(two, out);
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
