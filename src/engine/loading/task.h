// Requests once they have been checked, and their files opened.
#pragma once

#include "engine/events.h"
#include "engine/loading/model.h"
#include "pipeline/decoded_inputs.h"

namespace tandem {

/// Images that differ only in their seeds share one.
struct Task {
  /// With every default filled in.
  Request request;
  PlanKey key;
  /// For each pass, and the steps that they add up to.
  std::vector<int> model_calls;
  int steps = 0;
  std::shared_ptr<const Model> model;
  /// The model's, with the request's LoRAs. Tasks with the same weights mostly share the pointer.
  std::shared_ptr<const WeightSet> weights;
  /// Less the pictures, which a long queue could not hold.
  DecodedInputs decoded;
  /// Of the files that those are read from again, by name.
  std::map<std::string, std::string> file_identities;
  Notes notes;
};

struct ImageTask {
  /// Its place in its batch.
  int index = 0;
  uint64_t seed = 0;
  std::shared_ptr<const Task> task;
};

}  // namespace tandem
