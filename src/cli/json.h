// The JSON that commands print.
#pragma once

#include <nlohmann/json.hpp>

#include "plan/plan.h"

namespace tandem::cli {

using Json = nlohmann::ordered_json;

/// A path may hold bytes that are not UTF-8, which must not cost the whole report.
inline std::string to_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

inline Json to_json(const DevicePlan& device) {
  return {{"id", device.profile.id},
          {"name", device.profile.name},
          {"limit_bytes", device.profile.limit_bytes},
          {"planned_bytes", device.planned_bytes()},
          {"resident_weight_bytes", device.resident_weight_bytes},
          {"streamed_bytes_per_step", device.streamed_bytes_per_step}};
}

}  // namespace tandem::cli
