#include "server/a1111/lists.h"

namespace tandem {
namespace {

constexpr int kControlNetApiVersion = 2;

/// An object for each name, with that name under every one of `keys`.
Json entries(const std::vector<std::string>& names, std::initializer_list<const char*> keys) {
  Json list = Json::array();
  for (const std::string& name : names) {
    Json& entry = list.emplace_back();
    for (const char* key : keys) entry[key] = name;
  }
  return list;
}

Json samplers() {
  Json list = Json::array();
  for (const Sampler sampler : all_samplers()) {
    list.push_back(
        {{"name", a1111_name(sampler)}, {"aliases", Json::array({name_of(sampler)})}, {"options", Json::object()}});
  }
  return list;
}

Json schedulers() {
  Json list = Json::array({{{"name", "automatic"}, {"label", "Automatic"}}});
  for (const Schedule schedule : all_schedules())
    list.push_back({{"name", name_of(schedule)}, {"label", a1111_name(schedule)}});
  return list;
}

Json checkpoints(const JobService& service) {
  Json list = Json::array();
  for (const ListedModel& model : service.models(ModelKind::Checkpoint)) {
    if (!model.problem.empty()) continue;
    list.push_back({{"title", model.name},
                    {"model_name", model.name},
                    {"filename", model.name},
                    {"hash", nullptr},
                    {"sha256", nullptr},
                    {"config", nullptr},
                    {"family", name_of(model.families.at(0))}});
  }
  return list;
}

/// Forge's one list of VAEs and text encoders.
Json modules(const JobService& service) {
  std::vector<std::string> names = service.names(ModelKind::Vae);
  std::ranges::copy(service.names(ModelKind::TextEncoder), std::back_inserter(names));
  return entries(names, {"model_name", "filename"});
}

Json upscalers(const JobService& service) {
  std::vector<std::string> names = {"None", std::string(kLanczos)};
  std::ranges::copy(service.names(ModelKind::Upscaler), std::back_inserter(names));
  return entries(names, {"name"});
}

Json loras(const JobService& service) {
  Json list = Json::array();
  for (const ListedModel& lora : service.models(ModelKind::Lora)) {
    if (!lora.problem.empty()) continue;
    // Clients put the alias in prompts, so it is the name that no other LoRA can have.
    Json metadata = lora.alias.empty() ? Json::object() : Json{{"ss_output_name", lora.alias}};
    Json families = Json::array();
    for (const Architecture family : lora.families) families.push_back(name_of(family));
    list.push_back({{"name", lora.name},
                    {"alias", lora.name},
                    {"path", lora.name},
                    {"metadata", std::move(metadata)},
                    {"families", std::move(families)}});
  }
  return list;
}

Json embeddings(const JobService& service) {
  Json loaded = Json::object();
  for (const std::string& name : service.names(ModelKind::Embedding))
    loaded[std::filesystem::path(name).filename().string()] = Json::object();
  return {{"loaded", std::move(loaded)}, {"skipped", Json::object()}};
}

Json memory(const JobService& service) {
  const auto amounts = [](int64_t used, int64_t total) {
    return Json{{"free", total - used}, {"used", used}, {"total", total}};
  };
  int64_t used = 0;
  int64_t total = 0;
  for (const auto& [id, device] : service.status_store.read().devices) {
    if (device.info.at("kind") != "cuda") continue;
    used += device.used_bytes;
    total += device.info.at("total_bytes").get<int64_t>();
  }
  const HostMemory host = host_memory();
  return {{"ram", amounts(host.total - host.available, host.total)},
          {"cuda", total > 0 ? Json{{"system", amounts(used, total)}} : Json{{"error", "unavailable"}}}};
}

Json control_models(const JobService& service) {
  std::vector<std::string> names = service.names(ModelKind::ControlNet);
  std::ranges::copy(service.names(ModelKind::IpAdapter), std::back_inserter(names));
  return {{"model_list", names}};
}

}  // namespace

void add_a1111_lists(Router& router, const JobService& service) {
  const auto live = [&](const std::string& path, Json (*make)(const JobService&)) {
    router.get(path, [&service, make](const HttpCall&) { return json_reply(make(service)); });
  };
  const auto fixed = [&](const std::string& path, const Json& json) {
    router.get(path, [reply = json_reply(json)](const HttpCall&) { return reply; });
  };
  live("/sdapi/v1/sd-models", checkpoints);
  live("/sdapi/v1/sd-modules", modules);
  live("/sdapi/v1/sd-vae",
       [](const JobService& d) { return entries(d.names(ModelKind::Vae), {"model_name", "filename"}); });
  live("/sdapi/v1/upscalers", upscalers);
  live("/sdapi/v1/loras", loras);
  live("/sdapi/v1/embeddings", embeddings);
  live("/sdapi/v1/memory", memory);
  live("/controlnet/model_list", control_models);

  fixed("/sdapi/v1/samplers", samplers());
  fixed("/sdapi/v1/schedulers", schedulers());
  fixed("/sdapi/v1/latent-upscale-modes", entries({"Latent"}, {"name"}));
  // Unless webuiapi sees the second name, it sends one call's ControlNet units again with the next.
  const Json scripts = Json::array({"controlnet", "controlnet m2m", "adetailer"});
  fixed("/sdapi/v1/scripts", {{"txt2img", scripts}, {"img2img", scripts}});
  fixed("/sdapi/v1/cmd-flags", Json::object());
  for (const char* name : {"prompt-styles", "hypernetworks", "face-restorers", "extensions"})
    fixed(std::string("/sdapi/v1/") + name, Json::array());
  fixed("/controlnet/version", {{"version", kControlNetApiVersion}});
  fixed("/controlnet/module_list", {{"module_list", Json::array({"none", "canny", "ip-adapter-auto"})}});
}

}  // namespace tandem
