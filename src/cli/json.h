// The JSON that commands print.
#pragma once

#include <nlohmann/json.hpp>

#include "base/json_text.h"

namespace tandem::cli {

using Json = nlohmann::ordered_json;

inline std::string to_text(const Json& json) { return json_text(json, 2) + "\n"; }

}  // namespace tandem::cli
