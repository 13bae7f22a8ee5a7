#include "plan/lower/lower.h"

#include <algorithm>
#include <map>

#include "graph/subpixel.h"
#include "plan/lower/codegen.h"
#include "plan/lower/packing.h"

namespace tandem {
namespace {

constexpr int64_t kMinStagingBytes = 64 * kKiB;
constexpr int64_t kMaxStagingBytes = 32 * kMiB;
/// A staging buffer takes at most this part of the host's spare memory. Other groups and streamed weights need the
/// rest.
constexpr int64_t kStagingDivisor = 32;

void fuse_and_tile(Graph& graph, std::span<const DeviceProfile> devices, const PlanOptions& options) {
  std::vector<Site> sites;
  for (Op& op : graph.ops) {
    const Site site = options.placement.site_of(op);
    op.site = static_cast<int>(std::ranges::find(sites, site) - sites.begin());
    if (op.site == std::ssize(sites)) sites.push_back(site);
  }
  fuse(graph, [&](int site) { return devices[sites[site].device].capabilities.fusions; });
  if (options.tiling) tile_rows(graph, *options.tiling);
}

/// Groups the weights by the block that first uses them. A block's hoisted weights form a group of their own.
std::vector<WeightLocation> make_weight_groups(Plan& plan, const Placement& placement) {
  const Graph& graph = plan.graph;
  const std::vector<int> unit_of = graph.units(block_types());
  std::vector<WeightLocation> weight_locations(graph.tensors.size());
  std::map<std::tuple<int, int, Site>, int> weight_group_of;
  for (const Op& op : graph.ops) {
    for (const View& input : op.inputs) {
      if (!graph.is_weight(input) || weight_locations[input.tensor].weight_group >= 0) continue;
      const Site site = placement.site_of(op);
      const auto [entry, is_new] =
          weight_group_of.try_emplace({op.stage, unit_of[op.module], site}, plan.weight_groups.size());
      if (is_new) plan.weight_groups.push_back({.source = site.storage});
      WeightGroup& weight_group = plan.weight_groups[entry->second];
      weight_locations[input.tensor] = {entry->second, weight_group.bytes};
      weight_group.weights.push_back(input.tensor);
      weight_group.offsets.push_back(weight_group.bytes);
      const Tensor& weight = graph.tensors[input.tensor];
      weight_group.bytes += round_up(std::max(weight.bytes(), weight.reserved_bytes), kAlignment);
    }
  }
  return weight_locations;
}

/// The rows that an op multiplies by its weight. A sub-pixel convolution counts as the one that it replaces, so that
/// weights rank alike at every size.
int64_t rows_of(const Op& op) {
  const Shape& shape = op.output.shape;
  return op.attributes.side == 2 ? kPhases * shape[0] * (shape[1] - 1) * (shape[2] - 1) : shape.elements() / shape[-1];
}

/// Finds the weight groups that each device uses, in the order of first use, and the workspace that it needs.
void collect_weight_uses(Plan& plan, LoweringState& state) {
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
                                 .must_stream = plan.weight_groups[weight_group].source != WeightTier::Checkpoint});
        }
        WeightUse& use = weight_uses[index];
        if (use.stages.empty() || use.stages.back() != stage) use.stages.push_back(stage);
        use.rows = std::max(use.rows, rows_of(op));
      }
    }
  }
}

/// Packs a memory space's allocations: the persistent ones side by side, and each stage's others among themselves.
ArenaBudget pack_memory_space(OpSchedule& schedule, int memory_space) {
  ArenaBudget budget;
  std::vector<std::vector<Allocation*>> by_stage(schedule.stages.size());
  for (Allocation& allocation : schedule.allocations) {
    if (allocation.memory_space != memory_space) continue;
    if (allocation.persistent) {
      allocation.address = budget.fixed_bytes;
      budget.fixed_bytes += round_up(allocation.bytes, kAlignment);
    } else {
      by_stage[allocation.stage].push_back(&allocation);
    }
  }
  for (size_t stage = 0; stage < by_stage.size(); ++stage) {
    budget.activation_bytes.push_back(pack(by_stage[stage], static_cast<int>(schedule.stages[stage].size())));
  }
  return budget;
}

/// Moves a memory space's allocations from their relative addresses to the top of its `bytes`.
void move_to_top(OpSchedule& schedule, int memory_space, const ArenaBudget& budget, int64_t bytes) {
  for (Allocation& allocation : schedule.allocations) {
    if (allocation.memory_space != memory_space) continue;
    allocation.address +=
        bytes - budget.fixed_bytes - (allocation.persistent ? 0 : budget.activation_bytes[allocation.stage]);
  }
}

/// Keeps the weight groups that are loaded repeatedly in host memory until `host_bytes` are used up, and the rest on
/// disk. Those loaded in every step have first claim.
void choose_sources(Plan& plan, const LoweringState& state, int64_t host_bytes) {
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
        if (stays_in_ram) host_bytes -= use.bytes;
      }
    }
  }
}

}  // namespace

LoweringResult lower(Graph graph, std::span<const DeviceProfile> devices, const HostProfile& host,
                     const PlanOptions& options) {
  fuse_and_tile(graph, devices, options);
  Plan plan{.graph = std::move(graph), .slots = options.slots};
  for (const DeviceProfile& device : devices) plan.devices.push_back({.profile = device});
  LoweringState state{.schedule = make_op_schedule(plan.graph, options.placement, devices, options.slots),
                      .weight_locations = make_weight_groups(plan, options.placement)};
  collect_weight_uses(plan, state);

  const ArenaBudget host_budget = pack_memory_space(state.schedule, kHost);
  plan.host_bytes = host_budget.fixed_bytes + std::ranges::max(host_budget.activation_bytes);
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
  choose_sources(plan, state, host.limit_bytes - plan.fixed_host_bytes());
  emit_instructions(plan, state, host);
  return {std::move(needs), std::move(plan)};
}

}  // namespace tandem
