// A request's fields as a JSON object. It reads parsed JSON, and knows nothing of files or routes.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string_view>

#include "request/request.h"

namespace tandem {

/// Sets the fields that `object` gives, and returns their names. Keys have any letter case, a null leaves its field
/// as it is, a number may be in quotes, and an unknown key is an InputError.
std::set<std::string_view> set_fields(Request& request, const nlohmann::json& object);

}  // namespace tandem
