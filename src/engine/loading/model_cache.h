// Turns requests into tasks: it opens and checks all that one names, and shares what they have in common.
#pragma once

#include "engine/hardware/hardware.h"
#include "engine/loading/image_cache.h"
#include "engine/loading/model_loader.h"
#include "engine/loading/postprocessing.h"
#include "pipeline/image_inputs.h"

namespace tandem {

class ModelCache {
 public:
  /// The hardware must outlive it.
  ModelCache(const EngineOptions& options, const Hardware& hardware);

  /// Throws an InputError for anything wrong with a request or its files. It sees the files that have been added or
  /// replaced since the last call. `check_cancelled` is called between requests, and may throw. For one thread.
  std::vector<ImageTask> load(BatchRequest batch, const Policy& policy, const std::function<void()>& check_cancelled);

  /// The task's inputs with their pictures. A file that has changed since `load` is an InputError. Thread-safe.
  DecodedInputs decode(const Task& task);

 private:
  using Loras = std::vector<std::tuple<std::shared_ptr<const Lora>, double, double>>;

  Task task(const Request& request, bool previews);
  /// For one run of the model's graph.
  Task drawing_task(const Request& request, DecodedInputs decoded, bool previews);

  // In postprocessing_tasks.cpp.
  Task postprocessed_task(const Request& request, const DecodedInputs& decoded, bool previews);
  /// `field` is for errors.
  Postprocessing::Pass later_pass(std::string_view field, const Request& request, DecodedInputs decoded, bool previews);
  Postprocessing::Enlargement enlargement(const std::string& upscaler, Size from, Size to);
  std::shared_ptr<const Model> upscaler_model(const std::string& name);
  Size usual_size(const Task& task);

  std::shared_ptr<const Model> model(const ModelParts& parts);
  std::shared_ptr<const WeightSet> weights(const Loras& loras, const std::shared_ptr<const Model>& model);
  Loras loras(const Request& request, const ModelParts& parts);

  const Hardware& hardware_;
  std::optional<DType> precision_;
  bool need_weights_;
  ModelLoader loader_;
  std::string latest_type_choice_;
  ImageCache image_cache_;
  SharedCache<std::string, ModelSpec> specs_{8};
  SharedCache<ModelParts, const Model> models_{8};
  SharedCache<std::shared_ptr<const Component>, const Model> upscalers_{4};
  SharedCache<std::pair<std::shared_ptr<const Model>, Loras>, const WeightSet> weight_sets_{16};
};

}  // namespace tandem
