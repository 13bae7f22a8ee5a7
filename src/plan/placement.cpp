#include "plan/placement.h"

#include <algorithm>
#include <numeric>

namespace tandem {

Mesh Placement::mesh(size_t devices) const {
  const int cfg = splits_branches ? 2 : 1;
  return {cfg, bands(), static_cast<int>(devices) / (cfg * bands())};
}

Site Placement::site_of(const Op& op) const {
  Site site = modules.empty() ? Site() : modules[op.module];
  if (splits_branches) site.device += op.branch * sites_per_branch;
  return site;
}

Partitioner::Partitioner(const Graph& graph, const Rates& rates, std::span<const std::string> no_split)
    : stages_(graph.stages), unit_of_(graph.units(no_split)) {
  std::vector<int> index_of(unit_of_.size(), -1);
  // Loops first, so that a block with hoisted ops has its place in the loop's order.
  for (const bool loops : {true, false}) {
    for (const Op& op : graph.ops) {
      if (graph.stages[op.stage].loops != loops || op.branch != 0) continue;
      int& index = index_of[unit_of_[op.module]];
      if (index < 0) {
        index = static_cast<int>(units_.size());
        units_.push_back({.module = unit_of_[op.module], .stage = op.stage});
      }
      Unit& unit = units_[index];
      if (unit.stage == op.stage) unit.seconds += rates.seconds(op);
      for (const View& input : op.inputs) {
        if (graph.is_weight(input)) unit.weight_bytes += static_cast<double>(input.range().size());
      }
    }
  }
  std::ranges::stable_sort(units_, {}, &Unit::stage);
}

Placement Partitioner::interleave(std::span<const double> shares, int rounds) {
  for (int stage = 0; stage < std::ssize(stages_); ++stage) {
    const std::span<Unit> units(std::ranges::equal_range(units_, stage, {}, &Unit::stage));
    if (stages_[stage].loops) {
      partition(units, &Unit::seconds, shares, rounds);
    } else if (stages_[stage].single_site) {
      const auto device = std::ranges::max_element(shares) - shares.begin();
      for (Unit& unit : units) unit.device = static_cast<int>(device);
    } else {
      // The text encoders are nearly all weights, so every device holds or loads a part.
      partition(units, &Unit::weight_bytes, shares, 1);
    }
  }
  return placement();
}

Placement Partitioner::fill_in_order(std::span<const int64_t> capacity) {
  int device = 0;
  double used = 0;
  for (Unit& unit : units_) {
    while (used + unit.weight_bytes > static_cast<double>(capacity[device]) && device + 1 < std::ssize(capacity)) {
      ++device;
      used = 0;
    }
    unit.device = device;
    used += unit.weight_bytes;
  }
  return placement();
}

// Cuts the units into `rounds` runs for each device, in proportion to its share of their `size`, and gives the runs to
// the devices round-robin. A unit belongs to the run that holds its middle.
void Partitioner::partition(std::span<Unit> units, double Unit::* size, std::span<const double> shares, int rounds) {
  double total = 0;
  for (const Unit& unit : units) total += unit.*size;
  const double scale = total / rounds / std::accumulate(shares.begin(), shares.end(), 0.0);
  size_t run = 0;
  double run_end = shares[0] * scale;
  double position = 0;
  for (Unit& unit : units) {
    while (position + unit.*size / 2 > run_end && run + 1 < rounds * shares.size()) {
      run_end += shares[++run % shares.size()] * scale;
    }
    unit.device = static_cast<int>(run % shares.size());
    position += unit.*size;
  }
}

Placement Partitioner::placement() const {
  std::vector<int> device_of(unit_of_.size());
  for (const Unit& unit : units_) device_of[unit.module] = unit.device;
  Placement result{.modules = std::vector<Site>(unit_of_.size())};
  for (size_t module = 0; module < unit_of_.size(); ++module)
    result.modules[module].device = device_of[unit_of_[module]];
  return result;
}

Placement interleave(const Graph& graph, const Rates& rates, const Interleaving& how) {
  return Partitioner(graph, rates, how.no_split).interleave(how.shares, how.rounds);
}

Placement fill_in_order(const Graph& graph, std::span<const int64_t> capacity, std::span<const std::string> no_split) {
  return Partitioner(graph, {}, no_split).fill_in_order(capacity);
}

}  // namespace tandem
