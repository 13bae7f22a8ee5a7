// The one place that knows which families there are. Nothing above this layer names any.
#pragma once

#include "pipeline/family.h"
#include "weights/adapters/component.h"

namespace tandem {

/// A checkpoint with the components that a request adds to it. LoRAs come after this.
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

struct AssembledModel {
  std::shared_ptr<const Family> family;
  /// All that the configs were read from. Models with equal identities and types can share graphs and plans.
  std::string identity;
  /// By the graph's names, with their components in front.
  TensorMap tensors;
  /// By component: the type that its files have.
  std::map<std::string, DType> stored_types;
  Tokenizers tokenizers;
};

/// Checks the parts against each other. Throws an InputError for one that was made for another model.
AssembledModel assemble_model(const ModelParts& parts);

/// Whether the checkpoint needs no picture and no choice of sampler. Throws an InputError if it cannot run at all.
bool draws_from_a_prompt(const Checkpoint& checkpoint);

}  // namespace tandem
