#include "plan/assembly.h"

#include <algorithm>
#include <map>

#include "graph/phases.h"
#include "plan/emission.h"
#include "plan/packing.h"

namespace tandem {
namespace {

constexpr int64_t kLeastBounce = 64 * kKiB;
constexpr int64_t kMostBounce = 32 * kMiB;

void rewrite(Graph& graph, std::span<const DeviceProfile> devices, const Choices& choices) {
  std::vector<Site> sites;
  for (Op& op : graph.ops) {
    const Site site = choices.placement.site_of(op);
    op.site = static_cast<int>(std::ranges::find(sites, site) - sites.begin());
    if (op.site == std::ssize(sites)) sites.push_back(site);
  }
  fuse(graph, [&](int site) { return devices[sites[site].device].capabilities.fusions; });
  if (choices.banding) band(graph, *choices.banding);
}

/// Groups the weights by the block that first uses them. A block's hoisted weights are a bundle apart.
std::vector<WeightHome> make_bundles(Plan& plan, const Placement& placement) {
  const Graph& graph = plan.graph;
  const std::vector<int> unit_of = graph.units(block_types());
  std::vector<WeightHome> homes(graph.tensors.size());
  std::map<std::tuple<int, int, Site>, int> bundle_of;
  for (const Op& op : graph.ops) {
    for (const View& input : op.inputs) {
      if (!graph.is_weight(input) || homes[input.tensor].bundle >= 0) continue;
      const Site site = placement.site_of(op);
      const auto [entry, is_new] = bundle_of.try_emplace({op.stage, unit_of[op.module], site}, plan.bundles.size());
      if (is_new) plan.bundles.push_back({.source = site.storage});
      Bundle& bundle = plan.bundles[entry->second];
      homes[input.tensor] = {entry->second, bundle.bytes};
      bundle.weights.push_back(input.tensor);
      bundle.offsets.push_back(bundle.bytes);
      const Tensor& weight = graph.tensors[input.tensor];
      bundle.bytes += round_up(std::max(weight.bytes(), weight.room), kAlignment);
    }
  }
  return homes;
}

/// A convolution by phases counts as the one that it replaces, so that weights rank alike at every size.
int64_t rows_of(const Op& op) {
  const Shape& shape = op.output.shape;
  return op.attributes.side == 2 ? kPhases * shape[0] * (shape[1] - 1) * (shape[2] - 1) : shape.elements() / shape[-1];
}

/// Finds the bundles that each device uses, in the order of first use, and the workspace that it needs.
void gather_demands(Plan& plan, Draft& draft) {
  draft.demands.resize(plan.devices.size());
  draft.demand_of.assign(plan.devices.size(), std::vector<int>(plan.bundles.size(), -1));
  for (int stage = 0; stage < std::ssize(draft.timeline.stages); ++stage) {
    for (const Step& step : draft.timeline.stages[stage]) {
      if (step.action != Action::Run) continue;
      const Op& op = plan.graph.ops[step.op];
      DevicePlan& device = plan.devices[step.device];
      device.workspace.end = std::max(device.workspace.end, workspace_for(op, device.profile.capabilities));
      for (const View& input : op.inputs) {
        if (!plan.graph.is_weight(input)) continue;
        const int bundle = draft.homes[input.tensor].bundle;
        std::vector<Demand>& demands = draft.demands[step.device];
        int& index = draft.demand_of[step.device][bundle];
        if (index < 0) {
          index = static_cast<int>(demands.size());
          demands.push_back({.bundle = bundle,
                             .bytes = plan.bundles[bundle].bytes,
                             .must_stream = plan.bundles[bundle].source != Source::Checkpoint});
        }
        Demand& demand = demands[index];
        if (demand.stages.empty() || demand.stages.back() != stage) demand.stages.push_back(stage);
        demand.rows = std::max(demand.rows, rows_of(op));
      }
    }
  }
}

/// Packs a place's blocks: the lasting ones side by side, and each stage's others among themselves.
Space pack_place(Timeline& timeline, int place) {
  Space space;
  std::vector<std::vector<Block*>> by_stage(timeline.stages.size());
  for (Block& block : timeline.blocks) {
    if (block.place != place) continue;
    if (block.lasting) {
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
void anchor(Timeline& timeline, int place, const Space& space, int64_t bytes) {
  for (Block& block : timeline.blocks) {
    if (block.place != place) continue;
    block.address += bytes - space.fixed_bytes - (block.lasting ? 0 : space.activation_bytes[block.stage]);
  }
}

/// Whatever is fetched more than once waits in host memory while that lasts, and those fetched most often come first.
void choose_sources(Plan& plan, const Draft& draft, int64_t host_bytes) {
  std::vector<bool> chosen(plan.bundles.size());
  for (const bool each_step : {true, false}) {
    for (const std::vector<Demand>& demands : draft.demands) {
      for (const Demand& demand : demands) {
        const bool loops = plan.graph.stages[demand.stages.front()].loops;
        if (demand.permanent || chosen[demand.bundle] || each_step != (loops && !demand.address)) continue;
        chosen[demand.bundle] = true;
        Source& source = plan.bundles[demand.bundle].source;
        source = source != Source::Disk && demand.bytes <= host_bytes ? Source::Host : Source::Disk;
        host_bytes -= source == Source::Host ? demand.bytes : 0;
      }
    }
  }
}

}  // namespace

Assembly assemble(Graph graph, std::span<const DeviceProfile> devices, const HostProfile& host,
                  const Choices& choices) {
  rewrite(graph, devices, choices);
  Plan plan{.graph = std::move(graph), .seats = choices.seats};
  for (const DeviceProfile& device : devices) plan.devices.push_back({.profile = device});
  Draft draft{.timeline = make_timeline(plan.graph, choices.placement, devices, choices.seats),
              .homes = make_bundles(plan, choices.placement)};
  gather_demands(plan, draft);

  const Space host_space = pack_place(draft.timeline, kHost);
  plan.host_bytes = host_space.fixed_bytes + std::ranges::max(host_space.activation_bytes);
  plan.bounce_bytes = kLeastBounce;
  Needs needs{std::vector<int64_t>(devices.size()), std::vector<int64_t>(devices.size()), plan.fixed_host_bytes()};
  bool fits = needs.host_bytes <= host.limit_bytes;
  std::vector<Space> spaces;
  for (int device = 0; device < std::ssize(devices); ++device) {
    const Capabilities& can = devices[device].capabilities;
    Space& space = spaces.emplace_back(pack_place(draft.timeline, device));
    space.fixed_bytes += plan.devices[device].workspace.size();
    space.page_bytes = std::max(can.page_bytes, kAlignment);
    space.capacity = (devices[device].limit_bytes - can.context_bytes) / space.page_bytes * space.page_bytes;
    const std::vector<int64_t> least = least_arena(space, draft.demands[device]);
    for (size_t stage = 0; stage < least.size(); ++stage) {
      int64_t& need = (plan.graph.stages[stage].loops ? needs.in_loops : needs.elsewhere)[device];
      need = std::max(need, least[stage] + can.context_bytes);
    }
    fits = fits && needs.device_bytes(device) <= devices[device].limit_bytes;
  }
  if (!fits) return {std::move(needs), std::nullopt};

  anchor(draft.timeline, kHost, host_space, plan.host_bytes);
  for (int device = 0; device < std::ssize(devices); ++device) {
    Residence residence = settle(spaces[device], plan.graph.stages, draft.demands[device], choices.ring_bundles);
    DevicePlan& planned = plan.devices[device];
    planned.arena_bytes = residence.arena_bytes;
    planned.workspace = {residence.arena_bytes - planned.workspace.size(), residence.arena_bytes};
    anchor(draft.timeline, device, spaces[device], residence.arena_bytes);
    draft.rings.push_back(std::move(residence.rings));
  }
  // A small part of what is spare, since other groups need theirs, and weights that stream want the rest.
  const int64_t spare = (host.limit_bytes - plan.host_bytes) / (32 * std::ssize(devices)) / kAlignment * kAlignment;
  for (const Bundle& bundle : plan.bundles) {
    plan.bounce_bytes = std::max(plan.bounce_bytes, std::min({bundle.bytes, kMostBounce, spare}));
  }
  choose_sources(plan, draft, host.limit_bytes - plan.fixed_host_bytes());
  emit_instructions(plan, draft, host);
  return {std::move(needs), std::move(plan)};
}

}  // namespace tandem
