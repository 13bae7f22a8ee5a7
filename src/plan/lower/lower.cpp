#include "plan/lower/lower.h"

#include <algorithm>
#include <map>

#include "plan/lower/band_schedule.h"
#include "plan/lower/codegen.h"
#include "plan/lower/packing.h"

namespace tandem {
namespace {

constexpr int64_t kMinStagingBytes = 64 * kKiB;
constexpr int64_t kMaxStagingBytes = 32 * kMiB;
/// A staging buffer takes at most this part of the host's spare memory. Other groups and streamed weights need the
/// rest.
constexpr int64_t kStagingDivisor = 32;

/// Splits a fused graph by rows, and makes each op's site its device.
void split_over_devices(Graph& graph, const Placement& placement, const std::optional<RowTiling>& tiling) {
  const RowPlacement& rows = *placement.rows;
  std::vector<Bands> by_site(rows.speeds.size() / rows.bands, {.gathering = rows.gathering});
  // The autoencoder attends once, to so many tokens that projecting them is nothing beside it.
  Bands all{.gathering = Gathering::Inputs};
  for (int device = 0; device < std::ssize(rows.speeds); ++device) {
    for (Bands* bands : {&all, &by_site[device / rows.bands]}) {
      bands->sites.push_back(device);
      bands->speeds.push_back(rows.speeds[device]);
    }
  }
  for (Op& op : graph.ops) {
    const Stage& stage = graph.stages[op.stage];
    const int band = stage.loops || stage.single_site ? 0 : rows.band_for(op.module);
    op.site = placement.site_of(op).device * rows.bands + band;
  }
  split_rows(graph, {tiling, [&](const Op& op) {
                       return graph.stages[op.stage].single_site ? &all : &by_site[op.site / rows.bands];
                     }});
}

/// The host memory of the pools that exchanges use, once they have been packed.
int64_t exchange_bytes(const OpSchedule& schedule) {
  int64_t persistent = 0;
  std::map<int, ByteRange> by_stage;
  for (const Allocation& allocation : schedule.allocations) {
    if (allocation.pool == 0) continue;
    if (allocation.persistent) {
      persistent += allocation.bytes;
      continue;
    }
    const ByteRange range{allocation.address, allocation.address + allocation.bytes};
    ByteRange& all = by_stage.try_emplace(allocation.stage, range).first->second;
    all = {std::min(all.begin, range.begin), std::max(all.end, range.end)};
  }
  int64_t most = 0;
  for (const auto& [stage, range] : by_stage) most = std::max(most, range.size());
  return persistent + most;
}

/// Finds the weight groups that each device uses, in the order of first use, and the workspace that it needs.
void collect_weight_uses(Plan& plan, LoweringState& state, std::span<const int64_t> rows) {
  state.weight_uses.resize(plan.devices.size());
  state.use_index.assign(plan.devices.size(), std::vector<int>(plan.weight_groups.size(), -1));
  for (int stage = 0; stage < std::ssize(state.schedule.stages); ++stage) {
    for (const ScheduledOp& step : state.schedule.stages[stage]) {
      if (step.action != Action::Run) continue;
      const Op& op = plan.graph.ops[step.op];
      DevicePlan& device = plan.devices[step.device];
      device.workspace.end = std::max(device.workspace.end, workspace_for(op, device.profile.capabilities));
      for (const View& input : op.inputs) {
        if (!plan.graph.is_weight(input)) continue;
        const int weight_group = state.weight_locations[input.tensor].weight_group;
        std::vector<WeightUse>& weight_uses = state.weight_uses[step.device];
        int& index = state.use_index[step.device][weight_group];
        if (index < 0) {
          index = static_cast<int>(weight_uses.size());
          weight_uses.push_back({.weight_group = weight_group,
                                 .bytes = plan.weight_groups[weight_group].bytes,
                                 .rows = rows[weight_group],
                                 .must_stream = plan.weight_groups[weight_group].source != WeightTier::Checkpoint});
        }
        WeightUse& use = weight_uses[index];
        if (use.stages.empty() || use.stages.back() != stage) use.stages.push_back(stage);
      }
    }
  }
}

/// Moves a memory space's allocations from their relative addresses to the top of its `bytes`.
void move_to_top(OpSchedule& schedule, int memory_space, const ArenaBudget& budget, int64_t bytes) {
  for (Allocation& allocation : schedule.allocations) {
    if (allocation.memory_space != memory_space) continue;
    allocation.address +=
        bytes - budget.fixed_bytes - (allocation.persistent ? 0 : budget.activation_bytes[allocation.stage]);
  }
}

/// Keeps the weight groups that are loaded repeatedly in host memory until that is used up, and the rest on
/// disk. Those loaded in every step have first claim.
void choose_sources(Plan& plan, const LoweringState& state, const HostProfile& host) {
  int64_t host_bytes = host.limit_bytes - plan.fixed_host_bytes();
  int64_t pinned_bytes = host.pinned_bytes - plan.fixed_host_bytes();
  std::vector<bool> chosen(plan.weight_groups.size());
  for (const bool each_step : {true, false}) {
    for (const std::vector<WeightUse>& weight_uses : state.weight_uses) {
      for (const WeightUse& use : weight_uses) {
        const bool streams_in_loop = plan.graph.stages[use.stages.front()].loops && !use.address;
        if (use.permanent || chosen[use.weight_group] || each_step != streams_in_loop) continue;
        chosen[use.weight_group] = true;
        WeightTier& source = plan.weight_groups[use.weight_group].source;
        const bool stays_in_ram = source != WeightTier::Disk && use.bytes <= host_bytes;
        source = stays_in_ram ? WeightTier::Host : WeightTier::Disk;
        if (!stays_in_ram) continue;
        host_bytes -= use.bytes;
        pinned_bytes -= use.bytes;
        plan.weight_groups[use.weight_group].bounces = pinned_bytes < 0;
      }
    }
  }
}

}  // namespace

Graph fused_for(Graph graph, std::span<const DeviceProfile> devices, const Placement& placement) {
  std::vector<Site> sites;
  for (Op& op : graph.ops) {
    const Site site = placement.site_of(op);
    op.site = static_cast<int>(std::ranges::find(sites, site) - sites.begin());
    if (op.site == std::ssize(sites)) sites.push_back(site);
  }
  fuse(graph, [&](int site) {
    return devices[static_cast<size_t>(sites[site].device) * placement.bands()].capabilities.fusions;
  });
  return graph;
}

LoweringResult lower(Graph graph, std::span<const DeviceProfile> devices, const HostProfile& host,
                     const PlanOptions& options) {
  const Placement& placement = options.placement;
  Plan plan{.graph = fused_for(std::move(graph), devices, placement),
            .slots = options.slots,
            .mesh = placement.mesh(devices.size()),
            .splits_rows = placement.rows.has_value(),
            .is_tiled = options.tiling.has_value()};
  GroupedWeights weights = group_weights(plan.graph, placement);
  plan.weight_groups = std::move(weights.groups);
  for (const DeviceProfile& device : devices) plan.devices.push_back({.profile = device});
  LoweringState state{.weight_locations = std::move(weights.locations)};
  if (plan.splits_rows) {
    split_over_devices(plan.graph, placement, options.tiling);
    state.schedule = make_band_schedule(plan.graph, plan.mesh);
  } else {
    split_rows(plan.graph, {options.tiling});
    state.schedule = make_op_schedule(plan.graph, placement, devices, options.slots);
  }
  collect_weight_uses(plan, state, weights.rows);

  const ArenaBudget host_budget = pack_memory_space(state.schedule, kHost);
  plan.host_bytes = host_budget.fixed_bytes + std::ranges::max(host_budget.activation_bytes);
  plan.exchange_bytes = exchange_bytes(state.schedule);
  plan.staging_bytes = kMinStagingBytes;
  MemoryNeeds needs{std::vector<int64_t>(devices.size()), std::vector<int64_t>(devices.size()),
                    plan.fixed_host_bytes()};
  bool fits = needs.host_bytes <= host.limit_bytes;
  std::vector<ArenaBudget> budgets;
  for (int device = 0; device < std::ssize(devices); ++device) {
    const Capabilities& capabilities = devices[device].capabilities;
    ArenaBudget& budget = budgets.emplace_back(pack_memory_space(state.schedule, device));
    budget.fixed_bytes += plan.devices[device].workspace.size();
    budget.page_bytes = std::max(capabilities.page_bytes, kAlignment);
    budget.capacity =
        (devices[device].limit_bytes - capabilities.context_bytes) / budget.page_bytes * budget.page_bytes;
    const std::vector<int64_t> least = min_arena_bytes(budget, state.weight_uses[device]);
    for (size_t stage = 0; stage < least.size(); ++stage) {
      int64_t& need = (plan.graph.stages[stage].loops ? needs.in_loops : needs.elsewhere)[device];
      need = std::max(need, least[stage] + capabilities.context_bytes);
    }
    fits = fits && needs.device_bytes(device) <= devices[device].limit_bytes;
  }
  if (!fits) return {std::move(needs), std::nullopt};

  move_to_top(state.schedule, kHost, host_budget, plan.host_bytes);
  for (int device = 0; device < std::ssize(devices); ++device) {
    Residency residency =
        plan_residency(budgets[device], plan.graph.stages, state.weight_uses[device], options.ring_weight_groups);
    DevicePlan& planned = plan.devices[device];
    planned.arena_bytes = residency.arena_bytes;
    planned.workspace = {residency.arena_bytes - planned.workspace.size(), residency.arena_bytes};
    move_to_top(state.schedule, device, budgets[device], residency.arena_bytes);
    state.rings.push_back(std::move(residency.rings));
  }
  const int64_t spare_per_device = (host.limit_bytes - plan.host_bytes) / std::ssize(devices);
  const int64_t affordable = spare_per_device / kStagingDivisor / kAlignment * kAlignment;
  for (const WeightGroup& weight_group : plan.weight_groups) {
    plan.staging_bytes = std::max(plan.staging_bytes, std::min({weight_group.bytes, kMaxStagingBytes, affordable}));
  }
  choose_sources(plan, state, host);
  emit_instructions(plan, state, host);
  return {std::move(needs), std::move(plan)};
}

}  // namespace tandem
