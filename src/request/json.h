// A request's fields as a JSON object. It reads parsed JSON, and knows nothing of files or routes.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

struct Field;

/// The field that a key stands for, in any letter case and with "_" for "-". With a `list`, it looks among the keys of
/// that list's entries. An unknown one is an InputError.
const Field& field_for(std::string_view key, std::string_view list = "");

/// A value as it would be typed on the command line. Spreadsheets and many clients write 30 as 30.0.
std::string as_typed(const nlohmann::json& value);

/// Sets the fields that `object` gives, and returns their names. Keys have any letter case and "_" for "-", a null
/// leaves its field as it is, a number may be in quotes, and an unknown key is an InputError.
///
/// A list of adapters replaces the request's. It is one entry or an array of them, each a name or an object. Its other
/// fields may also stand beside it, as on the command line: {"controlnet": "depth", "control-image": "room.png"}.
std::set<std::string_view> set_fields(Request& request, const nlohmann::json& object);

/// What `set_fields` reads back. Attachments appear by name, and adapters as arrays of objects.
nlohmann::json to_json(const Request& request);

}  // namespace tandem
