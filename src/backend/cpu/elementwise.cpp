#include <cmath>
#include <cstring>

#include "backend/cpu/onednn.h"
#include "backend/cpu/openmp.h"
#include "backend/parts.h"
#include "base/quantised.h"

namespace tandem::cpu {
namespace {

constexpr int64_t kGrainElements = 1 << 15;

/// The rows of a view in memory, numbered through the whole batch.
struct RowWalk : Rows {
  RowWalk(const View& view, const Buffer& buffer) : Rows(view), data(buffer.data), size(size_of(view.dtype)) {}

  template <class T = float>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + (index / rows * batch_stride + index % rows * row_stride) * size);
  }

  template <class Body>
  void for_each_row(Body body) const {
    omp_parallel_for(batch * rows, kGrainElements / columns, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) body(index);
    });
  }

  std::byte* data;
  int64_t size;
};

template <class Function>
Kernel combine(const RowWalk& a, const RowWalk& b, const RowWalk& out, Function function) {
  return [=] {
    out.for_each_row([&](int64_t index) {
      const float* x = a.row(index);
      const float* y = b.row(index);
      float* z = out.row(index);
      for (int64_t i = 0; i < out.columns; ++i) z[i] = function(x[i * a.column_stride], y[i * b.column_stride]);
    });
  };
}

}  // namespace

Kernel copy(const View& from, const Buffer& source, const View& to, const Buffer& target) {
  return [in = RowWalk(from, source), out = RowWalk(to, target), from = from.dtype, to = to.dtype] {
    out.for_each_row([&](int64_t index) {
      auto* row = out.row<std::byte>(index);
      const int64_t run = in.column_stride == 0 ? 1 : out.columns;
      for (int64_t i = 0; i < out.columns; i += run) convert(in.row<void>(index), from, row + i * out.size, to, run);
    });
  };
}

Kernel widen(const View& from, const Buffer& source, const Buffer& target) {
  if (!is_quantised(from.dtype)) return copy(from, source, View::whole(0, DType::F32, from.shape), target);
  return [in = RowWalk(from, source), dtype = from.dtype, out = target.as<float>()] {
    const size_t values = in.columns - tail_bytes(dtype);
    in.for_each_row(
        [&](int64_t index) { dequantise_row(in.row<std::byte>(index), dtype, {out + index * values, values}); });
  };
}

Kernel quantise(const Call& call) {
  return [in = RowWalk(call.op->inputs[0], call.inputs[0]), out = RowWalk(call.op->output, call.output),
          dtype = call.op->output.dtype] {
    in.for_each_row([&](int64_t index) {
      quantise_row({in.row(index), static_cast<size_t>(in.columns)}, dtype, out.row<std::byte>(index));
    });
  };
}

Kernel activate(OpKind kind, const Buffer& values) {
  const Layout layout({values.bytes / size_of(DType::F32)}, kFloat, Tag::a);
  const auto algorithm = kind == OpKind::Gelu       ? dnnl::algorithm::eltwise_gelu_erf
                         : kind == OpKind::TanhGelu ? dnnl::algorithm::eltwise_gelu_tanh
                         : kind == OpKind::Tanh     ? dnnl::algorithm::eltwise_tanh
                         : kind == OpKind::Exp      ? dnnl::algorithm::eltwise_exp
                         : kind == OpKind::Sqrt     ? dnnl::algorithm::eltwise_sqrt
                                                    : dnnl::algorithm::eltwise_swish;
  const float slope = kind == OpKind::QuickGelu ? 1.702F : 1.0F;
  const dnnl::eltwise_forward::primitive_desc description(engine(), kInference, algorithm, layout, layout, slope, 0.0F,
                                                          with_user_scratchpad());
  return kernel_of(description, {{DNNL_ARG_SRC, wrap(layout, values)}, {DNNL_ARG_DST, wrap(layout, values)}});
}

Kernel multiply(const Buffer& values, float factor) {
  if (factor == 1) return {};
  return [=] {
    for (float& value : std::span(values.as<float>(), values.bytes / sizeof(float))) value *= factor;
  };
}

