#include "request/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"
#include "request/fields.h"

namespace tandem {
using nlohmann::json;
namespace {

const Field& field_for(std::string_view key) {
  const auto fields = request_fields();
  const auto found = std::ranges::find(fields, to_lower(trim(key)), &Field::name);
  if (found != fields.end()) return *found;

  std::vector<std::string> names;
  for (const Field& field : fields) names.emplace_back(field.name);
  const std::string hint = suggestion(key, names);
  throw InputError("unknown field {}{}", quote(key), hint.empty() ? "; the fields are " + join(names) : hint);
}

std::string text_for(const Field& field, const json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (field.is_prose()) throw InputError("{}: expected a string, not a JSON {}", field.name, value.type_name());
  if (value.is_number_float()) {
    // Spreadsheets write 30 as 30.0. From 2^53 on, such a number may have lost digits, so it is not taken as whole.
    const auto number = value.get<double>();
    if (number == std::trunc(number) && std::abs(number) < 0x1p53) return formatted("{:.0f}", number);
  }
  // No field reads a list, an object or a boolean, so the field itself says what it expects.
  return value.dump();
}

}  // namespace

std::set<std::string_view> set_fields(Request& request, const json& object) {
  if (!object.is_object()) {
    throw InputError(R"(expected an object such as {{"prompt": "a cat"}}, not a JSON {})", object.type_name());
  }
  std::set<std::string_view> given;
  for (const auto& [key, value] : object.items()) {
    const Field& field = field_for(key);
    if (value.is_null()) continue;
    if (!given.insert(field.name).second) throw InputError("{} is given twice; remove one", field.name);
    field.set(request, text_for(field, value));
  }
  return given;
}

}  // namespace tandem
