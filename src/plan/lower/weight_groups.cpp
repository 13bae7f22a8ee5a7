#include "plan/lower/weight_groups.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "graph/subpixel.h"

namespace tandem {

namespace {

/// A larger block moves a matrix at a time. That keeps the ring small, and a band loads only what its own tokens use.
constexpr int64_t kMaxGroupBytes = 128 * kMiB;
constexpr int64_t kMinGroupBytes = kMiB;

/// By stage and unit.
std::map<std::pair<int, int>, int64_t> bytes_of_units(const Graph& graph, std::span<const int> unit_of) {
  std::map<std::pair<int, int>, int64_t> bytes;
  std::vector<bool> counted(graph.tensors.size());
  for (const Op& op : graph.ops) {
    int64_t& sum = bytes[{op.stage, unit_of[op.module]}];
    for (const View& input : op.inputs) {
      if (!graph.is_weight(input) || counted[input.tensor]) continue;
      counted[input.tensor] = true;
      sum += graph.tensors[input.tensor].bytes();
    }
  }
  return bytes;
}

/// The rows that an op multiplies by its weight. A sub-pixel convolution counts as the one that it replaces, so that
/// weights rank alike at every size.
int64_t rows_of(const Op& op) {
  const Shape& shape = op.output.shape;
  const bool is_subpixel = op.attributes.side == 2;
  return is_subpixel ? kPhases * shape[0] * (shape[1] - 1) * (shape[2] - 1) : shape.elements() / shape[-1];
}

}  // namespace

GroupedWeights group_weights(const Graph& graph, const Placement& placement) {
  const std::vector<int> unit_of = graph.units();
  GroupedWeights grouped{.locations = std::vector<WeightLocation>(graph.tensors.size())};
  const std::map<std::pair<int, int>, int64_t> unit_bytes = bytes_of_units(graph, unit_of);
  std::map<std::tuple<int, int, Site>, int> group_of;
  for (const Op& op : graph.ops) {
    if (op.kind == OpKind::Linear && unit_bytes.at({op.stage, unit_of[op.module]}) > kMaxGroupBytes) {
      const auto open = group_of.find({op.stage, unit_of[op.module], placement.site_of(op)});
      if (open != group_of.end() && grouped.groups[open->second].bytes > kMinGroupBytes) group_of.erase(open);
    }
    for (const View& input : op.inputs) {
      if (!graph.is_weight(input) || grouped.locations[input.tensor].weight_group >= 0) continue;
      const Site site = placement.site_of(op);
      const auto [entry, is_new] = group_of.try_emplace({op.stage, unit_of[op.module], site}, grouped.groups.size());
      if (is_new) grouped.groups.push_back({.source = site.storage});
      WeightGroup& group = grouped.groups[entry->second];
      grouped.locations[input.tensor] = {entry->second, group.bytes};
      group.weights.push_back(input.tensor);
      group.offsets.push_back(group.bytes);
      const Tensor& weight = graph.tensors[input.tensor];
      group.bytes += round_up(std::max(weight.bytes(), weight.reserved_bytes), kAlignment);
    }
  }
  grouped.rows.resize(grouped.groups.size(), 1);
  for (const Op& op : graph.ops) {
    for (const View& input : op.inputs) {
      if (!graph.is_weight(input)) continue;
      int64_t& rows = grouped.rows[grouped.locations[input.tensor].weight_group];
      rows = std::max(rows, rows_of(op));
    }
  }
  return grouped;
}

}  // namespace tandem
