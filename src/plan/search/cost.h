// Predicts a plan's time by playing its instructions on one clock for each stream.
#pragma once

#include "plan/plan.h"

namespace tandem {

/// A loop is simulated for this many steps, by when its pipeline is full. Later steps take as long as the last of
/// those.
constexpr int kStepsToSettle = 3;

/// The seconds that `images` take side by side, at most one for each slot, once the devices have made images before.
double predict_seconds(const Plan& plan, std::span<const int> model_calls, int images);

}  // namespace tandem
