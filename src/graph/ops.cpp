#include "graph/ops.h"

#include <algorithm>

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
  const bool keeps_scale = kind == OpKind::Add ? a.scale == b.scale : kind == OpKind::Multiply && b.scale == 1;
  require(keeps_scale || (a.scale == 1 && b.scale == 1), kind, a, b, "it cannot keep their scales");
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
  if (!wanted || !fits || s.builder->unquantised_layers.contains(s.path())) return s.precision.storage;
  if (x.shape().rank() == 3) return *wanted;
  return wanted == DType::F8 ? s.precision.storage : DType::I8;
}

Value multiply(const Scope& s, const Value& x, const Value& weight, const View& bias) {
  require(x.dtype() == s.precision.compute && Rows(x.view).is_matrix(), OpKind::Linear, x, weight,
          "the input must be a matrix in the layer's precision");
  return at_scale(s.builder->emit(OpKind::Linear, {.fp32_sums = s.precision.fp32_sums}, {x.view, weight.view, bias, {}},
                                  x.dtype(), x.shape().with(-1, weight.shape()[0]), s.module),
                  x.scale);
}

Value project(const Scope& s, const Value& x, const Shape& stored, bool bias, const std::string& prefix = "") {
  const DType dtype = weight_type(s, x, stored[0]);
  const Value weight =
      s.weight(prefix + "weight", stored, dtype).reshape({stored[0], x.channels() + tail_bytes(dtype)});
  return multiply(s, x, weight, bias ? vector_weight(s, prefix + "bias", stored[0], x.scale) : View());
}

Value normalise(const Scope& s, const Value& x, const View& scale, const View& shift, float epsilon, bool rms) {
  if (!x.view.dense()) throw Error("layer_norm of {}: the input must be dense", describe(x));
  return s.builder->emit(OpKind::LayerNorm, {.rms = rms, .epsilon = epsilon * x.scale * x.scale},
                         {x.view, scale, shift, {}}, x.dtype(), x.shape(), s.module);
}

Value normalise(const Scope& s, const Value& x, const Modulation& by, float epsilon, bool rms) {
  const auto vector = [&](const Value& each) { return each.view.reshape({x.channels()}); };
  return normalise(s, x, vector(by.scale), by.shift ? vector(*by.shift) : View(), epsilon, rms);
}

Value group_stats(const Value& x, int64_t groups, int module = -1) {
  if (!x.view.dense() || x.channels() % groups != 0) {
    throw Error("group_stats of {}: the input must be dense, and {} groups must divide it", describe(x), groups);
  }
  return x.builder->emit(OpKind::GroupStats, {}, {x.view}, DType::F32, {x.batch(), 1, groups, kStatsFields}, module);
}

Value convolve(const Scope& s, const Value& x, int64_t channels, int stride, Padding padding, float factor = 1) {
  const Value weight = s.weight("weight", {channels, x.channels(), 3, 3}, weight_type(s, x, channels), factor);
  require(x.dtype() == s.precision.compute && x.shape().rank() == 4 && x.view.dense(), OpKind::Conv, x, weight,
          "the input must be a dense image in the layer's precision");
  const Shape shape{x.batch(), ceil_div(x.shape()[1], stride), ceil_div(x.shape()[2], stride), channels};
  const View bias = vector_weight(s, "bias", channels, x.scale * factor);
  const Attributes attributes{.fp32_sums = s.precision.fp32_sums, .side = 3, .stride = stride, .padding = padding};
  return at_scale(
      s.builder->emit(OpKind::Conv, attributes, {x.view, weight.view, bias, {}}, x.dtype(), shape, s.module), x.scale);
}

}  // namespace

Value cast(const Value& x, DType dtype) { return x.dtype() == dtype ? x : unary(OpKind::Copy, x, dtype); }
Value scaled(const Scope& s, const Value& x) {
  const Precision& precision = s.precision;
  if (x.scale == precision.scale) return cast(x, precision.compute);
  const Attributes attributes{.factor = precision.scale / x.scale};
  return at_scale(x.builder->emit(OpKind::Copy, attributes, {x.view}, precision.compute, x.shape()), precision.scale);
}

Value times(const Value& x, float factor) {
  return at_scale(x.builder->emit(OpKind::Copy, {.factor = factor}, {x.view}, x.dtype(), x.shape()), x.scale);
}

Value dense(const Value& x) { return x.view.dense() ? x : unary(OpKind::Copy, x, x.dtype()); }
Value silu(const Value& x) { return unary(OpKind::Silu, x, x.dtype()); }
Value gelu(const Value& x) { return unary(OpKind::Gelu, x, x.dtype()); }
Value tanh_gelu(const Value& x) { return unary(OpKind::TanhGelu, x, x.dtype()); }
Value tanh(const Value& x) { return unary(OpKind::Tanh, x, x.dtype()); }
Value quick_gelu(const Value& x) { return unary(OpKind::QuickGelu, x, x.dtype()); }

Value exp(const Value& x) { return unary(OpKind::Exp, x, x.dtype()); }
Value sqrt(const Value& x) { return unary(OpKind::Sqrt, x, x.dtype()); }

