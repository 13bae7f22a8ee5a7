#include "plan/lower/residency.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tandem {
namespace {

/// One weight group in use, one arriving, and room for the gap where the ring wraps.
constexpr int kRingWeightGroupsOutsideLoops = 3;
/// Weights that work on images halved more often than this all rank alike.
constexpr double kMaxHalvings = 2;

bool is_used_in_loop(const WeightUse& use, std::span<const Stage> stages) {
  return std::ranges::any_of(use.stages, [&](int stage) { return stages[stage].loops; });
}

/// By stage, the bytes of the largest weight group that it uses.
std::vector<int64_t> largest_weight_groups(size_t stages, std::span<const WeightUse> uses, bool only_must_stream) {
  std::vector<int64_t> largest(stages);
  for (const WeightUse& use : uses) {
    if (only_must_stream && !use.must_stream) continue;
    for (const int stage : use.stages) largest[stage] = std::max(largest[stage], use.bytes);
  }
  return largest;
}

/// The lower it is, the more a weight group deserves to stay on the device.
struct Priority {
  int64_t tier = 0;
  double rank = 0;

  auto operator<=>(const Priority&) const = default;
};

/// The loops' weights come first, loop by loop, since a refiner takes fewer steps than the model before it. Then come
/// the stages next to the first loop and the last stage, and then the others, by their distance from the first loop.
int64_t tier_of(const WeightUse& use, std::span<const Stage> stages) {
  const auto loop = std::ranges::find_if(use.stages, [&](int stage) { return stages[stage].loops; });
  if (loop != use.stages.end()) return *loop - std::ssize(stages);
  if (use.stages.back() + 1 == std::ssize(stages)) return 1;
  const auto first_loop = std::ranges::find(stages, true, &Stage::loops) - stages.begin();
  return std::abs(use.stages.front() - first_loop);
}

/// Ranks the `position`th weight group of the loops. Those that multiply the fewest rows come first, as they have the
/// least compute to hide a load behind. Multiples of the golden ratio shuffle equals so that any prefix of the order is
/// spread evenly through the step, which keeps the link evenly busy.
double rank_in_loop(const WeightUse& use, int position, int64_t max_rows) {
  // Halving an image's sides leaves about a quarter of its rows. Rounding makes the rank the same at odd sizes.
  const double row_ratio = static_cast<double>(max_rows) / static_cast<double>(use.rows);
  const double halvings = std::min(kMaxHalvings, std::round(std::log2(row_ratio) / 2));
  const double shuffled = std::fmod(position * std::numbers::phi, 1);
  return shuffled / std::exp2(2 * halvings);
}

/// The weight groups that may stay, most deserving first. The order depends on neither the image's size nor the limit,
/// so a new plan finds most weights where the last one left them.
std::vector<WeightUse*> by_priority(std::span<const Stage> stages, std::span<WeightUse> uses) {
  int64_t max_rows = 1;
  for (const WeightUse& use : uses) {
    if (is_used_in_loop(use, stages)) max_rows = std::max(max_rows, use.rows);
  }
  std::vector<std::pair<Priority, WeightUse*>> ranked;
  int position = 0;
  for (WeightUse& use : uses) {
    if (use.must_stream) continue;
    const double rank = is_used_in_loop(use, stages) ? rank_in_loop(use, ++position, max_rows) : use.stages.front();
    ranked.emplace_back(Priority{tier_of(use, stages), rank}, &use);
  }
  std::ranges::sort(ranked);
  std::vector<WeightUse*> order;
  order.reserve(ranked.size());
  for (const auto& [priority, use] : ranked) order.push_back(use);
  return order;
}

class ResidencyPlanner {
 public:
  ResidencyPlanner(const ArenaBudget& budget, std::span<const Stage> stages, std::span<WeightUse> uses,
                   int ring_weight_groups)
      : budget_(budget),
        stages_(stages),
        ring_weight_groups_(ring_weight_groups),
        order_(by_priority(stages, uses)),
        largest_(largest_weight_groups(stages.size(), uses, /*only_must_stream=*/false)),
        largest_must_stream_(largest_weight_groups(stages.size(), uses, /*only_must_stream=*/true)) {}

