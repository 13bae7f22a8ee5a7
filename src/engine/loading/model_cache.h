// Turns requests into tasks: it opens and checks all that one names, and shares what they have in common.
#pragma once

#include "engine/hardware/hardware.h"
#include "engine/loading/image_cache.h"
#include "engine/loading/model_loader.h"
#include "engine/task.h"

namespace tandem {

class ModelCache {
 public:
  /// The hardware must outlive it.
  ModelCache(const EngineOptions& options, const Hardware& hardware);

  /// From here on, it sees files that have been added or replaced.
  void refresh(const ResolvedFiles& files) {
    loader_.refresh(files);
    logged_.clear();
  }

  /// `request` is for one image. Throws an InputError for anything wrong with it or its files. For one thread.
  Task task(int index, const Request& request, bool previews);

  /// Thread-safe.
  ImageInputs job(const Task& task);

 private:
  using Loras = std::vector<std::tuple<std::shared_ptr<const Lora>, double, double>>;

  std::shared_ptr<const Model> model(const ModelParts& parts);
  std::shared_ptr<const WeightSet> weights(const Loras& loras, const std::shared_ptr<const Model>& model);
  Loras loras(const Request& request, const ModelParts& parts);

  const Hardware& hardware_;
  std::optional<DType> precision_;
  bool need_weights_;
  ModelLoader loader_;
  ImageCache image_cache_;
  /// A warning goes with each of its images, and into the log once.
  std::set<std::string> logged_;
  SharedCache<std::string, ModelSpec> specs_{8};
  SharedCache<ModelParts, const Model> models_{8};
  SharedCache<std::pair<std::shared_ptr<const Model>, Loras>, const WeightSet> weight_sets_{16};
};

}  // namespace tandem
