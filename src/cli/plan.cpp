#include <algorithm>
#include <iostream>

#include "base/format.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/progress_bar.h"
#include "engine/engine.h"

namespace tandem::cli {
namespace {

constexpr int kBarWidth = 40;
constexpr std::array kStrategies = {"whole", "guidance-split", "interleaved", "placed"};

/// Every device with the largest plan that it gets, which for an idle one is empty.
std::vector<DevicePlan> device_plans(const Deployment& deployment, std::span<const DeviceProfile> profiles) {
  std::vector<DevicePlan> devices;
  for (const DeviceProfile& profile : profiles) {
    DevicePlan& largest = devices.emplace_back(DevicePlan{.profile = profile});
    for (const Phase& phase : deployment.phases) {
      for (const Group& group : phase.groups) {
        for (const DevicePlan& device : group.plan->devices) {
          if (device.profile.id == profile.id && device.arena_bytes > largest.arena_bytes) largest = device;
        }
      }
    }
  }
  return devices;
}

Json device_map(const Group& group) {
  Json map = Json::object();
  for (const auto& [module, target] : DeviceMap::describe(group.plan->graph, group.placement, group.ids())) {
    map[module] =
        target.storage == Source::Checkpoint ? Json(target.id) : Json(target.storage == Source::Host ? "cpu" : "disk");
  }
  return map;
}

Json as_json(const Deployment& deployment, std::span<const DevicePlan> devices, int images) {
  const Phase& first = deployment.phases.front();
  Json json = {{"fits", true},
               {"groups", Json::array()},
               {"strategy", kStrategies.at(static_cast<size_t>(first.groups.front().strategy))},
               {"device_map", device_map(first.groups.front())},
               {"seconds_per_image", deployment.seconds() / images},
               {"devices", Json::array()},
               {"reasons", deployment.reasons}};
  for (const Group& group : first.groups) json["groups"].push_back(group.ids());
  for (const DevicePlan& device : devices) json["devices"].push_back(to_json(device));
  return json;
}

std::string memory_bar(const DevicePlan& device) {
  const auto cells = [&](int64_t bytes) {
    return std::lround(kBarWidth * static_cast<double>(bytes) /
                       static_cast<double>(std::max<int64_t>(1, device.profile.limit_bytes)));
  };
  std::string bar;
  for (int i = 0; i < kBarWidth; ++i)
    bar += i < cells(device.resident_weight_bytes) ? "█" : i < cells(device.planned_bytes()) ? "▓" : "░";
  return bar;
}

std::string as_text(const Deployment& deployment, std::span<const DevicePlan> devices, int images) {
  std::string text;
  for (const DevicePlan& device : devices) {
    text += formatted("Device {}: {}\n  {} {} of {}", device.profile.id, device.profile.name, memory_bar(device),
                      format_bytes(device.planned_bytes()), format_bytes(device.profile.limit_bytes));
    text +=
        device.arena_bytes > 0 ? formatted(", with {} of weights\n", format_bytes(device.resident_weight_bytes)) : "\n";
  }
  text += "  █ weights  ▓ activations, workspace and context  ░ free\n\n";
  for (const std::string& reason : deployment.reasons) text += reason + "\n";
  text += formatted("Predicted: {:.2f} s an image", deployment.seconds() / images);
  text += images > 1 ? formatted(", {:.2f} s for all {}.\n", deployment.seconds(), images) : ".\n";
  const Group& group = deployment.phases.front().groups.front();
  if (!group.placement.modules.empty()) text += "With --json, this prints a device map that --device-map takes.\n";
  return text;
}

}  // namespace

void plan(const Arguments& arguments) {
  const std::vector<Request> requests = arguments.requests();
  ProgressBar bar;
  EngineOptions options = bar.showing_downloads(arguments.engine);
  options.checkpoint.need_weights = false;
  Engine engine(options);
  bar.erase();
  try {
    const Deployment deployment = engine.plan(requests);
    const std::vector<DevicePlan> devices = device_plans(deployment, engine.hardware().profiles());
    const int images = static_cast<int>(requests.size());
    std::cout << (arguments.json ? to_text(as_json(deployment, devices, images))
                                 : as_text(deployment, devices, images));
  } catch (const DoesNotFit& refusal) {
    const Json largest = refusal.largest_size ? Json(to_string(*refusal.largest_size)) : Json();
    if (arguments.json)
      std::cout << to_text({{"fits", false}, {"minimum_bytes", refusal.minimum_bytes}, {"largest_size", largest}});
    throw;
  }
}

}  // namespace tandem::cli