  Residency plan() {
    const int64_t bytes_for_all = bytes_to_hold_everything();
    residency_.arena_bytes = std::min(round_up(bytes_for_all, budget_.page_bytes), budget_.capacity);

    const std::vector<int64_t> weights_end = end_of_weights_by_stage();
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      const ByteRange minimal = ring(stage, largest_must_stream_[stage]);
      const bool holds_its_weights =
          bytes_for_all <= residency_.arena_bytes || (stages_[stage].loops && weights_end[stage] <= minimal.begin);
      residency_.rings.push_back(holds_its_weights ? minimal : ring(stage, largest_[stage]));
    }

    // A loop that could hold all its weights still needs a ring if it shares them with a larger one that cannot. That
    // ring may push out further weights, so repeat until nothing changes.
    std::vector<ByteRange> previous_rings;
    while (previous_rings != residency_.rings) {
      previous_rings = residency_.rings;
      assign_addresses();
      widen_rings_of_stages_that_stream();
    }
    return residency_;
  }

 private:
  int64_t ring_bytes(size_t stage, int64_t weight_group_bytes) const {
    return weight_group_bytes * (stages_[stage].loops ? ring_weight_groups_ : kRingWeightGroupsOutsideLoops);
  }

  /// A stage's ring for weight groups of this size. It is cut short where the arena is too small.
  ByteRange ring(size_t stage, int64_t weight_group_bytes) const {
    const int64_t end = residency_.arena_bytes - budget_.fixed_bytes - budget_.activation_bytes[stage];
    return {std::max<int64_t>(0, end - ring_bytes(stage, weight_group_bytes)), end};
  }

  /// The arena in which only what must stream does.
  int64_t bytes_to_hold_everything() const {
    int64_t weight_bytes = 0;
    for (const WeightUse* use : order_) weight_bytes += use->bytes;
    int64_t stage_bytes = 0;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      stage_bytes =
          std::max(stage_bytes, ring_bytes(stage, largest_must_stream_[stage]) + budget_.activation_bytes[stage]);
    }
    return weight_bytes + stage_bytes + budget_.fixed_bytes;
  }

  /// Where the last of each stage's weights would end, if all were held.
  std::vector<int64_t> end_of_weights_by_stage() const {
    std::vector<int64_t> ends(stages_.size());
    int64_t end = 0;
    for (const WeightUse* use : order_) {
      end += use->bytes;
      for (const int stage : use->stages) ends[stage] = end;
    }
    return ends;
  }

  /// Gives an address to each weight group, in order, that fits below the rings of the stages that use it.
  void assign_addresses() {
    const int64_t below_every_ring = std::ranges::min(residency_.rings, {}, &ByteRange::begin).begin;
    int64_t next = 0;
    for (WeightUse* use : order_) {
      // Outside a loop, a weight group that another stage would evict for each image may as well use the ring.
      int64_t limit = is_used_in_loop(*use, stages_) ? residency_.arena_bytes : below_every_ring;
      for (const int stage : use->stages) limit = std::min(limit, residency_.rings[stage].begin);
      use->address = std::nullopt;
      use->permanent = false;
      if (next + use->bytes > limit) continue;
      use->address = next;
      next += use->bytes;
      use->permanent = next <= below_every_ring;
    }
  }

  void widen_rings_of_stages_that_stream() {
    for (const WeightUse* use : order_) {
      if (use->address) continue;
      for (const int stage : use->stages) residency_.rings[stage] = ring(stage, largest_[stage]);
    }
  }

  const ArenaBudget& budget_;
  std::span<const Stage> stages_;
  int ring_weight_groups_;
  std::vector<WeightUse*> order_;
  std::vector<int64_t> largest_, largest_must_stream_;  // By stage.
  Residency residency_;
};

}  // namespace

std::vector<int64_t> min_arena_bytes(const ArenaBudget& budget, std::span<const WeightUse> weight_uses) {
  std::vector<int64_t> bytes =
      largest_weight_groups(budget.activation_bytes.size(), weight_uses, /*only_must_stream=*/false);
  for (size_t stage = 0; stage < bytes.size(); ++stage) {
    bytes[stage] = round_up(bytes[stage] + budget.activation_bytes[stage] + budget.fixed_bytes, budget.page_bytes);
  }
  return bytes;
}

Residency plan_residency(const ArenaBudget& budget, std::span<const Stage> stages, std::span<WeightUse> weight_uses,
                         int ring_weight_groups) {
  return ResidencyPlanner(budget, stages, weight_uses, ring_weight_groups).plan();
}

}  // namespace tandem
