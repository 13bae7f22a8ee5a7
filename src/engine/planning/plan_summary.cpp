#include "engine/planning/plan_summary.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/json_text.h"

namespace tandem {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kStrategies = {"whole", "guidance-split", "interleaved", "placed", "rows"};

Json groups_of(const Wave& wave) {
  Json groups = Json::array();
  for (const Group& group : wave.groups) groups.push_back(group.ids());
  return groups;
}

Json device_map(const Wave& wave) {
  const Group& group = wave.groups.front();
  Json map = Json::object();
  // Modules have no one device where rows are split, so the mesh stands for them.
  const Placement placement = group.plan->splits_rows ? Placement() : group.placement;
  for (const auto& [module, target] : DeviceMap::describe(group.plan->graph, placement, group.ids())) {
    map[module] = target.storage == WeightTier::Checkpoint ? Json(target.id)
                                                           : Json(target.storage == WeightTier::Host ? "cpu" : "disk");
  }
  // A map of modules cannot express replicas, so the groups are listed too.
  if (wave.groups.size() > 1 || group.strategy == Strategy::GuidanceSplit || group.plan->splits_rows) {
    map[DeviceMap::kGroupsKey] = groups_of(wave);
  }
  // The key holds for every group of its size. Without it, the planner finds each group's mesh again.
  const auto agrees = [&](const Group& other) {
    return other.plan->mesh == group.plan->mesh || other.plan->mesh.devices() != group.plan->mesh.devices();
  };
  if (group.plan->splits_rows && std::ranges::all_of(wave.groups, agrees))
    map[DeviceMap::kMeshKey] = to_json(group.plan->mesh);
  return map;
}

/// Which stage of a mesh has each module, in the form of a device map.
Json stage_map(const Group& group) {
  std::vector<int> stages(group.plan->mesh.stages);
  std::iota(stages.begin(), stages.end(), 0);
  Json map = Json::object();
  for (const auto& [module, stage] : DeviceMap::describe(group.plan->graph, group.placement, stages))
    map[module] = stage.id;
  return map;
}

}  // namespace

PlanSummary::PlanSummary(std::span<const DeviceProfile> profiles) {
  for (const DeviceProfile& profile : profiles) devices.push_back({.profile = profile});
}

void PlanSummary::add(const Deployment& deployment, int count) {
  if (images == 0) first_wave = deployment.waves.front();
  int planned_images = 0;
  for (const Wave& wave : deployment.waves) {
    planned_images += wave.images;
    for (const Group& group : wave.groups) {
      for (const DevicePlan& device : group.plan->devices) {
        DevicePlan& largest =
            *std::ranges::find(devices, device.profile.id, [](const DevicePlan& each) { return each.profile.id; });
        if (device.arena_bytes > largest.arena_bytes) largest = device;
      }
    }
  }
  reasons.insert(reasons.end(), deployment.reasons.begin(), deployment.reasons.end());
  images += count;
  seconds += deployment.seconds() * count / planned_images;
}

Json to_json(const Mesh& mesh) { return {{"cfg", mesh.cfg}, {"rows", mesh.rows}, {"stages", mesh.stages}}; }

Json to_json(const DevicePlan& device) {
  return {{"id", device.profile.id},
          {"name", device.profile.name},
          {"limit_bytes", device.profile.limit_bytes},
          {"planned_bytes", device.planned_bytes()},
          {"resident_weight_bytes", device.resident_weight_bytes},
          {"streamed_bytes_per_step", device.streamed_bytes_per_step},
          {"link_bytes_per_second", std::llround(device.profile.rates.upload)},
          {"rates_are_estimates", device.profile.is_estimated}};
}

std::string plan_as_json(const PlanSummary& summary, int indent) {
  const Wave& first = summary.first_wave;
  Json json = {{"fits", true},
               {"groups", groups_of(first)},
               {"strategy", kStrategies.at(static_cast<size_t>(first.groups.front().strategy))},
               {"mesh", to_json(first.groups.front().plan->mesh)},
               {"device_map", device_map(first)},
               {"seconds_per_image", summary.seconds / summary.images},
               {"devices", Json::array()},
               {"reasons", summary.reasons}};
  if (first.groups.front().plan->splits_rows) json["stage_map"] = stage_map(first.groups.front());
  for (const DevicePlan& device : summary.devices) json["devices"].push_back(to_json(device));
  return json_text(json, indent);
}

std::string refusal_as_json(const DoesNotFit& refusal, int indent) {
  return json_text(Json{{"fits", false},
                        {"minimum_bytes", refusal.minimum_bytes},
                        {"largest_size", refusal.largest_size ? Json(to_string(*refusal.largest_size)) : Json()},
                        {"message", refusal.what()}},
                   indent);
}

}  // namespace tandem
