#include "request/defaults.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/config.h"
#include "base/error.h"
#include "base/text.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {
namespace {

constexpr auto kOpenFields =
    std::to_array<std::string_view>({"negative", "size", "steps", "guidance", "guidance-rescale", "schedule", "sampler",
                                     "clip-skip", "prediction", "model-type"});

bool is_open(std::string_view name) { return std::ranges::count(kOpenFields, name) > 0; }

}  // namespace

Request parse_defaults(std::string_view json, const std::string& source) {
  const nlohmann::json object = parse_json(json, source);
  Request defaults;
  try {
    for (const std::string_view name : set_fields(defaults, object)) {
      if (!is_open(name)) throw InputError("a model cannot set {}, but only {}", name, join(kOpenFields));
    }
  } catch (const InputError& error) {
    throw InputError("{}: {}", source, error.what());
  }
  return defaults;
}

Request fill_defaults(Request request, const Request& defaults) {
  const bool has_a_shape = request.image || !request.controls.empty() || request.face || !request.references.empty();
  for (const Field& field : request_fields()) {
    if (!is_open(field.name) || field.show(request, 0) || (field.name == "size" && has_a_shape)) continue;
    if (const auto value = field.show(defaults, 0)) field.set(request, *value);
  }
  return request;
}

Request without_open_fields(Request request) {
  nlohmann::json fields = to_json(request);
  for (const std::string_view name : kOpenFields) fields.erase(name);
  request = {};
  set_fields(request, fields);
  return request;
}

}  // namespace tandem
