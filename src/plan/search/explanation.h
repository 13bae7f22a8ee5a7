// A deployment in words: what was chosen, and why.
#pragma once

#include "plan/search/planner.h"

namespace tandem {

/// `alone` is what the fastest device would do by itself, where the planner was free to choose that.
std::vector<std::string> explain(const Deployment& deployment, std::span<const DeviceProfile> devices,
                                 const Policy& policy, const std::optional<Group>& alone);

}  // namespace tandem
