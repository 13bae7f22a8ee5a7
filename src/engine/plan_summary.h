// A deployment, or its refusal, as `plan --json` and the server report it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "engine/refusal.h"

namespace tandem {

/// Every device with the largest plan that it gets, which for an idle one is empty.
std::vector<DevicePlan> device_plans(const Deployment& deployment, std::span<const DeviceProfile> profiles);

nlohmann::ordered_json to_json(const DevicePlan& device);

/// `indent` is as for `json::dump`: -1 is one line.
std::string plan_as_json(const Deployment& deployment, std::span<const DeviceProfile> profiles, int images,
                         int indent = -1);
std::string refusal_as_json(const DoesNotFit& refusal, int indent = -1);

}  // namespace tandem
