#include "plan/lower/residency.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <tuple>

namespace tandem {
namespace {

/// One weight group in use, one arriving, and room for the gap where the ring wraps.
constexpr int kRingWeightGroupsOutsideLoops = 3;

/// By stage, the largest weight group among those that `counts`.
template <class Predicate>
std::vector<int64_t> largest_weight_groups(size_t stages, std::span<const WeightUse> weight_uses, Predicate counts) {
  std::vector<int64_t> largest(stages);
  for (const WeightUse& demand : weight_uses) {
    for (const int stage : demand.stages) largest[stage] = std::max(largest[stage], counts(demand) ? demand.bytes : 0);
  }
  return largest;
}

/// The order in which weight groups deserve to stay. It depends on neither the image's size nor the limit, so a new
/// plan finds most weights where the last one left them.
///
/// The first loop's weights come first, and among them those with the least compute to hide a fetch behind. The golden
/// ratio shuffles equals so that every prefix is spread evenly through the step, which keeps the link evenly busy. A
/// refiner's come next, as it takes fewer steps.
std::vector<WeightUse*> by_priority(std::span<const Stage> stages, std::span<WeightUse> weight_uses) {
  const auto first_loop = std::ranges::find(stages, true, &Stage::loops) - stages.begin();
  // Negative for a loop's weights.
  const auto distance = [&](const WeightUse& demand) -> int64_t {
    const auto loop = std::ranges::find_if(demand.stages, [&](int stage) { return stages[stage].loops; });
    if (loop != demand.stages.end()) return *loop - std::ssize(stages);
    return demand.stages.back() + 1 == std::ssize(stages) ? 1 : std::abs(demand.stages.front() - first_loop);
  };
  double most_rows = 1;
  for (const WeightUse& demand : weight_uses)
    most_rows = std::max<double>(most_rows, distance(demand) < 0 ? demand.rows : 0);

  std::vector<std::tuple<int64_t, double, WeightUse*>> keyed;
  int position = 0;
  for (WeightUse& demand : weight_uses) {
    if (demand.must_stream) continue;
    // Each level of the UNet has a quarter of the pixels of the one above, give or take an odd side.
    const double levels_down = std::min(2.0, std::round(std::log2(most_rows / static_cast<double>(demand.rows)) / 2));
    const bool in_loop = distance(demand) < 0;
    const double rank =
        in_loop ? std::fmod(++position * std::numbers::phi, 1) / std::exp2(2 * levels_down) : demand.stages.front();
    keyed.emplace_back(distance(demand), rank, &demand);
  }
  std::ranges::sort(keyed);
  std::vector<WeightUse*> order;
  order.reserve(keyed.size());
  for (const auto& key : keyed) order.push_back(std::get<WeightUse*>(key));
  return order;
}

/// Gives an address to each weight group, in order, that fits below the rings.
void assign_offsets(std::span<WeightUse* const> order, std::span<const Stage> stages, const Residency& residency) {
  const int64_t untouched = std::ranges::min(residency.rings, {}, &ByteRange::begin).begin;
  int64_t next = 0;
  for (WeightUse* demand : order) {
    // Outside a loop, a weight that would have to be fetched for each image anyway may as well use the ring.
    const bool in_loop = std::ranges::any_of(demand->stages, [&](int stage) { return stages[stage].loops; });
    int64_t limit = in_loop ? residency.arena_bytes : untouched;
    for (const int stage : demand->stages) limit = std::min(limit, residency.rings[stage].begin);
    const bool fits = next + demand->bytes <= limit;
    demand->address = fits ? std::optional(next) : std::nullopt;
    next += fits ? demand->bytes : 0;
    demand->permanent = fits && next <= untouched;
  }
}

}  // namespace

std::vector<int64_t> least_arena(const ArenaBudget& space, std::span<const WeightUse> weight_uses) {
  std::vector<int64_t> least =
      largest_weight_groups(space.activation_bytes.size(), weight_uses, [](const WeightUse&) { return true; });
  for (size_t stage = 0; stage < least.size(); ++stage) {
    least[stage] = round_up(least[stage] + space.activation_bytes[stage] + space.fixed_bytes, space.page_bytes);
  }
  return least;
}

Residency plan_residency(const ArenaBudget& space, std::span<const Stage> stages, std::span<WeightUse> weight_uses,
                         int ring_weight_groups) {
  const std::vector<WeightUse*> order = by_priority(stages, weight_uses);
  const auto ring_size = [&](size_t stage, int64_t largest) {
    return largest * (stages[stage].loops ? ring_weight_groups : kRingWeightGroupsOutsideLoops);
  };
  int64_t all_bytes = 0;
  std::vector<int64_t> reach(stages.size());  // By stage: where the last of its weights would end.
  for (const WeightUse* demand : order) {
    all_bytes += demand->bytes;
    for (const int stage : demand->stages) reach[stage] = all_bytes;
  }

  const auto largest = largest_weight_groups(stages.size(), weight_uses, [](const WeightUse&) { return true; });
  const auto largest_forced =
      largest_weight_groups(stages.size(), weight_uses, [](const WeightUse& d) { return d.must_stream; });
  int64_t ample = 0;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    ample = std::max(
        ample, all_bytes + ring_size(stage, largest_forced[stage]) + space.activation_bytes[stage] + space.fixed_bytes);
  }
  Residency residency{.arena_bytes = std::min(round_up(ample, space.page_bytes), space.capacity)};

  const auto ring = [&](size_t stage, const std::vector<int64_t>& weight_groups) {
    const int64_t end = residency.arena_bytes - space.fixed_bytes - space.activation_bytes[stage];
    return ByteRange{std::max<int64_t>(0, end - ring_size(stage, weight_groups[stage])), end};
  };
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const ByteRange least = ring(stage, largest_forced);
    const bool holds_all = ample <= residency.arena_bytes || (stages[stage].loops && reach[stage] <= least.begin);
    residency.rings.push_back(holds_all ? least : ring(stage, largest));
  }

  // A loop that could hold all its weights still needs a ring if it shares them with a larger one that cannot.
  for (std::vector<ByteRange> before; before != residency.rings;) {
    before = residency.rings;
    assign_offsets(order, stages, residency);
    for (const WeightUse* demand : order) {
      if (demand->address) continue;
      for (const int stage : demand->stages) residency.rings[stage] = ring(stage, largest);
    }
  }
  return residency;
}

}  // namespace tandem
