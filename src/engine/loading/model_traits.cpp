#include "engine/loading/model_traits.h"

#include <mutex>

#include "base/log.h"
#include "base/lru_cache.h"
#include "base/text.h"
#include "hub/repository.h"
#include "request/request.h"
#include "weights/catalog/model_files.h"
#include "weights/checkpoint/files.h"
#include "weights/checkpoint/single_file.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxKnownModels = 4096;
/// A transformer's token is 2x2 latents.
constexpr int kTransformerSideMultiple = 2 * kSideMultiple;

ModelTraits of_a_transformer(Architecture architecture, Config transformer) {
  return {.architecture = architecture,
          .embeds_guidance = transformer.flag("guidance_embeds", false),
          .parts = needed_parts(architecture, transformer)};
}

ModelTraits of_a_file(const fs::path& path) {
  const SingleFile file = read_single_file(path);
  if (file.architecture == Architecture::Sdxl) return {};
  ModelTraits traits = of_a_transformer(file.architecture, Config(file.configs.at("transformer"), path));
  traits.lacks_type = !file.distilled;
  return traits;
}

ModelTraits of_a_folder(const fs::path& folder) {
  const auto config = [&](std::string_view component) {
    const fs::path file = folder / config_file(component);
    return Config(read_text(file, kMaxCheckpointText), file);
  };
  const Architecture architecture = architecture_of(config("model_index"));
  return architecture == Architecture::Sdxl ? ModelTraits() : of_a_transformer(architecture, config("transformer"));
}

ModelTraits of_a_hub_name(const std::string& name) {
  const auto has = [lower = to_lower(name)](std::string_view word) { return lower.find(word) != std::string::npos; };
  if (has("klein")) return {Architecture::Flux2Klein};
  if (has("flux")) return {Architecture::Flux, /*embeds_guidance=*/!has("schnell")};
  return {has("z-image") ? Architecture::ZImage : Architecture::Sdxl};
}

}  // namespace

int ModelTraits::side_multiple() const { return is_sdxl() ? kSideMultiple : kTransformerSideMultiple; }

fs::path local_copy_of(const std::string& path) {
  if (std::error_code absent; !is_hub_name(path) || fs::exists(path, absent)) return model_path(path);
  return HubRepository(path, HubSettings::from_environment()).cached().value_or(path);
}

ModelTraits model_traits(const std::string& path, const std::string& variant) {
  static std::mutex mutex;
  static LruCache<std::pair<std::string, size_t>, ModelTraits> known(kMaxKnownModels);
  try {
    const fs::path copy = local_copy_of(path);
    std::error_code absent;
    if (is_hub_name(path) && !fs::exists(copy, absent)) return of_a_hub_name(path);
    const size_t version = files_version(copy, variant);
    const std::scoped_lock lock(mutex);
    return known.get({copy, version},
                     [&] { return fs::is_directory(copy, absent) ? of_a_folder(copy) : of_a_file(copy); });
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return {};
  }
}

}  // namespace tandem
