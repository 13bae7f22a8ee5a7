// The few operations that every model is made of, and what each costs. A back end has a kernel for each kind.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/view.h"

namespace tandem {

/// Each comment lists the op's inputs. "Fused" marks what only the fuse pass makes, from the simple ops named.
enum class OpKind : uint8_t {
  Copy,       ///< x, times `factor`. Converts to the output's dtype. Its output may be a part of a tensor.
  Quantise,   ///< x -> 8-bit rows. Fused: the rounding of the input that a Linear in eight bits implies.
  Silu,       ///< x
  Gelu,       ///< x. The exact form, with erf.
  TanhGelu,   ///< x. Its approximation with tanh.
  QuickGelu,  ///< x
  Tanh,       ///< x
  Exp,        ///< x
  Sqrt,       ///< x
  Add,        ///< a, b, both broadcast to the output's shape; and so for the next five.
  Subtract,   ///< a, b
  Multiply,   ///< a, b
  Divide,     ///< a, b
  Prelu,      ///< a, b: a, or where that is negative a * b.
  Gated,      ///< a, b. Fused: a * `activation`(b).
  Concat,     ///< a, b, along `axis`.
  Upsample,   ///< x. Repeats each pixel twice both ways, cropped to the output's size. Fused: `phases`.
  Gather,     ///< table [rows, channels], int32 row numbers.
  Sinusoid,   ///< fp32 positions [n] -> [n, channels].
  Rotary,     ///< x, fp32 table, scale: an RMSNorm of each head, and then its rotation. See `rotary` in ops.h.
  /// x, weight [out, in], optional bias. Fused: an `activation`, or else `factor` and a gate [out] that multiplies each
  /// row; and then an addend. Where it is `gated`, it has the activation and `factor` alone.
  Linear,
  Conv,  ///< x, weight [out, height, width, in], bias. Fused: an optional addend, from Add.
  /// query, key, value, each [batch, tokens, heads * width], though neighbouring heads may share their keys and values.
  /// Then an optional bias of the scores, [keys, heads]. If it is `relative`, its row is the key less the query, plus
  /// the last query.
  Attention,
  /// x, scale, optional bias. Fused: `factor`, and then an addend or an 8-bit output, from Quantise.
  LayerNorm,
  GroupStats,  ///< x -> fp32 [batch, 1, groups, kStatsFields].
  GroupNorm,   ///< x, stats [batch, parts, groups, kStatsFields], scale, bias. Fused: `silu`, then `factor`.
};

/// The statistics of one group over one part of an image are its mean, variance and number of elements.
constexpr int kStatsFields = 3;

/// The positions of the inputs of Linear, Conv and LayerNorm. A quantised weight has one row for each output channel.
constexpr int kInput = 0, kWeight = 1, kBias = 2, kAddend = 3, kGate = 4;
constexpr int kScoreBias = 3;

struct Padding {
  int top = 0, bottom = 0, left = 0, right = 0;
  auto operator<=>(const Padding&) const = default;
};

struct Attributes {
  int axis = 0;         ///< Concat. A Copy has 1 where it writes a part of a sequence.
  bool phases = false;  ///< Upsample: pixel (y + a, x + b) of the input has phase 2a + b of (y, x). See phases.h.
  bool gated = false;   ///< Linear: the first half of its channels times the `activation` of the second.
  /// Linear, Gated: Gelu, TanhGelu or Silu. Only a gate may be the first.
  std::optional<OpKind> activation;
  bool fp32_sums = false;      ///< Linear, Conv: see Precision.
  int side = 1;                ///< Conv: of its filter.
  int stride = 1;              ///< Conv
  Padding padding;             ///< Conv
  int heads = 1;               ///< Attention
  bool causal = false;         ///< Attention
  bool relative = false;       ///< Attention
  bool halves = false;         ///< Rotary
  bool rms = false;            ///< LayerNorm: it leaves the mean in, as an RMSNorm does.
  float epsilon = 0;           ///< LayerNorm, GroupNorm, Rotary
  bool silu = false;           ///< GroupNorm
  float factor = 1;            ///< Copy, Linear, LayerNorm, GroupNorm
  bool cosines_first = false;  ///< Sinusoid
  float frequency_shift = 0;   ///< Sinusoid

  bool has_activation_or_factor() const { return activation || factor != 1; }

  auto operator<=>(const Attributes&) const = default;
};

struct Op {
  OpKind kind = OpKind::Copy;
  Attributes attributes;
  std::vector<View> inputs;
  View output;  ///< Always dense.

  int module = -1;  ///< Index into Graph::modules.
  int stage = 0;    ///< Index into Graph::stages.
  int branch = 0;   ///< Branches of a stage may run side by side. An op reads only from its own branch and lower ones.
  int site = 0;     ///< Set by the planner, and opaque here: passes never join ops of different sites.

  bool has_input(size_t index) const { return index < inputs.size() && inputs[index]; }
};

std::string_view name_of(OpKind kind);

/// The numbers in a weight, for each index of its first axis.
int64_t row_values(const View& weight);

/// Multiplications and additions, for the three kinds that are bound by them. Zero for the rest.
double flops(const Op& op);
/// The bytes that an op reads and writes, each counted once.
int64_t bytes_moved(const Op& op);

}  // namespace tandem
