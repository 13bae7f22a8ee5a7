#include "graph/ops.h"

#include "base/error.h"
#include "base/format.h"
#include "base/quantised.h"

namespace tandem {
namespace {

std::string describe(const Value& x) { return formatted("{} {}", name_of(x.dtype()), to_string(x.shape())); }

void require(bool holds, OpKind kind, const Value& a, const Value& b, std::string_view rule) {
  if (!holds) throw Error("{} of {} and {}: {}", name_of(kind), describe(a), describe(b), rule);
}

Value at_scale(Value x, float scale) {
  x.scale = scale;
  return x;
}

Value unary(OpKind kind, const Value& x, DType dtype) {
  if (kind != OpKind::Copy && x.scale != 1) throw Error("{} of {}: it is scaled", name_of(kind), describe(x));
  return at_scale(x.builder->emit(kind, {}, {x.view}, dtype, x.shape()), x.scale);
}

Value binary(OpKind kind, const Value& a, const Value& b) {
  require(a.dtype() == b.dtype(), kind, a, b, "the dtypes must match");
  require(a.scale == b.scale && (a.scale == 1 || kind == OpKind::Add), kind, a, b, "only a sum takes scales, if equal");
  return at_scale(a.builder->emit(kind, {}, {a.view, b.view.broadcast(a.shape())}, a.dtype(), a.shape()), a.scale);
}

View vector_weight(const Scope& s, std::string_view name, int64_t channels, float factor = 1) {
  return s.weight(name, {channels}, s.precision.compute, factor).view;
}

/// Only products of tokens multiply in eight bits, where each row of the input can have a scale of its own. The narrow
/// layers at either end of a network, which would gain nothing and lose most, fall out by their sizes.
DType weight_type(const Scope& s, const Value& x, int64_t channels) {
  const std::optional<DType> wanted = s.precision.quantised;
  const bool fits = x.channels() % kQuantisedMultiple == 0 && channels % kQuantisedMultiple == 0;
  if (!wanted || !fits) return s.precision.storage;
  if (x.shape().rank() == 3) return *wanted;
  return wanted == DType::F8 ? s.precision.storage : DType::I8;
}

Value project(const Scope& s, const Value& x, const Shape& stored, bool bias, const std::string& prefix = "") {
  const DType dtype = weight_type(s, x, stored[0]);
  const Value weight =
      s.weight(prefix + "weight", stored, dtype).reshape({stored[0], x.channels() + tail_bytes(dtype)});
  require(x.dtype() == s.precision.compute && Rows(x.view).is_matrix(), OpKind::Linear, x, weight,
          "the input must be a matrix in the layer's precision");
  const View offsets = bias ? vector_weight(s, prefix + "bias", stored[0], x.scale) : View();
  return at_scale(s.builder->emit(OpKind::Linear, {}, {x.view, weight.view, offsets, {}}, x.dtype(),
                                  x.shape().with(-1, stored[0]), s.module),
                  x.scale);
}

Value group_stats(const Value& x, int64_t groups, int module = -1) {
  if (!x.view.dense() || x.channels() % groups != 0) {
    throw Error("group_stats of {}: the input must be dense, and {} groups must divide it", describe(x), groups);
  }
  return x.builder->emit(OpKind::GroupStats, {}, {x.view}, DType::F32, {x.batch(), 1, groups, kStatsFields}, module);
}

Value convolve(const Scope& s, const Value& x, int64_t channels, int stride, Padding padding) {
  const Value weight = s.weight("weight", {channels, x.channels(), 3, 3}, weight_type(s, x, channels));
  require(x.dtype() == s.precision.compute && x.shape().rank() == 4 && x.view.dense(), OpKind::Conv, x, weight,
          "the input must be a dense image in the layer's precision");
  const Shape shape{x.batch(), ceil_div(x.shape()[1], stride), ceil_div(x.shape()[2], stride), channels};
  const View bias = vector_weight(s, "bias", channels, x.scale);
  return at_scale(s.builder->emit(OpKind::Conv, {.side = 3, .stride = stride, .padding = padding},
                                  {x.view, weight.view, bias, {}}, x.dtype(), shape, s.module),
                  x.scale);
}

}  // namespace

Value cast(const Value& x, DType dtype) { return x.dtype() == dtype ? x : unary(OpKind::Copy, x, dtype); }
Value scaled(const Scope& s, const Value& x) {
  const Precision& precision = s.precision;
  if (x.scale == precision.scale) return cast(x, precision.compute);
  const Attributes attributes{.factor = precision.scale / x.scale};
  return at_scale(x.builder->emit(OpKind::Copy, attributes, {x.view}, precision.compute, x.shape()), precision.scale);
}

Value dense(const Value& x) { return x.view.dense() ? x : unary(OpKind::Copy, x, x.dtype()); }
Value silu(const Value& x) { return unary(OpKind::Silu, x, x.dtype()); }
Value gelu(const Value& x) { return unary(OpKind::Gelu, x, x.dtype()); }
Value quick_gelu(const Value& x) { return unary(OpKind::QuickGelu, x, x.dtype()); }

Value exp(const Value& x) { return unary(OpKind::Exp, x, x.dtype()); }
Value sqrt(const Value& x) { return unary(OpKind::Sqrt, x, x.dtype()); }

Value operator+(const Value& a, const Value& b) { return binary(OpKind::Add, a, b); }
Value operator-(const Value& a, const Value& b) { return binary(OpKind::Subtract, a, b); }
Value operator*(const Value& a, const Value& b) { return binary(OpKind::Multiply, a, b); }
Value operator/(const Value& a, const Value& b) { return binary(OpKind::Divide, a, b); }

Value concat(const Value& a, const Value& b, int axis) {
  require(a.dtype() == b.dtype() && a.shape().with(axis, 1) == b.shape().with(axis, 1) && (axis == 0 || axis == -1),
          OpKind::Concat, a, b, "they may differ only on the axis joined, the first or the last");
  return a.builder->emit(OpKind::Concat, {.axis = axis}, {a.view, b.view}, a.dtype(),
                         a.shape().with(axis, a.shape()[axis] + b.shape()[axis]));
}

Value concat_tokens(const Value& a, const Value& b) {
  const auto flat = [](const Value& x) { return dense(x).reshape({x.batch(), x.shape()[1] * x.channels()}); };
  const Value first = flat(a);
  return concat(first, flat(b), -1).reshape(a.shape().with(1, a.shape()[1] + b.shape()[1]));
}

Value upsample(const Value& x, int64_t height, int64_t width) {
  if (!x.view.dense() || ceil_div(height, 2) != x.shape()[1] || ceil_div(width, 2) != x.shape()[2]) {
    throw Error("upsample: {} does not double to {}x{}", describe(x), width, height);
  }
  return at_scale(x.builder->emit(OpKind::Upsample, {}, {x.view}, x.dtype(), {x.batch(), height, width, x.channels()}),
                  x.scale);
}

Value gather(const Value& table, const Value& indices, DType dtype) {
  require(table.shape().rank() == 2 && table.view.dense() && indices.dtype() == DType::I32 && indices.view.dense() &&
              indices.shape().rank() == 2,
          OpKind::Gather, table, indices, "it takes a dense matrix and int32 [batch, tokens]");
  return table.builder->emit(OpKind::Gather, {}, {table.view, indices.view}, dtype,
                             {indices.batch(), indices.shape()[1], table.channels()});
}

Value attention(const Value& query, const Value& key, const Value& value, int64_t heads, bool causal) {
  require(query.shape().rank() == 3 && query.shape().with(1, 1) == key.shape().with(1, 1) &&
              key.shape() == value.shape() && query.channels() % heads == 0,
          OpKind::Attention, query, key, "only their tokens may differ, and the heads must divide the channels");
  return query.builder->emit(OpKind::Attention, {.heads = static_cast<int>(heads), .causal = causal},
                             {query.view, key.view, value.view}, query.dtype(), query.shape());
}

Value sinusoid(const Scope& s, const Value& positions, int64_t channels, bool cosines_first, float frequency_shift) {
  if (positions.dtype() != DType::F32 || positions.shape().rank() != 1 || channels % 2 != 0) {
    throw Error("sinusoid of {} in {} channels: it takes fp32 [n] and an even number", describe(positions), channels);
  }
  return s.builder->emit(OpKind::Sinusoid, {.cosines_first = cosines_first, .frequency_shift = frequency_shift},
                         {positions.view}, s.precision.compute, {positions.batch(), channels}, s.module);
}

Value embedding(const Scope& s, const Value& indices, int64_t rows, int64_t channels) {
  const Value table = s.weight("weight", {rows, channels}, s.precision.storage);
  return s.builder->emit(OpKind::Gather, {}, {table.view, indices.view}, s.precision.compute,
                         {indices.batch(), indices.shape()[1], channels}, s.module);
}

Value linear(const Scope& s, const Value& x, int64_t channels, bool bias) {
  return project(s, x, {channels, x.channels()}, bias);
}

Value packed_projections(const Scope& s, const Value& x) {
  return project(s, x, {3 * x.channels(), x.channels()}, true, "in_proj_");
}

Value pointwise_conv(const Scope& s, const Value& x, int64_t channels) {
  return project(s, x, {channels, x.channels(), 1, 1}, true);
}

Value conv(const Scope& s, const Value& x, int64_t channels, int stride) {
  return convolve(s, x, channels, stride, {1, 1, 1, 1});
}

Value halving_conv(const Scope& s, const Value& x, int64_t channels) {
  if (x.shape()[1] % 2 != 0 || x.shape()[2] % 2 != 0) throw Error("halving_conv of {}: a side is odd", describe(x));
  return convolve(s, x, channels, 2, {.bottom = 1, .right = 1});
}

Value patch_conv(const Scope& s, const Value& patches, int64_t side, int64_t channels) {
  return project(s, patches, {channels, patches.channels() / (side * side), side, side}, false);
}

Statistics statistics(const Value& x) {
  Shape shape = x.shape();
  for (int axis = 1; axis < shape.rank(); ++axis) shape[axis] = 1;
  const Value stats = group_stats(x, 1).reshape(shape.with(-1, kStatsFields));
  return {stats.slice(-1, 0, 1), stats.slice(-1, 1, 2)};
}

Value channel_means(const Value& x) {
  return unary(OpKind::Copy, group_stats(x, x.channels()).slice(-1, 0, 1), x.dtype())
      .reshape({x.batch(), x.channels()});
}

Value layer_norm(const Scope& s, const Value& x, float epsilon) {
  if (!x.view.dense()) throw Error("layer_norm of {}: the input must be dense", describe(x));
  return s.builder->emit(OpKind::LayerNorm, {.epsilon = epsilon},
                         {x.view, vector_weight(s, "weight", x.channels()), vector_weight(s, "bias", x.channels())},
                         x.dtype(), x.shape(), s.module);
}

Value group_norm(const Scope& s, const Value& x, int64_t groups, float epsilon) {
  const Value stats = group_stats(x, groups, s.module);
  return s.builder->emit(
      OpKind::GroupNorm, {.epsilon = epsilon * x.scale * x.scale},
      {x.view, stats.view, vector_weight(s, "weight", x.channels()), vector_weight(s, "bias", x.channels())},
      s.precision.compute, x.shape(), s.module);
}

}  // namespace tandem
