#include "engine/loading/model_list.h"

#include <mutex>

#include "base/lru_cache.h"
#include "base/text.h"
#include "engine/loading/model_loader.h"
#include "engine/loading/model_traits.h"
#include "weights/catalog/model_files.h"
#include "weights/checkpoint/files.h"
#include "weights/checkpoint/text_encoders.h"
#include "weights/lora/family.h"

namespace tandem {
namespace {

/// As many as a catalog lists of one kind.
constexpr size_t kMaxVerdicts = 200'000;

class Inspector {
 public:
  explicit Inspector(const EngineOptions& options) : options_(with_paths(options)), loader_(options_) {}

  ListedModel inspect(ModelKind kind, const CatalogEntry& entry) {
    // These depend on other files too, and are few.
    if (kind == ModelKind::IpAdapter || kind == ModelKind::InstantId) return inspect_anew(kind, entry);
    static std::mutex mutex;
    static LruCache<std::tuple<ModelKind, std::string, size_t>, ListedModel> verdicts(kMaxVerdicts);
    const size_t version = files_version(entry.path, options_.checkpoint.variant);
    const std::scoped_lock lock(mutex);
    ListedModel model = verdicts.get({kind, entry.path, version}, [&] { return inspect_anew(kind, entry); });
    model.name = entry.name;
    return model;
  }

 private:
  static EngineOptions with_paths(EngineOptions options) {
    options.aliases.reset();
    return options;
  }

  ListedModel inspect_anew(ModelKind kind, const CatalogEntry& entry) {
    ListedModel model{entry.name, entry.path};
    try {
      open(kind, model);
    } catch (const Error& error) {
      model.problem = error.what();
    }
    return model;
  }

  void open(ModelKind kind, ListedModel& model) {
    CheckpointOptions options = options_.checkpoint;
    options.model = model.path;
    switch (kind) {
      case ModelKind::Checkpoint: inspect_checkpoint(options, model); break;
      case ModelKind::Vae: open_vae(options); break;
      case ModelKind::Embedding: read_embedding(model.path); break;
      case ModelKind::ControlNet: open_controlnet(options); break;
      case ModelKind::IpAdapter: loader_.check_image_encoder({model.path}); break;
      case ModelKind::ImageEncoder: open_image_encoder(options); break;
      case ModelKind::TextEncoder: open_text_encoders(options); break;
      case ModelKind::Upscaler: open_upscaler(model.path); break;
      case ModelKind::Wildcard: break;
      case ModelKind::InstantId: loader_.resolver().instantid(model.path, /*needs_detection=*/false); break;
      case ModelKind::Lora: {
        const TensorFile stored = read_tensor_file(model.path);
        model.alias = lora_alias(stored);
        check_lora(stored, model.path);
        if (const auto family = lora_family(stored.tensors))
          model.families.assign(family->fits.begin(), family->fits.end());
      }
    }
  }

  static void inspect_checkpoint(const CheckpointOptions& options, ListedModel& model) {
    const ModelTraits traits = model_traits(options.model, options.variant);
    // A request may name a transformer's other parts, so its file can run even if none are to be found.
    const bool is_transformer_file = !traits.is_sdxl() && names_a_file(model.path);
    model.draws_alone = is_transformer_file ? !traits.lacks_type : draws_alone(Checkpoint::open(options));
    model.families = {traits.architecture};
  }

  static bool draws_alone(const Checkpoint& checkpoint) {
    const bool has_vae = checkpoint.has("vae") || (checkpoint.is_single_file() && vae_beside(checkpoint.folder()));
    return draws_from_a_prompt(checkpoint) && has_vae;
  }

  EngineOptions options_;
  ModelLoader loader_;
};

}  // namespace

std::vector<ListedModel> list_models(const EngineOptions& options, ModelKind kind) {
  Inspector inspector(options);
  std::vector<ListedModel> models;
  for (const CatalogEntry& entry : options.catalog().list(kind)) models.push_back(inspector.inspect(kind, entry));
  return models;
}

std::string default_model(const EngineOptions& options) {
  if (!options.checkpoint.model.empty()) return options.checkpoint.model;
  Inspector inspector(options);
  std::optional<std::string> first_that_draws;
  std::optional<std::string> first_that_runs;
  for (const CatalogEntry& entry : options.catalog().list(ModelKind::Checkpoint)) {
    const ListedModel model = inspector.inspect(ModelKind::Checkpoint, entry);
    if (model.draws_alone && model.families.front() == Architecture::Sdxl) return model.name;
    if (model.draws_alone && !first_that_draws) first_that_draws = model.name;
    if (model.problem.empty() && !first_that_runs) first_that_runs = model.name;
  }
  return first_that_draws.value_or(first_that_runs.value_or(std::string(kDefaultModel)));
}

std::optional<std::filesystem::path> find_lora_by_alias(const EngineOptions& options, const std::string& alias) {
  std::vector<ListedModel> found = list_models(options, ModelKind::Lora);
  std::erase_if(found, [&](const ListedModel& lora) { return to_lower(lora.alias) != to_lower(trim(alias)); });
  if (found.size() > 1) {
    throw InputError("{} is what the trainers of {} LoRAs called them, such as {} and {}; give the name of one's file",
                     quote(alias), found.size(), quote(found[0].name), quote(found[1].name));
  }
  return found.empty() ? std::nullopt : std::optional(found.front().path);
}

}  // namespace tandem
