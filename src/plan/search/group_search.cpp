#include "plan/search/group_search.h"

#include <algorithm>

#include "base/bytes.h"
#include "plan/search/cost.h"

namespace tandem {
namespace {

/// A later, less simple candidate must beat the best by this much, which is about the cost model's noise.
constexpr double kClearlyFaster = 0.98;
/// Kernels index an image with 32 bits.
constexpr int64_t kMaxWholeImage = 2 * kGiB;
constexpr int64_t kMaxBand = 512 * kMiB;
constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

std::vector<std::optional<RowTiling>> tilings_for(const Graph& graph) {
  int64_t largest = 0;
  for (const Op& op : graph.ops) {
    if (!graph.stages[op.stage].loops) largest = std::max(largest, op.output.range().size());
  }
  const auto part = [&](int64_t divisor) { return std::min(largest / divisor, kMaxBand); };
  std::vector<std::optional<RowTiling>> tilings = {RowTiling{part(8), kNever}, RowTiling{part(16), largest / 2},
                                                   RowTiling{part(32), largest / 16}};
  if (largest <= kMaxWholeImage) tilings.insert(tilings.begin(), std::nullopt);
  return tilings;
}

double loop_seconds(const Graph& graph, const Rates& rates) {
  double seconds = 0;
  for (const Op& op : graph.ops) seconds += graph.stages[op.stage].loops ? rates.seconds(op) : 0;
  return seconds;
}

/// The devices that a placement gives work to. It renumbers the placement to match.
std::vector<DeviceProfile> drop_idle(const std::vector<DeviceProfile>& devices, const Graph& graph,
                                     Placement& placement) {
  std::vector<bool> works(devices.size());
  for (const Op& op : graph.ops) works[placement.site_of(op).device] = true;
  std::vector<DeviceProfile> kept;
  std::vector<int> index;
  for (size_t i = 0; i < devices.size(); ++i) {
    index.push_back(works[i] ? static_cast<int>(kept.size()) : 0);
    if (works[i]) kept.push_back(devices[i]);
  }
  for (Site& site : placement.modules) site.device = index[site.device];
  return kept;
}

std::vector<int> ids_of(const std::vector<DeviceProfile>& group) {
  std::vector<int> ids;
  for (const DeviceProfile& device : group) ids.push_back(device.id);
  return ids;
}

bool alike(const DeviceProfile& a, const DeviceProfile& b) {
  return a.capabilities == b.capabilities && a.rates == b.rates && a.limit_bytes == b.limit_bytes &&
         (a.id == b.id || (a.peers.empty() && b.peers.empty()));
}

}  // namespace

GroupSearch::GroupSearch(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host,
                         const Policy& policy)
    : work_(work), devices_(devices), host_(host), policy_(policy), tilings_(tilings_for(work.graph(false))) {
  for (const DeviceProfile& device : devices) step_seconds_.push_back(loop_seconds(work.graph(false), device.rates));
}

std::optional<Group> GroupSearch::best(const std::vector<int>& members, int slots) {
  Profiles group;
  for (const int member : members) group.push_back(devices_[member]);
  for (const auto& [profiles, searched_slots, found] : searched_) {
    if (searched_slots != slots || !std::ranges::equal(profiles, group, alike)) continue;
    if (!found || std::ranges::equal(profiles, group, {}, &DeviceProfile::id, &DeviceProfile::id)) return found;
    auto plan = std::make_shared<Plan>(*found->plan);
    for (DevicePlan& device : plan->devices) {
      device.profile = group[std::ranges::find(profiles, device.profile.id, &DeviceProfile::id) - profiles.begin()];
    }
    return Group{found->strategy, found->placement, plan, found->seconds};
  }
  return std::get<2>(searched_.emplace_back(group, slots, search(group, slots)));
}

bool GroupSearch::is_placed(const Profiles& group) const {
  return policy_.mode == Mode::Sequential || (policy_.map && policy_.map->describes(ids_of(group)));
}

std::optional<Group> GroupSearch::search(const Profiles& group, int slots) {
  std::optional<Group> best;
  if (is_placed(group)) {
    try_placed(group, slots, best);
  } else if (group.size() == 1) {
    try_whole(group, best);
  } else {
    const bool must_shard =
        policy_.mode == Mode::Shard || policy_.mode == Mode::BalancedLow0 || (policy_.map && policy_.map->is_sharded());
    const bool may_split = !must_shard && group.size() == 2 && work_.cfg_branches == 2 && slots == 1;
    const bool resident =
        may_split && consider(group, {Strategy::GuidanceSplit, true, {{.splits_branches = true}}}, best);
    // On equal cards that hold everything, nothing can beat the guidance split.
    const auto [fast, slow] = std::minmax(group[0].rates.linear, group[1].rates.linear, std::greater<>());
    if (!resident || fast > 1.25 * slow) try_interleaved(group, slots, best);
  }
  return best;
}

void GroupSearch::try_whole(const Profiles& group, std::optional<Group>& best) {
  consider(group, {}, best);
  // One pass after the other halves the activations, and streams the weights twice.
  if (!best && work_.cfg_branches == 2) consider(group, {.cfg_parallel = true}, best);
}

// Measured rates move the cuts, and the cuts move the memory needed. So whether shards fit at all is settled on cuts
// for fixed rates: the least cap that a refusal names then still holds after the devices are measured again.
void GroupSearch::try_interleaved(const Profiles& group, int slots, std::optional<Group>& best) {
  constexpr Rates kFixed{.linear = 1e13, .conv = 1e13, .attention = 1e13, .memory = 1e11};
  std::optional<Group> fallback;
  if (!best) try_cuttings(group, std::vector(group.size(), kFixed), slots, /*until_one_fits=*/true, fallback);
  if (!best && !fallback) return;

  std::vector<Rates> measured;
  for (const DeviceProfile& device : group) measured.push_back(device.rates);
  if (!policy_.any_plan) try_cuttings(group, measured, slots, /*until_one_fits=*/false, best);
  if (!best) best = std::move(fallback);
}

void GroupSearch::try_cuttings(const Profiles& group, const std::vector<Rates>& rates, int slots, bool until_one_fits,
                               std::optional<Group>& best) {
  std::vector<double> by_speed;
  for (const Rates& each : rates) by_speed.push_back(1 / loop_seconds(work_.graph(false), each));
  std::vector<std::vector<double>> sharings = {by_speed};
  if (policy_.mode == Mode::BalancedLow0) {
    sharings.insert(sharings.begin(), 2, by_speed);
    sharings[0][0] = 0;
    sharings[1][0] /= 2;
  }
  if (!std::ranges::all_of(group, [&](const DeviceProfile& d) { return d.limit_bytes == group[0].limit_bytes; })) {
    const std::vector<int64_t> room = room_for_weights(group);
    sharings.emplace_back(room.begin(), room.end());
  }

  // With one image, only more segments can hide the start and end of each step. With several, the others hide it.
  struct PipelineSplit {
    bool cfg_parallel;
    int rounds;
  };
  const bool guided = work_.cfg_branches == 2;
  const std::vector<PipelineSplit> cuttings =
      slots > 1 ? std::vector<PipelineSplit>{{false, 1}, {false, 2}, {guided, 1}, {guided, 3}}
      : guided  ? std::vector<PipelineSplit>{{true, 2}, {true, 4}, {true, 6}, {true, 8}}
                : std::vector<PipelineSplit>{{false, 1}, {false, 3}};
  for (const std::vector<double>& shares : sharings) {
    bool resident = false;
    for (const auto [cfg_parallel, rounds] : cuttings) {
      if (until_one_fits && best) return;
      Placement placement = interleave(work_.graph(cfg_parallel), rates[0], {shares, rounds, policy_.no_split});
      placement.rotates_last_stage = slots > 1 && policy_.mode != Mode::BalancedLow0;
      resident |= consider(group, {Strategy::Interleaved, cfg_parallel, {std::move(placement), slots}}, best);
    }
    if (resident) return;
  }
}

void GroupSearch::try_placed(const Profiles& group, int slots, std::optional<Group>& best) {
  const Graph& graph = work_.graph(false);
  const Placement placement = policy_.map ? policy_.map->place(graph, ids_of(group))
                                          : fill_in_order(graph, room_for_weights(group), policy_.no_split);
  consider(group, {Strategy::Placed, false, {placement, slots}}, best);
  if (work_.cfg_branches == 2 && (group.size() > 1 || !best))
    consider(group, {Strategy::Placed, true, {placement, slots}}, best);
}

// What each device has left beside the activations of the whole pipeline, decoded in the plainest way that it can.
std::vector<int64_t> GroupSearch::room_for_weights(const Profiles& group) {
  std::vector<int64_t> room;
  for (const DeviceProfile& device : group) {
    DeviceProfile empty = device;
    empty.limit_bytes = 0;  // So that it stops at the needs.
    const MemoryNeeds needs = lower(work_.graph(false), {&empty, 1}, host_, {.tiling = tilings_.front()}).needs;
    const int64_t taken = needs.device_bytes(0) < device.limit_bytes ? needs.device_bytes(0) : needs.in_loops[0];
    room.push_back(std::max<int64_t>(1, device.limit_bytes - taken));
  }
  return room;
}

bool GroupSearch::consider(const Profiles& offered, Candidate candidate, std::optional<Group>& best) {
  const Profiles group = drop_idle(offered, work_.graph(candidate.cfg_parallel), candidate.choices.placement);
  bool resident = false;
  // A longer ring hides more of the fetching, and leaves less room for weights to stay.
  for (const int ring_weight_groups : {4, 8}) {
    candidate.choices.ring_weight_groups = ring_weight_groups;
    std::optional<Plan> plan = fit(group, candidate);
    if (!plan) break;
    Group tried{candidate.strategy, candidate.choices.placement, std::make_shared<Plan>(std::move(*plan))};
    const int slots = candidate.choices.slots;
    const double seconds = policy_.any_plan ? 1 : predict_seconds(*tried.plan, work_.model_calls, slots);
    resident = !tried.streams();
    const bool faster = !best || seconds < kClearlyFaster * best->seconds.back();
    if (faster) {
      for (int images = 1; images < slots; ++images)
        tried.seconds.push_back(predict_seconds(*tried.plan, work_.model_calls, images));
      tried.seconds.push_back(seconds);
      best = std::move(tried);
    }
    if (resident || !faster || policy_.any_plan) break;
  }
  return resident;
}

std::optional<Plan> GroupSearch::fit(const Profiles& group, Candidate& candidate) {
  for (const std::optional<RowTiling>& tiling : tilings_) {
    candidate.choices.tiling = tiling;
    auto [needs, plan] = lower(work_.graph(candidate.cfg_parallel), group, host_, candidate.choices);
    if (plan) return std::move(plan);

    bool devices_suffice = true;
    bool bands_would_help = false;
    int64_t most = 0;
    for (size_t i = 0; i < group.size(); ++i) {
      most = std::max(most, needs.device_bytes(i));
      devices_suffice = devices_suffice && needs.device_bytes(i) <= group[i].limit_bytes;
      bands_would_help |= needs.elsewhere[i] > std::max(needs.in_loops[i], group[i].limit_bytes);
    }
    if (needs.host_bytes > host_.limit_bytes) {
      const Infeasible::WithMoreHost way{devices_suffice ? 0 : most, needs.host_bytes};
      least_.with_more_host = std::min(least_.with_more_host.value_or(way), way);
    } else if (least_.minimum_bytes == 0 || most < least_.minimum_bytes) {
      least_.minimum_bytes = most;
    }
    if (!bands_would_help) break;
  }
  return std::nullopt;
}

}  // namespace tandem
