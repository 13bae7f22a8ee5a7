#include "engine/loading/model_cache.h"

#include "base/log.h"
#include "engine/loading/precisions.h"
#include "engine/planning/policy.h"
#include "request/fields.h"
#include "request/values.h"
#include "vision/mask.h"

namespace tandem {
namespace {

void note_hub_sources(const ModelParts& parts, Notes& notes) {
  const auto note = [&](const auto& part) {
    if (part.repository.empty()) return;
    notes.revisions[part.repository] = part.commit;
    if (!part.warning.empty()) notes.warnings.push_back(part.warning);
  };
  note(parts.checkpoint->hub());
  if (parts.refiner) note(parts.refiner->hub());
  if (parts.vae) note(parts.vae->hub);
  for (const auto& network : parts.controls) note(network->hub);
  for (const auto& network : parts.image_encoders) note(network->hub);
}

void add_bundled_embeddings(const Lora& lora, const Request& request, Embeddings& embeddings) {
  const std::string prompts = request.prompt + "\n" + request.negative.value_or("");
  for (const auto& [word, embedding] : lora.embeddings()) {
    if (find_word(prompts, word) == std::string::npos) continue;
    embeddings.push_back(std::make_shared<const Embedding>(
        Embedding{word, "a LoRA's embedding " + word, embedding.vectors, embedding.values}));
  }
}

std::map<std::string, std::string> file_identities(Request request) {
  std::map<std::string, std::string> identities;
  for (const auto& [field, file] : attachments_of(request)) {
    if (!file->content) identities[file->name] = File::open(file->name).identity();
  }
  return identities;
}

void warn_of_unused_inputs(const ImageInputs& image, Warnings& warnings) {
  const Request& request = image.request();
  const DecodedInputs& decoded = image.decoded();
  if (!request.negative.value_or("").empty() && image.key().cfg_branches == 1) {
    warnings.emplace_back(*request.guidance <= 1
                              ? "the negative prompt has no effect at a guidance of 1 or less"
                              : "the negative prompt has no effect, as this model embeds its guidance");
  }
  if (const std::optional<int> tokens = image.tokens().cut_at) {
    warnings.push_back(
        formatted("this model reads only the first {} tokens of a prompt; the rest has no effect", *tokens));
  }
  if (request.mask && request.no_overlay && is_blank(*decoded.mask, *request.mask_mode)) {
    warnings.push_back(formatted("{} selects nothing, so nothing is repainted", request.mask->name));
  }
}

/// What a single file is taken for, unless the request itself says.
std::string type_choice(const Request& given, const Request& filled, const Checkpoint& model) {
  if (given.model_type || !model.is_single_file() || (!filled.model_type && !model.is_distilled())) return "";
  const ModelType type =
      filled.model_type.value_or(model.is_distilled() == true ? ModelType::Distilled : ModelType::Base);
  return formatted("{} is a {} {} model, by {}.", model.name(), name_of(type), name_of(model.architecture()),
                   filled.model_type ? "its .tandem.json" : model.variant_source());
}

}  // namespace

ModelCache::ModelCache(const EngineOptions& options, const Hardware& hardware)
    : hardware_(hardware),
      precision_(parse_precision(options.precision)),
      need_weights_(options.checkpoint.need_weights),
      loader_(options) {}

std::shared_ptr<const Model> ModelCache::model(const ModelParts& parts) {
  return models_.get(parts, [&] {
    AssembledModel all = assemble_model(parts);
    Precisions precisions = choose_precisions(all, precision_, hardware_);
    for (const auto& [component, precision] : precisions.own)
      all.identity.append(component).append(name_of(precision.quantised.value_or(precision.storage)));
    for (const std::string& layer : precisions.unquantised_layers) all.identity += layer;
    const auto spec =
        specs_.get(all.identity, [&] { return std::make_shared<ModelSpec>(all.family, std::move(precisions)); });

    std::set<std::string> text_encoders;
    for (const auto& [component, type] : all.stored_types) {
      if (all.family->role_of(component) == ComponentRole::TextEncoder) text_encoders.insert(component);
    }
    WeightSet stored(std::make_shared<TensorMap>(std::move(all.tensors)), parts.checkpoint->folder(), text_encoders);
    auto made =
        std::make_shared<const Model>(parts.checkpoint->name(), spec, std::move(all.tokenizers), std::move(stored));
    if (need_weights_) made->check_weights();
    return made;
  });
}

ModelCache::Loras ModelCache::loras(const Request& request, const ModelParts& parts) {
  Loras loras;
  for (const LoraUse& use : all_loras(request)) {
    if (auto lora = loader_.lora(use.name, parts.checkpoint)) {
      loras.emplace_back(std::move(lora), use.scale, use.text_scale.value_or(use.scale));
    }
  }
  return loras;
}

std::shared_ptr<const WeightSet> ModelCache::weights(const Loras& loras, const std::shared_ptr<const Model>& model) {
  return weight_sets_.get({model, loras}, [&] {
    auto merged = std::make_shared<WeightSet>(model->weights);
    for (const auto& [lora, denoiser, text] : loras) merged->add(lora, {denoiser, text});
    return merged;
  });
}

Task ModelCache::task(const Request& request, bool previews) {
  auto identities = file_identities(request);
  // The quickest to fail come first.
  DecodedInputs decoded;
  image_cache_.add_pictures(request, decoded);
  Request checked = request;
  if (request.is_masked()) checked.mask_mode = request.mask ? check_mask(request, decoded) : MaskMode::White;
  std::function<InstantIdFiles()> face_models;
  if (need_weights_)
    face_models = [&] { return loader_.resolver().instantid(request.instantid, /*needs_detection=*/true); };
  image_cache_.add_faces(request, decoded, face_models);

  Task task = request.is_postprocessed() ? postprocessed_task(checked, decoded, previews)
                                         : drawing_task(checked, decoded, previews);
  task.file_identities = std::move(identities);
  return task;
}

Task ModelCache::drawing_task(const Request& request, DecodedInputs decoded, bool previews) {
  Task task;
  const Request filled = loader_.with_defaults(request);
  const ModelParts parts = loader_.parts(filled);
  task.model = model(parts);
  const Loras used = loras(filled, parts);
  task.weights = weights(used, task.model);
  Warnings& warnings = task.notes.warnings;
  note_hub_sources(parts, task.notes);
  if (task.model->spec->family().reads_prompt_syntax()) decoded.embeddings = loader_.embeddings(filled, warnings);
  for (const auto& [lora, scale, text_scale] : used) {
    if (!lora->warning().empty()) warnings.push_back(lora->warning());
    if (!filled.as_diffusers) add_bundled_embeddings(*lora, filled, decoded.embeddings);
  }
  task.decoded = {.face = decoded.face, .pose = decoded.pose, .embeddings = decoded.embeddings};

  const ImageInputs image(task.model->spec->family(), task.model->tokenizers, task.model->weights.tensors(), filled,
                          decoded, previews);
  task.request = image.request();
  if (const std::string choice = type_choice(request, filled, *parts.checkpoint); !choice.empty()) {
    if (std::exchange(latest_type_choice_, choice) != choice) log::info("{}", choice);
  }
  warn_of_unused_inputs(image, warnings);
  task.key = {task.model->spec, image.key()};
  task.model_calls = image.model_calls();
  task.steps = image.steps();
  return task;
}

std::vector<ImageTask> ModelCache::load(BatchRequest batch, const Policy& policy,
                                        const std::function<void()>& check_cancelled) {
  if (batch.requests.empty()) throw InputError("there is nothing to draw");
  loader_.refresh(batch.files);
  std::vector<ImageTask> images;
  std::set<std::shared_ptr<const Model>> checked_models;
  std::set<std::string> logged;
  Request previous;
  std::shared_ptr<const Task> latest;
  const auto add = [&](Request image) {
    check_cancelled();
    loader_.expand_wildcards(image);
    previous.seed = image.seed;
    if (previous.is_variation()) previous.variation_seed = image.variation_seed;
    if (!latest || image != previous) latest = std::make_shared<const Task>(task(image, batch.previews));
    if (latest->model && checked_models.insert(latest->model).second) check_policy(policy, *latest->model);
    for (const std::string& warning : latest->notes.warnings) {
      if (logged.insert(warning).second) log::warn("{}", warning);
    }
    images.push_back({static_cast<int>(images.size()), *image.seed, latest, image.variation_seed});
    previous = std::move(image);
  };
  for (size_t i = 0; i < batch.requests.size(); ++i) {
    Request request = std::move(batch.requests[i]);
    try {
      check(request);
      request.seed = first_seed(request);
      for (int index = 0, count = image_count(request); index < count; ++index) add(image_at(request, index));
    } catch (const InputError& error) {
      if (batch.origins.empty()) throw;
      throw InputError("{}: {}", batch.origins[i], error.what());
    }
  }
  return images;
}

DecodedInputs ModelCache::decode(const Task& task) {
  DecodedInputs decoded = task.decoded;
  image_cache_.add_pictures(task.request, decoded);
  for (const auto& [name, identity] : file_identities(task.request)) {
    if (identity != task.file_identities.at(name)) throw InputError("{} has changed since the run began", name);
  }
  return decoded;
}

}  // namespace tandem