Value operator+(const Value& a, const Value& b) { return binary(OpKind::Add, a, b); }
Value operator-(const Value& a, const Value& b) { return binary(OpKind::Subtract, a, b); }
Value operator*(const Value& a, const Value& b) { return binary(OpKind::Multiply, a, b); }
Value operator/(const Value& a, const Value& b) { return binary(OpKind::Divide, a, b); }
Value prelu(const Value& x, const Value& slopes) { return binary(OpKind::Prelu, x, slopes); }

Value concat(const Value& a, const Value& b, int axis) {
  require(a.dtype() == b.dtype() && a.shape().with(axis, 1) == b.shape().with(axis, 1) && (axis == 0 || axis == -1),
          OpKind::Concat, a, b, "they may differ only on the axis joined, the first or the last");
  require(a.scale == b.scale, OpKind::Concat, a, b, "their scales must match");
  return at_scale(a.builder->emit(OpKind::Concat, {.axis = axis}, {a.view, b.view}, a.dtype(),
                                  a.shape().with(axis, a.shape()[axis] + b.shape()[axis])),
                  a.scale);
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

Value attention(const Value& query, const Value& key, const Value& value, int64_t heads, bool causal,
                const std::optional<ScoreBias>& bias) {
  require(query.shape().rank() == 3 && query.batch() == key.batch() && key.shape() == value.shape() &&
              query.channels() % heads == 0 && query.channels() % key.channels() == 0 &&
              heads % (query.channels() / key.channels()) == 0,
          OpKind::Attention, query, key, "the heads must divide the channels, and the keys' heads the queries'");
  std::vector inputs = {query.view, key.view, value.view};
  if (bias) {
    const int64_t rows = key.shape()[1] + (bias->relative ? query.shape()[1] - 1 : 0);
    require(bias->values.dtype() == query.dtype(), OpKind::Attention, query, bias->values, "the dtypes must match");
    inputs.push_back(bias->values.view.broadcast({rows, heads}));
  }
  const Attributes attributes{.heads = static_cast<int>(heads), .causal = causal, .relative = bias && bias->relative};
  return at_scale(query.builder->emit(OpKind::Attention, attributes, std::move(inputs), query.dtype(), query.shape()),
                  value.scale);
}

Value rotary(const Scope& s, const Value& x, const Value& table, float epsilon, bool halves) {
  const int64_t width = table.channels() / 2;
  require(x.view.dense() && table.view.dense() && table.dtype() == DType::F32 && x.channels() % width == 0 &&
              x.shape().with(-1, 2 * width) == table.shape() && x.scale == 1,
          OpKind::Rotary, x, table, "it takes dense heads, and fp32 cosines and sines for each token");
  const Attributes attributes{.heads = static_cast<int>(x.channels() / width), .halves = halves, .epsilon = epsilon};
  return s.builder->emit(OpKind::Rotary, attributes, {x.view, table.view, vector_weight(s, "weight", width)}, x.dtype(),
                         x.shape(), s.module);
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

Value partial_linear(const Scope& s, const Value& x, const Shape& stored, int64_t first_output, int64_t channels,
                     int64_t first_input, bool bias) {
  const WeightSource source{.names = {s.path() + ".weight"},
                            .stored = stored,
                            .parts = {{first_output, channels, first_input, x.channels()}}};
  const View offsets =
      bias && first_input == 0
          ? vector_weight(s, "bias", stored[0], x.scale).slice(0, first_output, first_output + channels)
          : View();
  return multiply(s, x, s.builder->weight(source, weight_type(s, x, channels)), offsets);
}

Value gated_linear(const Projection& value, const Projection& gate, const Value& x, int64_t channels, OpKind activation,
                   int64_t stored_channels) {
  WeightSource source{.stored = {std::max(channels, stored_channels), x.channels()}};
  for (const Projection* each : {&value, &gate}) {
    source.names.push_back(each->scope.path() + ".weight");
    if (stored_channels > channels) source.parts.push_back({each->first, channels, 0, x.channels()});
  }
  const Scope& s = value.scope;
  const Value both = multiply(s, x, s.builder->weight(std::move(source), weight_type(s, x, channels)), {});
  return both.slice(-1, 0, channels) * unary(activation, both.slice(-1, channels, 2 * channels), x.dtype());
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

Value conv_times(const Scope& s, const Value& x, int64_t channels, float factor) {
  return convolve(s, x, channels, 1, {1, 1, 1, 1}, factor);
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
  const View scale = vector_weight(s, "weight", x.channels());
  return normalise(s, x, scale, vector_weight(s, "bias", x.channels()), epsilon, /*rms=*/false);
}

Value rms_norm(const Scope& s, const Value& x, float epsilon) {
  return normalise(s, x, vector_weight(s, "weight", x.channels()), {}, epsilon, /*rms=*/true);
}

Value layer_norm(const Scope& s, const Value& x, const Modulation& by, float epsilon) {
  return normalise(s, x, by, epsilon, /*rms=*/false);
}

Value rms_norm(const Scope& s, const Value& x, const Modulation& by, float epsilon) {
  return normalise(s, x, by, epsilon, /*rms=*/true);
}

Value group_norm(const Scope& s, const Value& x, int64_t groups, float epsilon) {
  const Value stats = group_stats(x, groups, s.module);
  return s.builder->emit(
      OpKind::GroupNorm, {.epsilon = epsilon * x.scale * x.scale},
      {x.view, stats.view, vector_weight(s, "weight", x.channels()), vector_weight(s, "bias", x.channels())},
      s.precision.compute, x.shape(), s.module);
}

}  // namespace tandem
