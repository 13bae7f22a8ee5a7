#include "graph/rows.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>

namespace tandem {
namespace {

/// An elementwise op costs less than the exchange that sharing it would need, unless its reader is shared anyway.
bool is_worth_sharing_alone(OpKind kind) {
  return kind == OpKind::Conv || kind == OpKind::Linear || kind == OpKind::Attention;
}

/// The part of a transformer block's time that projecting keys and values takes.
constexpr double kProjectionShare = 0.15;
/// With more tiles than this for each band, part of one more is nothing.
constexpr int64_t kManyTiles = 16;

/// They sum to 1. Projecting every token takes longer on a slower device, which leaves it less time for its own rows.
std::vector<double> shares_for(std::span<const double> speeds, bool projects_every_token) {
  const double all_speeds = std::accumulate(speeds.begin(), speeds.end(), 0.0);
  const double fixed = projects_every_token ? kProjectionShare : 0;
  const double all_work = 1 + fixed * static_cast<double>(speeds.size() - 1);
  std::vector<double> shares;
  for (const double speed : speeds) shares.push_back(std::max(0.0, all_work * speed / all_speeds - fixed));
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= sum;
  return shares;
}

/// The most units that each band may have, if the band with the most tiles for its share is to have as few as can be.
/// With `fewest_tiles`, no band begins a tile that the others have room for.
std::vector<int64_t> limits_by_tiles(std::span<const double> shares, int64_t units, int64_t tokens_in_unit,
                                     bool fewest_tiles) {
  constexpr double kRounding = 1e-9;
  std::vector<int64_t> tiles(shares.size());
  std::vector<int64_t> limits(shares.size());
  const auto has_room = [&] { return std::accumulate(limits.begin(), limits.end(), int64_t{0}) >= units; };
  while (!has_room()) {
    double soonest = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < shares.size(); ++i) {
      if (shares[i] > 0) soonest = std::min(soonest, static_cast<double>(tiles[i] + 1) / shares[i]);
    }
    for (size_t i = 0; i < shares.size() && !(fewest_tiles && has_room()); ++i) {
      tiles[i] = static_cast<int64_t>(soonest * shares[i] + kRounding);
      limits[i] = tiles[i] * kMatmulTileRows / tokens_in_unit;
    }
  }
  return limits;
}

}  // namespace

RowNeed row_need(const Op& op, int input) {
  const auto local_if = [](bool condition) { return condition ? RowNeed::Local : RowNeed::Whole; };
  switch (op.kind) {
    case OpKind::Copy:
    case OpKind::Quantise:
    case OpKind::Silu:
    case OpKind::Gelu:
    case OpKind::TanhGelu:
    case OpKind::QuickGelu:
    case OpKind::Tanh:
    case OpKind::Exp:
    case OpKind::Sqrt:
    case OpKind::Add:
    case OpKind::Subtract:
    case OpKind::Multiply:
    case OpKind::Divide:
    case OpKind::Prelu:
    case OpKind::Gated: return RowNeed::Local;
    case OpKind::Concat: return local_if(op.attributes.axis == -1);
    case OpKind::Rotary: return local_if(input < 2);
    case OpKind::LayerNorm:
    case OpKind::Linear: return local_if(input == kInput || input == kAddend);
    case OpKind::Conv: return input == kInput ? RowNeed::Halo : local_if(input == kAddend);
    case OpKind::Upsample: return RowNeed::Halo;
    case OpKind::Attention: return local_if(input == 0 && !op.attributes.causal && !op.attributes.relative);
    case OpKind::GroupStats:
    case OpKind::GroupNorm: return local_if(input == 0);
    case OpKind::Gather:
    case OpKind::Sinusoid: break;
  }
  return RowNeed::Whole;
}

RowRange crop_to_rows(Op& op, RowRange range) {
  if (op.kind == OpKind::Upsample) {
    return {range.begin / 2, op.attributes.phases ? range.end / 2 + 1 : ceil_div(range.end, 2)};
  }
  Padding& padding = op.attributes.padding;
  const int64_t height = op.inputs[kInput].shape[kRowAxis];
  const int64_t begin = range.begin * op.attributes.stride - padding.top;
  const int64_t end = (range.end - 1) * op.attributes.stride - padding.top + op.attributes.side;
  padding.top = static_cast<int>(std::max<int64_t>(0, -begin));
  padding.bottom = static_cast<int>(std::max<int64_t>(0, end - height));
  return {std::max<int64_t>(0, begin), std::min(end, height)};
}

std::vector<TokenSpan> token_spans(const Graph& graph) {
  std::vector<TokenSpan> of_tensors;
  for (const Tensor& tensor : graph.tensors) of_tensors.push_back(tensor.span);
  const auto first_token = [&](const View& view) { return view.offset / graph.tensors[view.tensor].shape[-1]; };
  std::vector<TokenSpan> spans(graph.ops.size());
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    const Op& op = graph.ops[index];
    const TokenSpan& input = of_tensors[op.inputs[0].tensor];
    if (input.total == 0 || op.inputs[0].shape.rank() != 3 || row_need(op, 0) != RowNeed::Local) continue;
    spans[index] = {input.first + first_token(op.inputs[0]), input.total};
    of_tensors[op.output.tensor] = {spans[index].first - first_token(op.output), input.total};
  }
  return spans;
}

