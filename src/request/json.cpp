#include "request/json.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/format.h"
#include "base/json_text.h"
#include "base/text.h"
#include "request/fields.h"

namespace tandem {
namespace {

using nlohmann::json;
using Kind = Field::Kind;

std::string text_for(const Field& field, const json& value) {
  if (value.is_string()) return value.get<std::string>();
  const bool takes_any_text = field.kind == Kind::Prose || field.kind == Kind::File || field.key == "name";
  if (takes_any_text || (field.kind == Kind::Word && field.value_name != "WxH" && !value.is_number())) {
    throw InputError("{}: expected a string, not a JSON {}", field.name, value.type_name());
  }
  // The field itself says what it expects.
  return as_typed(value);
}

/// In the table's order, whatever the object's.
std::map<const Field*, const json*> values_of(const json& object, std::string_view list = "") {
  std::map<const Field*, const json*> values;
  for (const auto& [key, value] : object.items()) {
    const Field& field = field_for(key, list);
    if (!value.is_null() && !values.emplace(&field, &value).second) {
      throw InputError("{} is given twice; remove one", field.name);
    }
  }
  return values;
}

void set_entry(Request& request, const Field& field, const json& value, size_t index) {
  if (value.is_object() && field.name == field.list) {
    const auto members = values_of(value, field.list);
    if (!members.contains(&field)) throw InputError("{}: an entry has no name", field.name);
    for (const auto& [member, given] : members) member->set(request, text_for(*member, *given), index);
  } else if (!value.is_null()) {
    field.set(request, text_for(field, value), index);
  }
}

}  // namespace

const Field& field_for(std::string_view key, std::string_view list) {
  std::string wanted = to_lower(trim(key));
  std::ranges::replace(wanted, '_', '-');
  std::vector<std::string> names;
  for (const Field& field : request_fields()) {
    if (!list.empty() && field.list != list) continue;
    if (names.emplace_back(list.empty() ? field.name : field.key) == wanted) return field;
  }
  const std::string hint = suggestion(key, names);
  throw InputError("unknown field {}{}{}", quote(key), list.empty() ? "" : formatted(" in {}", list),
                   hint.empty() ? "; the fields are " + join(names) : hint);
}

std::string as_typed(const json& value) {
  if (value.is_string()) return value;
  if (value.is_number_float()) {
    // From 2^53 on, such a number may have lost digits, so it is not taken as whole.
    const auto number = value.get<double>();
    if (number == std::trunc(number) && std::abs(number) < 0x1p53) return formatted("{:.0f}", number);
  }
  return json_text(value);
}

std::set<std::string_view> set_fields(Request& request, const json& object) {
  if (!object.is_object()) {
    throw InputError(R"(expected an object such as {{"prompt": "a cat"}}, not a JSON {})", object.type_name());
  }
  std::set<std::string_view> given;
  for (const auto& [field, value] : values_of(object)) {
    given.insert(field->name);
    if (field->name == field->list) field->clear(request);
    if (field->list.empty() || !value->is_array()) {
      set_entry(request, *field, *value, 0);
      continue;
    }
    for (size_t i = 0; i < value->size(); ++i) set_entry(request, *field, (*value)[i], i);
  }
  return given;
}

json to_json(const Request& request) {
  json object = {{"prompt", ""}};
  for (const Field& field : request_fields()) {
    for (size_t i = 0; i < field.count(request); ++i) {
      const std::optional<std::string> text = field.show(request, i);
      if (!text) continue;
      const bool is_bare = field.kind == Kind::Integer || field.kind == Kind::Number || field.kind == Kind::Flag;
      (field.list.empty() ? object[field.name] : object[field.list][i][field.key]) =
          is_bare ? json::parse(*text) : json(*text);
    }
  }
  return object;
}

}  // namespace tandem
