// A checkpoint with the components that a request adds to it, in the precisions of the devices at hand.
#pragma once

#include "engine/loading/model_spec.h"
#include "families/families.h"
#include "weights/weight_set.h"

namespace tandem {

struct Model {
  std::string name;
  std::shared_ptr<ModelSpec> spec;
  Tokenizers tokenizers;
  /// Without LoRAs.
  WeightSet weights;

  /// Checks every tensor that the pipeline needs against the configs.
  void check_weights() const;
  /// What a device map's keys may name: its tensors, and the pipeline's modules.
  std::vector<std::string> names() const;
};

}  // namespace tandem