std::vector<int64_t> split_heights(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<TokenSpan> spans = token_spans(graph);
  std::vector<int64_t> heights(graph.ops.size());
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    const Op& op = graph.ops[index];
    const Shape& shape = op.output.shape;
    const bool is_one_image = shape.rank() >= 3 && shape[0] == 1 && uses[op.output].writes == 1;
    if (spans[index].total > 0) heights[index] = shape[kRowAxis];
    if (!is_one_image || op.kind == OpKind::GroupStats || row_need(op, 0) == RowNeed::Whole) continue;
    if (row_need(op, 0) == RowNeed::Halo) heights[index] = shape[kRowAxis];
    for (int i = 0; i < std::ssize(op.inputs) && heights[index] == 0; ++i) {
      if (!op.inputs[i] || row_need(op, i) == RowNeed::Whole || uses[op.inputs[i]].writes != 1) continue;
      const int writer = uses[op.inputs[i]].writer;
      const int64_t height = spans[writer].total == 0 ? heights[writer] : 0;
      if (height > 0 && shape[kRowAxis] % height == 0) heights[index] = height;
    }
  }

  std::vector<bool> has_split_reader(graph.tensors.size());
  for (size_t index = graph.ops.size(); index-- > 0;) {
    const Op& op = graph.ops[index];
    if (!is_worth_sharing_alone(op.kind) && !has_split_reader[op.output.tensor]) heights[index] = 0;
    for (const View& input : op.inputs) {
      if (input && heights[index] > 0) has_split_reader[input.tensor] = true;
    }
  }
  return heights;
}

std::vector<RowRange> Level::bands(std::span<const double> speeds, Gathering gathering) const {
  const std::vector<double> shares = shares_for(speeds, attends && gathering == Gathering::Inputs);
  const int64_t rows_in_unit = is_upsampled ? 2 : 1;
  const int64_t units = ceil_div(height, rows_in_unit);
  const int64_t tiles = height * width / kMatmulTileRows;
  // A transformer's keys and values fill the links that bands share. Those with a tile fewer send theirs earlier.
  const bool is_sequence = width == 1;
  const bool has_short_band = is_sequence && 2 * std::ranges::min(shares) * static_cast<double>(tiles) < kManyTiles;
  const bool has_few_tiles = tiles / std::ssize(speeds) < kManyTiles || has_short_band;
  const std::vector<int64_t> limits = tiles >= std::ssize(speeds) && has_few_tiles
                                          ? limits_by_tiles(shares, units, rows_in_unit * width, is_sequence)
                                          : std::vector<int64_t>(shares.size(), units);

  // Each band gets the whole units of its share, and the rest go one by one to whichever is furthest below its share.
  std::vector<int64_t> counts;
  for (size_t i = 0; i < shares.size(); ++i) {
    counts.push_back(std::min(limits[i], static_cast<int64_t>(shares[i] * static_cast<double>(units))));
  }
  const auto shortfall = [&](size_t i) {
    return counts[i] < limits[i] ? shares[i] * static_cast<double>(units) - static_cast<double>(counts[i])
                                 : std::numeric_limits<double>::lowest();
  };
  for (int64_t left = units - std::accumulate(counts.begin(), counts.end(), int64_t{0}); left > 0; --left) {
    ++counts[std::ranges::max(std::views::iota(size_t{0}, counts.size()), {}, shortfall)];
  }

  std::vector<RowRange> result;
  for (const int64_t count : counts) {
    const int64_t begin = result.empty() ? 0 : result.back().end;
    result.push_back({begin, std::min(height, begin + count * rows_in_unit)});
  }
  return result;
}

std::map<std::pair<int, int64_t>, Level> levels_of(const Graph& graph, std::span<const int64_t> heights) {
  std::map<std::pair<int, int64_t>, Level> levels;
  const std::vector<TokenSpan> spans = token_spans(graph);
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    const Op& op = graph.ops[index];
    if (heights[index] == 0) continue;
    if (const int64_t tokens = spans[index].total; tokens > 0) {
      levels.try_emplace({op.stage, tokens}, Level{tokens});
      continue;
    }
    const int64_t width = op.output.shape.elements() / op.output.shape[-1] / heights[index];
    Level& level = levels.try_emplace({op.stage, heights[index]}, Level{heights[index], width}).first->second;
    if (op.kind == OpKind::Upsample) level.is_upsampled = true;
    if (op.kind == OpKind::Attention && graph.stages[op.stage].loops) level.attends = true;
  }
  return levels;
}

}  // namespace tandem
