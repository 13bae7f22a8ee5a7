// A checkpoint with the networks that a request adds to it, checked against each other. LoRAs come after this.
#pragma once

#include <functional>
#include <memory>

#include "engine/loading/model_spec.h"
#include "pipeline/image_inputs.h"
#include "weights/adapters/component.h"
#include "weights/weight_set.h"

namespace tandem {

struct ModelParts {
  using Shared = std::shared_ptr<const Component>;

  std::shared_ptr<const Checkpoint> checkpoint;
  /// Null where there is none, or the checkpoint's own serves.
  std::shared_ptr<const Checkpoint> refiner;
  Shared vae;
  /// InstantID's parts come last in the next two lists.
  std::vector<Shared> controls;
  /// Each with the index of its image encoder.
  std::vector<std::pair<Shared, std::optional<size_t>>> image_prompts;
  std::vector<Shared> image_encoders;
  /// Empty for the checkpoint's own.
  std::string scheduler_config;

  auto operator<=>(const ModelParts&) const = default;
};

class Model {
 public:
  /// Gets the configs, the text that they were read from, and the tensors that decide the precisions.
  using SpecFor = std::function<std::shared_ptr<ModelSpec>(PipelineConfig, std::string, const TensorMap&)>;

  /// With `check_weights`, it checks every tensor that the pipeline needs against the configs.
  Model(const ModelParts& parts, const SpecFor& spec_for, bool check_weights);

  const std::string& name() const { return name_; }
  const std::shared_ptr<ModelSpec>& spec() const { return spec_; }
  const WeightSet& weights() const { return *weights_; }

  /// What a device map's keys may name: its tensors, or without weights the pipeline's modules.
  std::vector<std::string> names() const;
  /// The components that other requests may have and this one has not.
  std::vector<std::string> absent_components() const;

  ImageInputs make_job(const Request& request, DecodedInputs decoded, bool previews) const {
    return {spec_->config(), tokenizers_, request, std::move(decoded), previews};
  }

 private:
  std::string name_;
  std::shared_ptr<ModelSpec> spec_;
  Tokenizers tokenizers_;
  std::optional<WeightSet> weights_;
};

}  // namespace tandem
