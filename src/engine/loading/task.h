// Requests once they have been checked, and their files opened.
#pragma once

#include "engine/events.h"
#include "engine/loading/model.h"
#include "pipeline/decoded_inputs.h"

namespace tandem {

struct Postprocessing;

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
  /// Where this is set, its tasks run in this one's place, and this has no key and no weights.
  std::shared_ptr<const Postprocessing> postprocessing;
};

struct ImageTask {
  /// Its place in its batch.
  int index = 0;
  uint64_t seed = 0;
  std::shared_ptr<const Task> task;
  std::optional<uint64_t> variation_seed;
  /// In place of the task's own, for a pass over an earlier one's picture.
  std::shared_ptr<const DecodedInputs> pictures;

  Request request() const {
    Request own = task->request;
    own.seed = seed;
    if (own.is_variation()) own.variation_seed = variation_seed;
    return own;
  }
};

}  // namespace tandem
