// Zhao et al., "UniPC", of order 2 with x0 prediction. Each model call corrects the previous step, then predicts its
// own.
#include "sampling/solver.h"

namespace tandem::sampling {
namespace {

/// A step's second-order terms. Each weight multiplies the difference between another x0 and the x0 at the step's
/// start.
struct Weights {
  /// For the previous step's x0.
  double predictor_before = 0;
  double corrector_before = 0;
  /// For the x0 at the step's end.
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

  // With the previous step at r and this step's end at 1, the corrector is exact for a parabola through the three
  // points.
  const double r = -run.length(i - 1) / h;
  const double linear = 1 - phi1 / h;
  const double quadratic = 1 - 2 * linear / h;
  const double before = (linear - quadratic) / (1 - r);
  return {half / r, signal * before / r, signal * (linear - before)};
}

}  // namespace

/// The history is the corrected x without its term in this call's x0, and the previous step's x0.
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
