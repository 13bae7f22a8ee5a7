// The vocabulary that models are written in. Each function checks its operands, once and for every device.
#pragma once

#include "graph/builder.h"

namespace tandem {

Value cast(const Value& x, DType dtype);
/// `x` in the scope's type, and at its scale. Linear layers, convolutions, sums, upsampling, the left operand of a
/// product and attention's values keep a scale, and a norm undoes it. No other op takes one.
Value scaled(const Scope& s, const Value& x);
Value times(const Value& x, float factor);
/// A copy, where the view is strided or broadcast.
Value dense(const Value& x);
Value silu(const Value& x);
Value gelu(const Value& x);
Value tanh_gelu(const Value& x);
Value quick_gelu(const Value& x);
Value tanh(const Value& x);
Value exp(const Value& x);
Value sqrt(const Value& x);

/// The right operand is broadcast to the left one's shape.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value prelu(const Value& x, const Value& slopes);

Value concat(const Value& a, const Value& b, int axis);
/// Along the middle axis of [batch, tokens, channels].
Value concat_tokens(const Value& a, const Value& b);
/// Nearest-neighbour doubling. Each side of the result is twice the input's, or one less.
Value upsample(const Value& x, int64_t height, int64_t width);
/// The rows of `table` that the int32 `indices` name.
Value gather(const Value& table, const Value& indices, DType dtype);

/// Added to attention's scores: see `OpKind::Attention`.
struct ScoreBias {
  Value values;
  bool relative = false;
};
Value attention(const Value& query, const Value& key, const Value& value, int64_t heads, bool causal = false,
                const std::optional<ScoreBias>& bias = std::nullopt);

/// An RMSNorm of each head with the scope's weight, and then the rotary position embedding: a channel times its cosine,
/// plus its partner times its sine. `table` is fp32 [1, tokens, 2 * head width], the cosines and then the sines.
/// Partners are neighbours, or with `halves` half a head apart.
Value rotary(const Scope& s, const Value& x, const Value& table, float epsilon, bool halves = false);

/// diffusers' Timesteps: sines and cosines of fp32 `positions` [n], as [n, channels].
Value sinusoid(const Scope& s, const Value& positions, int64_t channels, bool cosines_first, float frequency_shift);
Value embedding(const Scope& s, const Value& indices, int64_t rows, int64_t channels);
Value linear(const Scope& s, const Value& x, int64_t channels, bool bias = true);
/// Some outputs of a layer whose weight is `stored`, from some of its inputs. Only the part that begins with the first
/// input has the bias.
Value partial_linear(const Scope& s, const Value& x, const Shape& stored, int64_t first_output, int64_t channels,
                     int64_t first_input = 0, bool bias = false);

/// A layer without a bias, or the outputs of one from `first` on.
struct Projection {
  Scope scope;
  int64_t first = 0;
};
/// value(x) * activation(gate(x)), each of `channels`. The layers have `stored_channels`, if that is more.
Value gated_linear(const Projection& value, const Projection& gate, const Value& x, int64_t channels, OpKind activation,
                   int64_t stored_channels = 0);

/// The same as `linear` with PyTorch's names for a MultiheadAttention's query, key and value: "in_proj_weight" and its
/// bias.
Value packed_projections(const Scope& s, const Value& x);
/// A 1x1 convolution, which with channels last is a Linear.
Value pointwise_conv(const Scope& s, const Value& x, int64_t channels);
/// A 3x3 convolution, with one pixel of zeros on every side.
Value conv(const Scope& s, const Value& x, int64_t channels, int stride = 1);
/// The same times a factor, which goes into its weights.
Value conv_times(const Scope& s, const Value& x, int64_t channels, float factor);
/// The same with a stride of 2, and zeros only below and to the right. The sides must be even.
Value halving_conv(const Scope& s, const Value& x, int64_t channels);
/// A convolution whose stride is its size, without a bias, of [batch, patches, side * side * colours].
Value patch_conv(const Scope& s, const Value& patches, int64_t side, int64_t channels);

struct Statistics {
  Value mean, variance;
};
/// Of all that each member of the batch holds, in fp32, shaped to broadcast against `x`.
Statistics statistics(const Value& x);
/// The mean of each channel of each member: [batch, channels].
Value channel_means(const Value& x);

Value layer_norm(const Scope& s, const Value& x, float epsilon);
Value rms_norm(const Scope& s, const Value& x, float epsilon);

/// A norm whose parameters are computed, as in adaLN. Each has a value for each channel.
struct Modulation {
  Value scale;
  std::optional<Value> shift;
};
Value layer_norm(const Scope& s, const Value& x, const Modulation& by, float epsilon);
Value rms_norm(const Scope& s, const Value& x, const Modulation& by, float epsilon);
/// The result is in the scope's precision, which need not be that of `x`.
Value group_norm(const Scope& s, const Value& x, int64_t groups, float epsilon);

}  // namespace tandem
