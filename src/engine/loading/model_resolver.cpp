#include "engine/loading/model_resolver.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "engine/loading/model_list.h"
#include "hub/repository.h"
#include "request/prompt.h"
#include "weights/catalog/model_files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// In the order of ModelKind.
constexpr std::array kKinds = {"model",        "VAE",        "LoRA",          "embedding",
                               "ControlNet",   "IP-Adapter", "image encoder", "InstantID folder",
                               "text encoder", "upscaler",   "wildcard"};
/// A1111 lists Real-ESRGAN's files under other names.
constexpr std::pair<std::string_view, std::string_view> kUpscalerNames[] = {
    {"R-ESRGAN 4x+", "RealESRGAN_x4plus"},
    {"R-ESRGAN 4x+ Anime6B", "RealESRGAN_x4plus_anime_6B"},
    {"R-ESRGAN 2x+", "RealESRGAN_x2plus"},
    {"R-ESRGAN General 4xV3", "realesr-general-x4v3"},
    {"R-ESRGAN General WDN 4xV3", "realesr-general-wdn-x4v3"},
    {"R-ESRGAN AnimeVideo", "realesr-animevideov3"}};
/// From an IP-Adapter's folder, as its authors lay theirs out.
constexpr std::array kEncoderFolders = {"image_encoder", "../image_encoder", "../models/image_encoder",
                                        "../sdxl_models/image_encoder"};

bool may_be_on_the_hub(ModelKind kind) {
  return kind == ModelKind::Checkpoint || kind == ModelKind::Vae || kind == ModelKind::ControlNet ||
         kind == ModelKind::ImageEncoder;
}

}  // namespace

std::string_view name_of(ModelKind kind) { return kKinds.at(static_cast<size_t>(kind)); }

std::vector<std::string> encoders_beside(const fs::path& adapter) {
  std::vector<std::string> paths;
  for (const char* relative : kEncoderFolders) {
    const fs::path path = fs::absolute(adapter.parent_path() / relative);
    if (std::error_code absent; fs::exists(path, absent)) paths.push_back(path);
  }
  return paths;
}

std::vector<fs::path> roots_around_aliases(const EngineOptions& options) {
  std::vector<fs::path> roots;
  for (const auto& [key, path] : options.aliases.value_or(Aliases())) {
    if (std::error_code absent; key.first != ModelKind::Checkpoint || !fs::is_regular_file(path, absent)) continue;
    std::ranges::copy(roots_around(path), std::back_inserter(roots));
  }
  return roots;
}

ModelResolver::ModelResolver(const EngineOptions& options) : options_(options), catalog_(options.catalog()) {}

void ModelResolver::refresh(const ResolvedFiles& files) {
  lookups_ = {.is_given = files.has_value()};
  for (const auto& [key, path] : files.value_or(Aliases())) {
    lookups_.paths[key] = resolve_path(path);
    lookups_.lists[key.first].push_back({key.second, path});
  }
}

ResolvedPath ModelResolver::resolve_path(std::string path) const {
  const size_t version = files_version(path, options_.checkpoint.variant);
  return {std::move(path), version};
}

const ResolvedPath& ModelResolver::find(ModelKind kind, const std::string& name) {
  const auto known = lookups_.paths.find({kind, name});
  if (known != lookups_.paths.end()) return known->second;
  return lookups_.paths[{kind, name}] = resolve_path(look_up(kind, name));
}

std::string ModelResolver::look_up(ModelKind kind, std::string name) {
  const bool is_alias = options_.aliases && options_.aliases->contains({kind, name});
  const bool may_be_a_path = kind != ModelKind::Wildcard && (is_alias || !options_.aliases);
  for (const auto& [listed_as, file] : kUpscalerNames) {
    if (kind == ModelKind::Upscaler && name == listed_as) name = file;
  }
  if (is_alias) name = options_.aliases->at({kind, name});
  if (may_be_a_path && kind == ModelKind::Checkpoint && name == kMiniature) return name;
  std::error_code absent;
  const bool exists = may_be_a_path && fs::exists(name, absent);
  // A folder with a model's bare name is more likely to hold its pictures than to be it. "./name" says otherwise.
  if (exists && (name.find('/') != std::string::npos || !fs::is_directory(name, absent))) return name;
  if (const auto path = find_entry(listed(kind), name)) return *path;
  if (exists) return name;
  if (const auto path = kind == ModelKind::Lora ? find_lora_by_alias(options_, name) : std::nullopt) return *path;
  // Whoever opens it has more to say of a path that is wrong.
  const bool scanned = !catalog_.folders().empty();
  if (may_be_a_path && may_be_on_the_hub(kind) && (!scanned || is_hub_name(name))) return name;
  std::vector<std::string> names;
  for (const CatalogEntry& entry : listed(kind)) names.push_back(entry.name);
  throw UnknownName("there is no {} {}{}{}", name_of(kind), quote(name),
                    kind == ModelKind::Wildcard ? " in the folder wildcards under --models-dir"
                    : !may_be_a_path            ? " among those listed"
                    : scanned                   ? ", as a path or under --models-dir"
                                                : "; give its path, or a --models-dir that holds it",
                    suggestion(name, names));
}

