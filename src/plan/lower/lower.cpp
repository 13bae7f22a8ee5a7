#include "plan/lower/lower.h"

#include <algorithm>
#include <map>

#include "graph/subpixel.h"
#include "plan/lower/codegen.h"
#include "plan/lower/packing.h"

namespace tandem {
namespace {

constexpr int64_t kMinBounce = 64 * kKiB;
constexpr int64_t kMaxBounce = 32 * kMiB;

void rewrite(Graph& graph, std::span<const DeviceProfile> devices, const PlanOptions& choices) {
  std::vector<Site> sites;
  for (Op& op : graph.ops) {
    const Site site = choices.placement.site_of(op);
    op.site = static_cast<int>(std::ranges::find(sites, site) - sites.begin());
    if (op.site == std::ssize(sites)) sites.push_back(site);
  }
  fuse(graph, [&](int site) { return devices[sites[site].device].capabilities.fusions; });
  if (choices.tiling) tile_rows(graph, *choices.tiling);
}

/// Groups the weights by the block that first uses them. A block's hoisted weights are a weight group apart.
std::vector<WeightHome> make_weight_groups(Plan& plan, const Placement& placement) {
  const Graph& graph = plan.graph;
  const std::vector<int> unit_of = graph.units(block_types());
  std::vector<WeightHome> homes(graph.tensors.size());
  std::map<std::tuple<int, int, Site>, int> weight_group_of;
  for (const Op& op : graph.ops) {
    for (const View& input : op.inputs) {
      if (!graph.is_weight(input) || homes[input.tensor].weight_group >= 0) continue;
      const Site site = placement.site_of(op);
      const auto [entry, is_new] =
          weight_group_of.try_emplace({op.stage, unit_of[op.module], site}, plan.weight_groups.size());
      if (is_new) plan.weight_groups.push_back({.source = site.storage});
      WeightGroup& weight_group = plan.weight_groups[entry->second];
      homes[input.tensor] = {entry->second, weight_group.bytes};
      weight_group.weights.push_back(input.tensor);
      weight_group.offsets.push_back(weight_group.bytes);
      const Tensor& weight = graph.tensors[input.tensor];
      weight_group.bytes += round_up(std::max(weight.bytes(), weight.reserved_bytes), kAlignment);
    }
  }
  return homes;
}

/// A convolution by phases counts as the one that it replaces, so that weights rank alike at every size.
int64_t rows_of(const Op& op) {
  const Shape& shape = op.output.shape;
  return op.attributes.side == 2 ? kPhases * shape[0] * (shape[1] - 1) * (shape[2] - 1) : shape.elements() / shape[-1];
}

/// Finds the weight groups that each device uses, in the order of first use, and the workspace that it needs.
void gather_demands(Plan& plan, LoweringState& draft) {
  draft.weight_uses.resize(plan.devices.size());
  draft.demand_of.assign(plan.devices.size(), std::vector<int>(plan.weight_groups.size(), -1));
  for (int stage = 0; stage < std::ssize(draft.timeline.stages); ++stage) {
    for (const ScheduledOp& step : draft.timeline.stages[stage]) {
      if (step.action != Action::Run) continue;
      const Op& op = plan.graph.ops[step.op];
      DevicePlan& device = plan.devices[step.device];
      device.workspace.end = std::max(device.workspace.end, workspace_for(op, device.profile.capabilities));
      for (const View& input : op.inputs) {
        if (!plan.graph.is_weight(input)) continue;
        const int weight_group = draft.homes[input.tensor].weight_group;
        std::vector<WeightUse>& weight_uses = draft.weight_uses[step.device];
        int& index = draft.demand_of[step.device][weight_group];
        if (index < 0) {
          index = static_cast<int>(weight_uses.size());
          weight_uses.push_back({.weight_group = weight_group,
                                 .bytes = plan.weight_groups[weight_group].bytes,
                                 .must_stream = plan.weight_groups[weight_group].source != WeightTier::Checkpoint});
        }
        WeightUse& demand = weight_uses[index];
        if (demand.stages.empty() || demand.stages.back() != stage) demand.stages.push_back(stage);
        demand.rows = std::max(demand.rows, rows_of(op));
      }
    }
  }
}

/// Packs a place's blocks: the lasting ones side by side, and each stage's others among themselves.
ArenaBudget pack_place(OpSchedule& timeline, int place) {
  ArenaBudget space;
  std::vector<std::vector<Allocation*>> by_stage(timeline.stages.size());
  for (Allocation& block : timeline.blocks) {
    if (block.place != place) continue;
    if (block.persistent) {
      block.address = space.fixed_bytes;
      space.fixed_bytes += round_up(block.bytes, kAlignment);
    } else {
      by_stage[block.stage].push_back(&block);
    }
  }
  for (size_t stage = 0; stage < by_stage.size(); ++stage) {
    space.activation_bytes.push_back(pack(by_stage[stage], static_cast<int>(timeline.stages[stage].size())));
  }
  return space;
}

/// Moves a place's blocks from their relative addresses to the top of a memory of `bytes`.
void anchor(OpSchedule& timeline, int place, const ArenaBudget& space, int64_t bytes) {
  for (Allocation& block : timeline.blocks) {
    if (block.place != place) continue;
    block.address += bytes - space.fixed_bytes - (block.persistent ? 0 : space.activation_bytes[block.stage]);
  }
}

/// Whatever is fetched more than once waits in host memory while that lasts, and those fetched most often come first.
void choose_sources(Plan& plan, const LoweringState& draft, int64_t host_bytes) {
  std::vector<bool> chosen(plan.weight_groups.size());
  for (const bool each_step : {true, false}) {
    for (const std::vector<WeightUse>& weight_uses : draft.weight_uses) {
      for (const WeightUse& demand : weight_uses) {
        const bool loops = plan.graph.stages[demand.stages.front()].loops;
        if (demand.permanent || chosen[demand.weight_group] || each_step != (loops && !demand.address)) continue;
        chosen[demand.weight_group] = true;
        WeightTier& source = plan.weight_groups[demand.weight_group].source;
        source = source != WeightTier::Disk && demand.bytes <= host_bytes ? WeightTier::Host : WeightTier::Disk;
        host_bytes -= source == WeightTier::Host ? demand.bytes : 0;
      }
    }
  }
}

}  // namespace

LoweringResult lower(Graph graph, std::span<const DeviceProfile> devices, const HostProfile& host,
                     const PlanOptions& choices) {
  rewrite(graph, devices, choices);
  Plan plan{.graph = std::move(graph), .slots = choices.slots};
  for (const DeviceProfile& device : devices) plan.devices.push_back({.profile = device});
  LoweringState draft{.timeline = make_op_schedule(plan.graph, choices.placement, devices, choices.slots),
                      .homes = make_weight_groups(plan, choices.placement)};
  gather_demands(plan, draft);

  const ArenaBudget host_space = pack_place(draft.timeline, kHost);
  plan.host_bytes = host_space.fixed_bytes + std::ranges::max(host_space.activation_bytes);
  plan.staging_bytes = kMinBounce;
  MemoryNeeds needs{std::vector<int64_t>(devices.size()), std::vector<int64_t>(devices.size()),
                    plan.fixed_host_bytes()};
  bool fits = needs.host_bytes <= host.limit_bytes;
  std::vector<ArenaBudget> spaces;
  for (int device = 0; device < std::ssize(devices); ++device) {
    const Capabilities& can = devices[device].capabilities;
    ArenaBudget& space = spaces.emplace_back(pack_place(draft.timeline, device));
    space.fixed_bytes += plan.devices[device].workspace.size();
    space.page_bytes = std::max(can.page_bytes, kAlignment);
    space.capacity = (devices[device].limit_bytes - can.context_bytes) / space.page_bytes * space.page_bytes;
    const std::vector<int64_t> least = least_arena(space, draft.weight_uses[device]);
    for (size_t stage = 0; stage < least.size(); ++stage) {
      int64_t& need = (plan.graph.stages[stage].loops ? needs.in_loops : needs.elsewhere)[device];
      need = std::max(need, least[stage] + can.context_bytes);
    }
    fits = fits && needs.device_bytes(device) <= devices[device].limit_bytes;
  }
  if (!fits) return {std::move(needs), std::nullopt};

  anchor(draft.timeline, kHost, host_space, plan.host_bytes);
  for (int device = 0; device < std::ssize(devices); ++device) {
    Residency residency =
        plan_residency(spaces[device], plan.graph.stages, draft.weight_uses[device], choices.ring_weight_groups);
    DevicePlan& planned = plan.devices[device];
    planned.arena_bytes = residency.arena_bytes;
    planned.workspace = {residency.arena_bytes - planned.workspace.size(), residency.arena_bytes};
    anchor(draft.timeline, device, spaces[device], residency.arena_bytes);
    draft.rings.push_back(std::move(residency.rings));
  }
  // A small part of what is spare, since other groups need theirs, and weights that stream want the rest.
  const int64_t spare = (host.limit_bytes - plan.host_bytes) / (32 * std::ssize(devices)) / kAlignment * kAlignment;
  for (const WeightGroup& weight_group : plan.weight_groups) {
    plan.staging_bytes = std::max(plan.staging_bytes, std::min({weight_group.bytes, kMaxBounce, spare}));
  }
  choose_sources(plan, draft, host.limit_bytes - plan.fixed_host_bytes());
  emit_instructions(plan, draft, host);
  return {std::move(needs), std::move(plan)};
}

}  // namespace tandem
