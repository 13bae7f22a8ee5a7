// The JSON that commands print.
#pragma once

#include <nlohmann/json.hpp>

namespace tandem::cli {

using Json = nlohmann::ordered_json;

/// A path may hold bytes that are not UTF-8, which must not cost the whole report.
inline std::string to_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace tandem::cli
