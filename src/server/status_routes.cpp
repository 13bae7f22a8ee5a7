#include "base/text.h"
#include "engine/planning/policy.h"
#include "request/json.h"
#include "server/body.h"
#include "server/routes.h"

namespace tandem {
namespace {

/// The plan stays text, because its device map is in running order.
Reply placement(const StatusStore& status_store) {
  const EngineStatus status = status_store.read();
  return {200, "application/json", formatted(R"({{"mode":{},"plan":{}}})", to_text(status.mode), status.plan)};
}

Reply change_placement(JobService& service, const HttpCall& call) {
  const Json body = parse_object(call.body);
  const std::string mode = to_lower(trim(text_in(body, "mode")));
  if (body.size() != 1 || mode.empty())
    throw InputError(R"(expected {{"mode": "auto"}}, or replicate, rows or shard, and nothing else)");
  parse_policy({.mode = mode});
  service.executor.set_mode(mode);
  std::string plan = "null";
  try {
    if (service.status_store.read().state == EngineState::Ready) plan = service.plan(service.defaults(), call);
  } catch (const Error& error) {
    // The mode is still set, for jobs that name another model.
    plan = to_text({{"fits", false}, {"message", error.what()}});
  }
  service.status_store.change([&](EngineStatus& status) { status.plan = plan; });
  return placement(service.status_store);
}

template <class Enum>
Json choices(std::span<const Enum> all) {
  Json list = Json::array();
  for (const Enum each : all) list.push_back({{"name", name_of(each)}, {"label", a1111_name(each)}});
  return list;
}

Json models(const JobService& service) {
  constexpr std::pair<const char*, ModelKind> kLists[] = {
      {"checkpoints", ModelKind::Checkpoint},    {"vaes", ModelKind::Vae},
      {"text_encoders", ModelKind::TextEncoder}, {"loras", ModelKind::Lora},
      {"embeddings", ModelKind::Embedding},      {"controlnets", ModelKind::ControlNet},
      {"ip_adapters", ModelKind::IpAdapter},     {"instantid", ModelKind::InstantId},
      {"upscalers", ModelKind::Upscaler},        {"wildcards", ModelKind::Wildcard}};
  Json lists = {{"default", service.default_model()},
                {"samplers", choices(all_samplers())},
                {"schedules", choices(all_schedules())},
                {"families", {{"checkpoints", Json::object()}, {"loras", Json::object()}}},
                {"unusable", Json::array()}};
  for (const auto& [key, kind] : kLists) {
    lists[key] = Json::array();
    for (const ListedModel& model : service.models(kind)) {
      if (model.problem.empty()) {
        lists[key].push_back(model.name);
        for (const Architecture family : model.families) lists["families"][key][model.name].push_back(name_of(family));
      } else {
        lists["unusable"].push_back({{"kind", key}, {"name", model.name}, {"reason", model.problem}});
      }
    }
  }
  return lists;
}

Json defaults(const JobService& service, const HttpCall& call) {
  Request request = service.defaults();
  for (const char* field : {"model", "model-type"}) take(request, field, call.query, field);
  const Json usual = to_json(service.usual_settings(request));
  const ModelTraits model = service.traits(request.model);
  return {{"family", name_of(model.architecture)},
          {"side_multiple", model.side_multiple()},
          {"size", member(usual, "size")},
          {"steps", member(usual, "steps")},
          {"guidance", member(usual, "guidance")}};
}

Reply health(const JobService& service, KeyRing& named_keys) {
  const auto unwell = [](std::string_view state) { return json_reply({{"state", state}}, 503); };
  if (service.executor.is_draining()) return unwell("stopping");
  if (!service.queue.health().is_sound() || named_keys.now()->is_damaged) return unwell("storage_failed");
  const EngineStatus status = service.status_store.read();
  return json_reply({{"state", name_of(status.state)}}, status.can_serve() ? 200 : 503);
}

}  // namespace

void add_status_routes(Router& router, JobService& service, KeyRing& named_keys) {
  router.get("/api/v1/devices",
             [&](const HttpCall& call) { return json_reply(to_json(service.status_store.read(), call.owner())); });
  router.get("/api/v1/placement", [&](const HttpCall&) { return placement(service.status_store); });
  router.add(
      "PUT", "/api/v1/placement", [&](const HttpCall& call) { return change_placement(service, call); }, Access::Admin);
  router.get("/api/v1/models", [&](const HttpCall&) { return json_reply(models(service)); });
  router.get("/api/v1/defaults", [&](const HttpCall& call) { return json_reply(defaults(service, call)); });
  router.add("GET", "/healthz", [&](const HttpCall&) { return health(service, named_keys); }, Access::Public);
}

}  // namespace tandem