Aliases ModelResolver::named_files(const Request& request) {
  Aliases files;
  const auto check_name = [&](ModelKind kind, const std::string& name) {
    if (!name.empty()) files[{kind, name}] = find(kind, name).path;
  };
  if (request.needs_model()) check_name(ModelKind::Checkpoint, request.model);
  check_name(ModelKind::Checkpoint, request.refiner);
  if (request.vae != kNoVae) check_name(ModelKind::Vae, request.vae);
  for (const TextEncoderUse& each : request.text_encoders) check_name(ModelKind::TextEncoder, each.name);
  check_name(ModelKind::InstantId, request.instantid);
  for (const LoraUse& lora : all_loras(request)) check_name(ModelKind::Lora, lora.name);
  for (const LoraUse& lora : all_loras({.prompt = request.detailer_prompt, .literal = request.literal}))
    check_name(ModelKind::Lora, lora.name);
  for (const std::string& upscaler : {request.upscaler, request.hires_upscaler}) {
    if (upscaler != kLanczos) check_name(ModelKind::Upscaler, upscaler);
  }
  for (const EmbeddingUse& embedding : request.embeddings) check_name(ModelKind::Embedding, embedding.name);
  for (const Control& control : request.controls) check_name(ModelKind::ControlNet, control.name);
  for (const ImagePrompt& prompt : request.image_prompts) {
    check_name(ModelKind::IpAdapter, prompt.name);
    check_name(ModelKind::ImageEncoder, prompt.encoder);
  }
  return files;
}

std::vector<std::string> ModelResolver::list_paths(ModelKind kind) {
  std::vector<std::string> paths;
  for (const auto& [key, path] : options_.aliases.value_or(Aliases())) {
    if (key.first == kind) paths.push_back(find(kind, key.second).path);
  }
  for (const CatalogEntry& entry : listed(kind)) paths.push_back(entry.path);
  if (kind == ModelKind::TextEncoder || kind == ModelKind::Vae) {
    std::set<fs::path> roots;
    for (const std::string& model : list_paths(ModelKind::Checkpoint)) {
      if (std::error_code absent; !fs::is_regular_file(model, absent)) continue;
      std::ranges::copy(roots_around(model), std::inserter(roots, roots.end()));
    }
    for (const fs::path& root : roots) {
      for (const CatalogEntry& entry : Catalog({root}).list(kind)) paths.push_back(entry.path);
    }
  }
  if (kind != ModelKind::ImageEncoder) return paths;
  for (const CatalogEntry& adapter : listed(ModelKind::IpAdapter))
    std::ranges::copy(encoders_beside(adapter.path), std::back_inserter(paths));
  return paths;
}

const std::vector<CatalogEntry>& ModelResolver::listed(ModelKind kind) {
  if (!lookups_.is_given && !lookups_.lists.contains(kind)) lookups_.lists[kind] = catalog_.list(kind);
  return lookups_.lists[kind];
}

const ResolvedPath& ModelResolver::model_path_of(const std::string& name) {
  if (name.empty() && lookups_.default_model.empty()) lookups_.default_model = default_model(options_);
  return find(ModelKind::Checkpoint, name.empty() ? lookups_.default_model : name);
}

const InstantIdFiles& ModelResolver::instantid(const std::string& name, bool needs_detection) {
  const std::pair key(name, needs_detection);
  if (!lookups_.instantid.contains(key)) {
    // For a folder that is missing, `find_instantid` says where to get the files.
    const bool is_a_path = !options_.aliases && !catalog_.find(ModelKind::InstantId, name);
    lookups_.instantid[key] =
        find_instantid(is_a_path ? name : find(ModelKind::InstantId, name).path, catalog_, needs_detection);
  }
  return lookups_.instantid[key];
}

}  // namespace tandem
