// From a candidate on some devices to its placement, and to its plan.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/search/group_search.h"

namespace tandem {
namespace {

/// Equal cards never measure quite the same, and bands of equal heights share their tunings. So speeds are rounded to
/// steps of this size in their logarithm.
constexpr double kSpeedStep = 0.08;
/// Measured rates move the cuts, and the cuts move the memory needed. So whether shards fit at all is settled on cuts
/// for these rates: the least cap that a refusal names then still holds after the devices are measured again.
constexpr Rates kFixedRates{.linear = 1e13, .conv = 1e13, .attention = 1e13, .memory = 1e11};

/// Renumbers a placement over `devices` so that it leaves none idle. Returns the former numbers of those that it keeps.
std::vector<int> drop_idle(const Graph& graph, size_t devices, Placement& placement) {
  std::vector<bool> works(devices);
  for (const Op& op : graph.ops) works[placement.site_of(op).device] = true;
  std::vector<int> kept;
  std::vector<int> renumbered(devices);
  for (size_t device = 0; device < devices; ++device) {
    if (!works[device]) continue;
    renumbered[device] = static_cast<int>(kept.size());
    kept.push_back(static_cast<int>(device));
  }
  for (Site& site : placement.modules) site.device = renumbered[site.device];
  return kept;
}

std::vector<std::vector<ByteRange>> permanent_ranges(const Plan& plan) {
  std::vector<std::vector<ByteRange>> by_device(plan.devices.size());
  for (const Instruction& load : plan.instructions) {
    if (load.permanent) by_device[load.device].push_back(load.to.range);
  }
  for (std::vector<ByteRange>& ranges : by_device) std::ranges::sort(ranges);
  return by_device;
}

/// Keeps in `least` the smallest needs among the lowerings that did not fit.
void record_needs(const MemoryNeeds& needs, std::span<const DeviceProfile> group, const HostProfile& host,
                  Infeasible& least) {
  bool devices_suffice = true;
  int64_t device_bytes = 0;
  for (size_t i = 0; i < group.size(); ++i) {
    device_bytes = std::max(device_bytes, needs.device_bytes(i));
    if (needs.device_bytes(i) > group[i].limit_bytes) devices_suffice = false;
  }
  if (needs.host_bytes > host.limit_bytes) {
    const Infeasible::WithMoreHost way{devices_suffice ? 0 : device_bytes, needs.host_bytes};
    least.with_more_host = std::min(least.with_more_host.value_or(way), way);
  } else if (least.minimum_bytes == 0 || device_bytes < least.minimum_bytes) {
    least.minimum_bytes = device_bytes;
  }
}

/// Only the stages outside the loops are tiled.
bool finer_tiling_would_help(const MemoryNeeds& needs, std::span<const DeviceProfile> group) {
  for (size_t i = 0; i < group.size(); ++i) {
    if (needs.elsewhere[i] > std::max(needs.in_loops[i], group[i].limit_bytes)) return true;
  }
  return false;
}

}  // namespace

std::vector<double> GroupSearch::speeds_of(const Members& members, bool at_fixed_rates) const {
  const auto seconds = [&](int member) { return at_fixed_rates ? 1 : step_seconds_[member]; };
  const double least = seconds(std::ranges::min(members, {}, seconds));
  std::vector<double> speeds;
  for (const int member : members) {
    speeds.push_back(std::exp(-std::round(std::log(seconds(member) / least) / kSpeedStep) * kSpeedStep));
  }
  return speeds;
}

/// What each member has left beside the activations of the whole pipeline with the first tiling. Where those alone
/// exceed its limit, the decoder will be tiled more finely, so only the loops count.
std::vector<int64_t> GroupSearch::room_for_weights(const Members& members) {
  std::vector<int64_t> room;
  for (const int member : members) {
    const DeviceProfile& device = devices_[member];
    // With no memory at all, lowering stops once it knows the needs.
    DeviceProfile empty{.capabilities = device.capabilities};
    empty.capabilities.context_bytes = 0;
    const auto [entry, is_new] = needs_alone_.try_emplace(empty.capabilities);
    MemoryNeeds& needs = entry->second;
    if (is_new) needs = lower(work_.graph(false), {&empty, 1}, host_, {.tiling = estimator_.tilings().front()}).needs;

    const int64_t capacity = device.limit_bytes - device.capabilities.context_bytes;
    const int64_t taken = needs.device_bytes(0) < capacity ? needs.device_bytes(0) : needs.in_loops[0];
    room.push_back(std::max<int64_t>(1, capacity - taken));
  }
  return room;
}

std::vector<int> GroupSearch::ids_of(const Members& members) const {
  std::vector<int> ids;
  for (const int member : members) ids.push_back(devices_[member].id);
  return ids;
}

// The members come fastest first. Unequal ones are dealt to the two branches back and forth, to even those out.
std::vector<int> GroupSearch::arrange(const Members& members, const Candidate& candidate) const {
  std::vector<int> positions(members.size());
  std::iota(positions.begin(), positions.end(), 0);
  const std::vector<double> speeds = speeds_of(members, candidate.at_fixed_rates);
  if (candidate.mesh.cfg == 2 && !policy_.map && std::ranges::min(speeds) < std::exp(-1.5 * kSpeedStep)) {
    std::ranges::stable_partition(positions, [](int position) { return position % 4 == 0 || position % 4 == 3; });
  }
  return positions;
}

Members GroupSearch::arranged(const Members& members, const Candidate& candidate) const {
  Members result;
  for (const int position : arrange(members, candidate)) result.push_back(members[position]);
  return result;
}

Partitioner& GroupSearch::partitioner(const Members& members, const Candidate& candidate) {
  const int device = candidate.at_fixed_rates ? -1 : first_alike_[members.front()];
  const Rates& rates = candidate.at_fixed_rates ? kFixedRates : devices_[device].rates;
  const Graph& graph = work_.graph(candidate.cfg_parallel);
  return partitioners_.try_emplace({candidate.cfg_parallel, device}, graph, rates, policy_.no_split).first->second;
}

PlanOptions GroupSearch::options_for(const Members& members, const Candidate& candidate) {
  PlanOptions options{.slots = candidate.slots, .ring_weight_groups = candidate.ring_weight_groups};
  Placement& placement = options.placement;
  const Mesh& mesh = candidate.mesh;
  if (candidate.is_placed) {
    placement = policy_.map ? policy_.map->place(work_.graph(false), ids_of(members))
                            : fill_in_order(work_.graph(false), room_for_weights(members), policy_.no_split);
    return options;
  }
  if (mesh.stages > 1) {
    const std::vector<int> positions = arrange(members, candidate);
    std::vector<double> shares(mesh.stages);
    for (int i = 0; i < mesh.devices(); ++i) shares[i / mesh.rows % mesh.stages] += candidate.shares[positions[i]];
    placement = partitioner(members, candidate).interleave(shares, candidate.virtual_stages);
    placement.rotates_last_stage = candidate.slots > 1 && policy_.mode != Mode::BalancedLow0;
  }
  placement.splits_branches = mesh.cfg == 2;
  placement.sites_per_branch = mesh.stages;
  if (candidate.gathering) {
    placement.rows = {mesh.rows, speeds_of(arranged(members, candidate), candidate.at_fixed_rates),
                      *candidate.gathering};
    const std::vector<double> equal(static_cast<size_t>(mesh.rows) * mesh.stages, 1);
    for (const Site& site : partitioner(members, candidate).interleave(equal, 1).modules) {
      placement.rows->band_of_module.push_back(site.device % mesh.rows);
    }
  }
  return options;
}

std::optional<Candidate::Lowered> GroupSearch::try_lower(const Members& members, const Candidate& candidate,
                                                         Infeasible& least_needs) {
  PlanOptions options = options_for(members, candidate);
  const Graph& graph = work_.graph(candidate.cfg_parallel);
  std::vector<int> positions =
      candidate.gathering ? arrange(members, candidate) : drop_idle(graph, members.size(), options.placement);
  std::vector<DeviceProfile> group;
  for (const int position : positions) group.push_back(devices_[members[position]]);

  for (const std::optional<RowTiling>& tiling : estimator_.tilings().subspan(candidate.first_tiling)) {
    options.tiling = tiling;
    lowered_ops_ += std::ssize(graph.ops) * (1 + candidate.slots * candidate.mesh.rows);
    LoweringResult result = lower(graph, group, host_, options);
    if (result.plan) {
      auto plan = std::make_shared<const Plan>(std::move(*result.plan));
      return Candidate::Lowered{plan, std::move(options.placement), std::move(positions), permanent_ranges(*plan)};
    }
    record_needs(result.needs, group, host_, least_needs);
    if (!finer_tiling_would_help(result.needs, group)) break;
  }
  return std::nullopt;
}

}  // namespace tandem
