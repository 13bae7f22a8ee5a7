// Zhao et al., "UniPC", of order 2 on the clean image. A turn corrects the step before it, then predicts its own.
#include "sampling/solver.h"

namespace tandem::sampling {
namespace {

/// What a step adds to a first-order one, for each unit by which the clean image differs from that at its start.
struct Weights {
  /// Of the clean image of the step before.
  double predictor_before = 0;
  double corrector_before = 0;
  /// Of the clean image where the step lands.
  double corrector_after = 0;
};

Weights weights_of_step(const SigmaSchedule& run, int i) {
  const double h = run.length(i);
  if (!std::isnormal(h)) return {};
  const double signal = run.levels[i + 1].signal;
  const double phi1 = -std::expm1(-h);
  const double half = signal * (run.config.settings.bh1 ? h : phi1) / 2;
  const bool ends_gently = run.config.settings.lower_order_final && i + 1 == run.steps();
  if (ends_gently || run.known_steps(i, 1) == 0) return {.corrector_after = half};

  // With the step before at r and the landing at 1, the corrector is exact for a parabola through the three.
  const double r = -run.length(i - 1) / h;
  const double linear = 1 - phi1 / h;
  const double quadratic = 1 - 2 * linear / h;
  const double before = (linear - quadratic) / (1 - r);
  return {half / r, signal * before / r, signal * (linear - before)};
}

}  // namespace

/// The history is the corrected x but for its term in this turn's clean image, and the clean image of the step before.
std::vector<SolverUpdate> unipc(const SigmaSchedule& run, int i) {
  const Level at = run.levels[i];
  const Level to = run.levels[i + 1];
  const LinearCombination denoised = run.denoised(at);
  const LinearCombination corrected =
      i == run.begin ? kX : kHistory[0] + weights_of_step(run, i - 1).corrector_after * denoised;

  const Weights weights = weights_of_step(run, i);
  const LinearCombination first_order =
      to.noise / at.noise * corrected - to.signal * std::expm1(-run.length(i)) * denoised;
  const LinearCombination change = kHistory[1] - denoised;
  return {
      {.at = at,
       .x = first_order + weights.predictor_before * change,
       .history = {first_order + weights.corrector_before * change - weights.corrector_after * denoised, denoised}}};
}

}  // namespace tandem::sampling
