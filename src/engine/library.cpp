#include "engine/library.h"

#include "engine/precisions.h"

namespace tandem {

Library::Library(const EngineOptions& options, const Hardware& hardware)
    : hardware_(hardware),
      precision_(parse_precision(options.precision)),
      need_weights_(options.checkpoint.need_weights),
      shelf_(options) {}

std::shared_ptr<const Model> Library::model(const ModelParts& parts) {
  const auto blueprint_for = [&](PipelineConfig config, std::string source, const TensorMap& tensors) {
    Precisions precisions = choose_precisions(tensors, precision_, hardware_);
    for (const auto& [component, precision] : precisions.own)
      source.append(component).append(name_of(precision.storage));
    return blueprints_.get(source,
                           [&] { return std::make_shared<Blueprint>(std::move(config), std::move(precisions)); });
  };
  return models_.get(parts, [&] { return std::make_shared<const Model>(parts, blueprint_for, need_weights_); });
}

std::shared_ptr<const WeightSet> Library::weights(const Request& request, const ModelParts& parts,
                                                  const std::shared_ptr<const Model>& model) {
  Loras loras;
  for (const LoraUse& use : all_loras(request)) {
    if (auto lora = shelf_.lora(use.name, parts.checkpoint)) {
      loras.emplace_back(std::move(lora), use.scale, use.text_scale.value_or(use.scale));
    }
  }
  return weight_sets_.get({model, loras}, [&] {
    auto merged = std::make_shared<WeightSet>(model->weights());
    for (const auto& [lora, unet, text] : loras) merged->add(lora, {unet, text});
    return merged;
  });
}

Task Library::task(int index, const Request& request, bool previews) {
  check(request);
  // The quickest to fail come first.
  Materials materials;
  album_.add_pictures(request, materials);
  Task task{.index = index};
  std::function<InstantIdFiles()> face_models;
  if (need_weights_) face_models = [&] { return shelf_.instantid(request.instantid, /*needs_detection=*/true); };
  album_.add_faces(request, materials, face_models);

  const ModelParts parts = shelf_.parts(request);
  task.model = model(parts);
  task.weights = weights(request, parts, task.model);
  const Request filled = shelf_.with_defaults(request, *parts.checkpoint);
  materials.embeddings = shelf_.embeddings(filled);
  task.materials = {.face = materials.face, .pose = materials.pose, .embeddings = materials.embeddings};

  const ImageJob job = task.model->make_job(filled, std::move(materials), previews);
  task.request = job.request();
  task.layout = {task.model->blueprint(), job.shape()};
  task.turns = job.turns();
  task.steps = job.steps();
  return task;
}

ImageJob Library::job(const Task& task) {
  Materials materials = task.materials;
  album_.add_pictures(task.request, materials);
  return task.model->make_job(task.request, std::move(materials), task.layout.shape.previews);
}

}  // namespace tandem
