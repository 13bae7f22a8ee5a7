// How the devices would make some images, or why they cannot, as `plan --json` and the server report it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "engine/planning/refusal.h"

namespace tandem {

struct PlanSummary {
  explicit PlanSummary(std::span<const DeviceProfile> profiles);

  /// Counts `count` more images, at the pace of this deployment.
  void add(const Deployment& deployment, int count);

  Wave first_wave;
  /// Every device with the largest plan that it gets, which for an idle one is empty.
  std::vector<DevicePlan> devices;
  std::vector<std::string> reasons;
  int images = 0;
  double seconds = 0;
  /// Then `images` is a rounded figure.
  bool is_for_a_changing_queue = false;
};

nlohmann::ordered_json to_json(const Mesh& mesh);
nlohmann::ordered_json to_json(const DevicePlan& device);

/// `indent` is as for `json::dump`: -1 is one line.
std::string plan_as_json(const PlanSummary& summary, int indent = -1);
std::string refusal_as_json(const DoesNotFit& refusal, int indent = -1);

}  // namespace tandem
