#include "plan/placement.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace tandem {
namespace {

/// The uncuttable modules of a graph, in the order of their first ops.
class Units {
 public:
  struct Unit {
    int module = 0;
    int stage = 0;  ///< The loop that it runs in, or else the first stage that uses it.
    double seconds = 0;
    double weight_bytes = 0;
    int device = 0;
  };

  Units(const Graph& graph, const Rates& rates, std::span<const std::string> no_split) {
    std::vector<std::string> types(no_split.begin(), no_split.end());
    types.insert(types.end(), block_types().begin(), block_types().end());
    unit_of_ = graph.units(types);
    index_.assign(unit_of_.size(), -1);
    // Loops first, so that a block with hoisted ops has its place in the loop's order.
    for (const bool loops : {true, false}) {
      for (const Op& op : graph.ops) {
        if (graph.stages[op.stage].loops != loops || op.branch != 0) continue;
        Unit& unit = find(op);
        if (unit.stage == op.stage) unit.seconds += rates.seconds(op);
        for (const View& input : op.inputs) unit.weight_bytes += graph.is_weight(input) ? input.range().size() : 0;
      }
    }
    std::ranges::stable_sort(units_, {}, &Unit::stage);
  }

  std::span<Unit> all() { return units_; }
  std::span<Unit> of_stage(int stage) { return {std::ranges::equal_range(units_, stage, {}, &Unit::stage)}; }

  Placement placement() const {
    std::vector<int> device(unit_of_.size());
    for (const Unit& unit : units_) device[unit.module] = unit.device;
    Placement result;
    for (const int unit : unit_of_) result.modules.push_back({.device = device[unit]});
    return result;
  }

 private:
  Unit& find(const Op& op) {
    int& index = index_[unit_of_[op.module]];
    if (index < 0) {
      index = static_cast<int>(units_.size());
      units_.push_back({.module = unit_of_[op.module], .stage = op.stage});
    }
    return units_[index];
  }

  std::vector<int> unit_of_;
  std::vector<int> index_;
  std::vector<Unit> units_;
};

/// Cuts the units into `rounds` runs for each device, in proportion to its share of their `size`, and gives the runs to
/// the devices round-robin. A unit belongs to the run that holds its middle.
void partition(std::span<Units::Unit> units, double Units::Unit::* size, std::span<const double> shares, int rounds) {
  double total = 0;
  for (const auto& unit : units) total += unit.*size;
  const double scale = total / rounds / std::accumulate(shares.begin(), shares.end(), 0.0);
  size_t run = 0;
  double run_end = shares[0] * scale;
  double position = 0;
  for (auto& unit : units) {
    while (position + unit.*size / 2 > run_end && run + 1 < rounds * shares.size()) {
      run_end += shares[++run % shares.size()] * scale;
    }
    unit.device = static_cast<int>(run % shares.size());
    position += unit.*size;
  }
}

}  // namespace

Site Placement::site_of(const Op& op) const {
  Site site = modules.empty() ? Site() : modules[op.module];
  if (splits_branches) site.device = op.branch;
  return site;
}

std::span<const std::string> block_types() {
  static const std::array<std::string, 5> types = {"ResnetBlock2D", "BasicTransformerBlock", "CLIPEncoderLayer",
                                                   "Attention", "ControlNetConditioningEmbedding"};
  return types;
}

Placement interleave(const Graph& graph, const Rates& rates, const Interleaving& how) {
  Units units(graph, rates, how.no_split);
  for (int stage = 0; stage < std::ssize(graph.stages); ++stage) {
    if (graph.stages[stage].loops) {
      partition(units.of_stage(stage), &Units::Unit::seconds, how.shares, how.rounds);
    } else if (graph.stages[stage].single_device) {
      const auto device = std::ranges::max_element(how.shares) - how.shares.begin();
      for (auto& unit : units.of_stage(stage)) unit.device = static_cast<int>(device);
    } else {
      // The text encoders are nearly all weights, so every device holds or loads a part.
      partition(units.of_stage(stage), &Units::Unit::weight_bytes, how.shares, 1);
    }
  }
  return units.placement();
}

Placement fill_in_order(const Graph& graph, std::span<const int64_t> capacity, std::span<const std::string> no_split) {
  Units units(graph, {}, no_split);
  int device = 0;
  double used = 0;
  for (auto& unit : units.all()) {
    while (used + unit.weight_bytes > static_cast<double>(capacity[device]) && device + 1 < std::ssize(capacity)) {
      ++device;
      used = 0;
    }
    unit.device = device;
    used += unit.weight_bytes;
  }
  return units.placement();
}

}  // namespace tandem
