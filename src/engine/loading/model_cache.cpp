#include "engine/loading/model_cache.h"

#include "base/log.h"
#include "engine/loading/precisions.h"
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

void warn_of_unused_inputs(const Request& request, const DecodedInputs& decoded, Warnings& warnings) {
  if (!request.negative.value_or("").empty() && *request.guidance <= 1) {
    warnings.emplace_back("the negative prompt has no effect at a guidance of 1 or less");
  }
  if (request.no_overlay && is_blank(*decoded.mask, *request.mask_mode)) {
    warnings.push_back(formatted("{} selects nothing, so nothing is repainted", request.mask->name));
  }
}

}  // namespace

ModelCache::ModelCache(const EngineOptions& options, const Hardware& hardware)
    : hardware_(hardware),
      precision_(parse_precision(options.precision)),
      need_weights_(options.checkpoint.need_weights),
      loader_(options) {}

std::shared_ptr<const Model> ModelCache::model(const ModelParts& parts) {
  const auto spec_for = [&](PipelineConfig config, std::string source, const TensorMap& tensors) {
    Precisions precisions = choose_precisions(tensors, precision_, hardware_);
    for (const auto& [component, precision] : precisions.own)
      source.append(component).append(name_of(precision.storage));
    return specs_.get(source, [&] { return std::make_shared<ModelSpec>(std::move(config), std::move(precisions)); });
  };
  return models_.get(parts, [&] { return std::make_shared<const Model>(parts, spec_for, need_weights_); });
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
    auto merged = std::make_shared<WeightSet>(model->weights());
    for (const auto& [lora, unet, text] : loras) merged->add(lora, {unet, text});
    return merged;
  });
}

Task ModelCache::task(int index, const Request& request, bool previews) {
  check(request);
  // The quickest to fail come first.
  DecodedInputs decoded;
  image_cache_.add_pictures(request, decoded);
  const auto mask_mode = request.mask ? std::optional(check_mask(request, decoded)) : std::nullopt;
  Task task{.index = index};
  std::function<InstantIdFiles()> face_models;
  if (need_weights_) face_models = [&] { return loader_.instantid(request.instantid, /*needs_detection=*/true); };
  image_cache_.add_faces(request, decoded, face_models);

  Request filled = loader_.with_defaults(request);
  filled.mask_mode = mask_mode;
  const ModelParts parts = loader_.parts(filled);
  task.model = model(parts);
  const Loras used = loras(filled, parts);
  task.weights = weights(used, task.model);
  Warnings& warnings = task.notes.warnings;
  note_hub_sources(parts, task.notes);
  decoded.embeddings = loader_.embeddings(filled, warnings);
  for (const auto& [lora, unet_scale, text_scale] : used) {
    if (!lora->warning().empty()) warnings.push_back(lora->warning());
    if (!filled.as_diffusers) add_bundled_embeddings(*lora, filled, decoded.embeddings);
  }
  task.decoded = {.face = decoded.face, .pose = decoded.pose, .embeddings = decoded.embeddings};

  const ImageInputs job = task.model->make_job(filled, decoded, previews);
  task.request = job.request();
  warn_of_unused_inputs(task.request, decoded, warnings);
  for (const std::string& warning : warnings) {
    if (logged_.insert(warning).second) log::warn("{}", warning);
  }
  task.layout = {task.model->spec(), job.shape()};
  task.model_calls = job.model_calls();
  task.steps = job.steps();
  return task;
}

ImageInputs ModelCache::job(const Task& task) {
  DecodedInputs decoded = task.decoded;
  image_cache_.add_pictures(task.request, decoded);
  return task.model->make_job(task.request, std::move(decoded), task.layout.shape.previews);
}

}  // namespace tandem
