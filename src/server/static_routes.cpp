#include "request/fields.h"
#include "server/embedded.h"
#include "server/routes.h"

namespace tandem {
namespace {

constexpr const char* kPolicy =
    "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'";

std::string media_type(const std::filesystem::path& file) {
  const std::map<std::string, std::string> types = {{".html", "text/html; charset=utf-8"},
                                                    {".css", "text/css; charset=utf-8"},
                                                    {".js", "text/javascript; charset=utf-8"},
                                                    {".json", "application/json"},
                                                    {".svg", "image/svg+xml"}};
  return types.at(file.extension());
}

Json schema_of(const Field& field) {
  using Kind = Field::Kind;
  const char* type = field.kind == Kind::Integer  ? "integer"
                     : field.kind == Kind::Number ? "number"
                     : field.kind == Kind::Flag   ? "boolean"
                                                  : "string";
  Json schema = {{"type", type}};
  if (!field.help.empty()) schema["description"] = field.help;
  if (field.kind == Kind::File) schema["contentEncoding"] = "base64";
  return schema;
}

/// The request's fields are declared once, in their table, so the file leaves them out.
std::string complete_description(std::string_view file) {
  Json description = Json::parse(file);
  description["info"]["version"] = version();
  Json& properties = description["components"]["schemas"]["Request"]["properties"];
  for (const Field& field : request_fields()) {
    if (field.list.empty()) {
      properties[field.name] = schema_of(field);
      continue;
    }
    Json& list = properties[field.list];
    list["type"] = "array";
    if (field.name == field.list) {
      list["items"] = {{"type", "object"}, {"required", Json::array({field.key})}, {"additionalProperties", false}};
    }
    list["items"]["properties"][field.key] = schema_of(field);
  }
  return description.dump(2);
}

}  // namespace

void add_static_routes(Router& router) {
  for (const auto& [name, content] : embedded_files()) {
    const Reply reply{200,
                      media_type(name),
                      name == "openapi.json" ? complete_description(content) : std::string(content),
                      {{"Content-Security-Policy", kPolicy}, {"Referrer-Policy", "same-origin"}}};
    router.add(
        "GET", name == "index.html" ? "/" : "/" + name, [reply](const HttpCall&) { return Reply(reply); },
        Access::Public);
  }
}

}  // namespace tandem