Kernel epilogue(const Call& call) {
  const Op& op = *call.op;
  const RowWalk out(op.output, call.output);
  const auto with = [&](int input, auto function) {
    if (!op.has_input(input)) return Kernel();
    return combine(out, RowWalk(op.inputs[input].broadcast(op.output.shape), call.inputs[input]), out, function);
  };
  const std::optional<OpKind> activation = op.attributes.activation;
  return sequence({activation ? activate(*activation, call.output) : Kernel(),
                   multiply(call.output, op.attributes.factor), with(kGate, std::multiplies<>()),
                   with(kAddend, std::plus<>())});
}

Kernel unary(const Call& call) {
  const Op& op = *call.op;
  return sequence(
      {copy(op.inputs[0], call.inputs[0], op.output, call.output),
       op.kind == OpKind::Copy ? multiply(call.output, op.attributes.factor) : activate(op.kind, call.output)});
}

Kernel binary(const Call& call) {
  const Op& op = *call.op;
  const RowWalk a(op.inputs[0], call.inputs[0]);
  const RowWalk b(op.inputs[1], call.inputs[1]);
  const RowWalk out(op.output, call.output);
  switch (op.kind) {
    case OpKind::Add: return combine(a, b, out, std::plus<>());
    case OpKind::Subtract: return combine(a, b, out, std::minus<>());
    case OpKind::Multiply: return combine(a, b, out, std::multiplies<>());
    case OpKind::Divide: return combine(a, b, out, std::divides<>());
    case OpKind::Prelu: return combine(a, b, out, [](float x, float slope) { return x < 0 ? x * slope : x; });
    default:
      return sequence({copy(op.inputs[1], call.inputs[1], op.output, call.output),
                       activate(op.attributes.activation.value(), call.output),
                       combine(a, out, out, std::multiplies<>())});
  }
}

Kernel concat(const Call& call) {
  std::vector<Kernel> copies;
  for (const ConcatPart& part : concat_parts(call))
    copies.push_back(copy(part.from, part.source, part.to, part.target));
  return sequence(std::move(copies));
}

Kernel upsample(const Call& call) {
  return
      [in = RowWalk(call.op->inputs[0], call.inputs[0]), out = RowWalk(call.op->output, call.output),
       in_width = call.op->inputs[0].shape[2], width = call.op->output.shape[2], phases = call.op->attributes.phases] {
        out.for_each_row([&](int64_t index) {
          const int64_t y = index % out.rows / width;
          const int64_t x = index % width;
          const int64_t a = phases ? y % 2 : 0;
          const int64_t b = phases ? x % 2 : 0;
          const float* source = in.row(index / out.rows * in.rows + (y / 2 + a) * in_width + x / 2 + b);
          std::memcpy(out.row(index), source + (2 * a + b) * out.columns, out.columns * out.size);
        });
      };
}

Kernel gather(const Call& call) {
  return [table = RowWalk(call.op->inputs[0], call.inputs[0]), dtype = call.op->inputs[0].dtype,
          indices = call.inputs[1].as<int32_t>(), out = RowWalk(call.op->output, call.output)] {
    out.for_each_row([&](int64_t index) {
      const int64_t row = std::clamp<int64_t>(indices[index], 0, table.batch - 1);
      convert(table.row<void>(row), dtype, out.row(index), DType::F32, out.columns);
    });
  };
}

Kernel sinusoid(const Call& call) {
  return [positions = call.inputs[0].as<float>(), out = RowWalk(call.op->output, call.output),
          attributes = call.op->attributes] {
    const int64_t half = out.columns / 2;
    out.for_each_row([&](int64_t index) {
      for (int64_t i = 0; i < half; ++i) {
        const float exponent = -std::log(10000.0F) * static_cast<float>(i);
        const float angle =
            positions[index] * std::exp(exponent / (static_cast<float>(half) - attributes.frequency_shift));
        out.row(index)[attributes.cosines_first ? half + i : i] = std::sin(angle);
        out.row(index)[attributes.cosines_first ? i : half + i] = std::cos(angle);
      }
    });
  };
}

}  // namespace tandem::cpu
