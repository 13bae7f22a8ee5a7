// Predicts a plan's time by playing its instructions on clocks: for each stream, each link, the host's threads and the
// disk.
#pragma once

#include "plan/plan.h"

namespace tandem {

/// A loop is simulated for this many steps, by when its pipeline is full. Later steps take as long as the last of
/// those.
constexpr int kStepsToSettle = 3;

/// The seconds that `images` take side by side, at most one for each slot, once the devices have made images before.
double predict_seconds(const Plan& plan, const HostProfile& host, std::span<const int> model_calls, int images);

}  // namespace tandem
