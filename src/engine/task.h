// One image, checked and ready to be planned for and made.
#pragma once

#include "engine/events.h"
#include "engine/loading/model.h"

namespace tandem {

struct Task {
  /// The caller's number for it.
  int index = 0;
  /// With every default filled in.
  Request request;
  PlanKey layout;
  /// By leg, and the steps that they add up to.
  std::vector<int> model_calls;
  int steps = 0;
  std::shared_ptr<const Model> model;
  /// The model's, with this image's LoRAs. Tasks with the same weights mostly share the pointer.
  std::shared_ptr<const WeightSet> weights;
  /// Less the pictures, which a long queue could not hold.
  DecodedInputs decoded;
  Notes notes;
};

}  // namespace tandem
