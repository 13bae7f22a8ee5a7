// What the diffusion transformers and their text encoders have in common: patches, rotary positions and tables by step.
#pragma once

#include <array>
#include <vector>

#include "graph/ops.h"

namespace tandem {

/// A token is a square of latents with this side.
constexpr int64_t kPatchSide = 2;

/// The order of a token's values.
enum class PatchOrder { ChannelsFirst, ChannelsLast };

/// fp32 [1, height, width, channels] as [1, tokens, 4 * channels], in the scope's type.
Value to_tokens(const Scope& s, const Value& latents, PatchOrder order);
/// The reverse, to fp32 latents of this shape.
Value to_latents(const Value& tokens, const Shape& latents, PatchOrder order);

/// The positions of some tokens, row by row: from `first`, they count up along two of the axes.
struct PositionGrid {
  std::array<int64_t, 4> first{};
  int64_t rows = 1, columns = 1;
  /// Negative where they stay as they are.
  int row_axis = -1, column_axis = -1;
};

/// Of the tokens of [1, height, width, channels] latents, whose rows and columns are axes 1 and 2.
PositionGrid image_positions(const Shape& latents, int64_t first_axis);

struct RopeConfig {
  /// The channels of a head that turn with each axis.
  std::vector<int64_t> axes;
  double theta = 10000;
  /// See `rotary`.
  bool halves = false;

  int64_t head_width() const;
};

/// What `rotary` takes, for the grids' tokens one after another.
Value rotary_table(Builder& builder, const RopeConfig& config, std::vector<PositionGrid> grids);

/// What depends only on the timestep and the prompt is computed for all of a loop's model calls at once, as tables with
/// a row for each. That hoists it out of the loop, with its weights.
struct Timesteps {
  /// fp32 [calls]
  Value all;
  /// int32 [1, 1]: which of them this is.
  Value call;

  /// [1, 1, channels] of [calls, channels].
  Value current(const Value& table) const { return gather(table, call, table.dtype()); }
};

/// The sinusoidal features that all these models make of a time.
Value time_features(const Scope& s, const Value& times);

}  // namespace tandem
