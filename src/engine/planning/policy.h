// The placement options as the planner takes them.
#pragma once

#include "engine/options.h"
#include "plan/search/planner.h"

namespace tandem {

struct Model;

/// Reads a map's file, if it is one. It needs no model, so a slip is caught before anything is downloaded.
Policy parse_policy(const PlacementOptions& options);

/// Throws an InputError for a class in `no_split`, or a key of the map, that the model does not have.
void check_policy(const Policy& policy, const Model& model);

}  // namespace tandem
