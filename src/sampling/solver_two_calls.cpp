// Second-order samplers that call the model twice in each step but the last. The history is the part of the step that
// is known after the first call.
#include "sampling/solver.h"

namespace tandem::sampling {
namespace {

/// Halfway between two sigmas, in the logarithm of signal over noise.
double halfway(const SigmaSchedule& run, double from, double to) {
  if (!run.is_flow()) return std::sqrt(from * to);
  // Pure noise is infinitely far away, and ComfyUI takes this instead.
  constexpr double kNearlyPureNoise = 0.9999;
  if (from == 1) return kNearlyPureNoise;
  const double ratio = std::sqrt(from / (1 - from) * to / (1 - to));
  return ratio / (1 + ratio);
}

}  // namespace

/// Karras et al., "Elucidating the Design Space", algorithm 1: the mean of the slopes at both ends of Euler's step.
std::vector<SolverUpdate> heun(const SigmaSchedule& run, int i) {
  const Level at = run.levels[i];
  const Level to = run.levels[i + 1];
  if (to.noise == 0) return euler(run, i);
  const double step = to.noise - at.noise;
  return {{.at = at, .x = kX + step * run.noise(at), .history = {kX + step / 2 * run.noise(at)}},
          {.at = to, .x = kHistory[0] + step / 2 * run.noise(to)}};
}

/// DPM-Solver++(2S) goes down past the next sigma, and fresh noise brings it back, as in `euler_ancestral`.
std::vector<SolverUpdate> dpm_2s_ancestral(const SigmaSchedule& run, int i) {
  const Level at = run.levels[i];
  const double from = at.noise;
  const double to = run.levels[i + 1].noise;
  if (to == 0) return euler(run, i);
  const double down = Ancestral(from, to).down;
  const double sigma = halfway(run, from, down);
  const Level middle = Level::with_unit_signal({timestep_at(run.config, sigma), sigma});
  // A flow's signal falls as its noise rises.
  const double kept = run.is_flow() ? (1 - to) / (1 - down) : 1;
  const double fresh = std::sqrt(std::fmax(0, to * to - kept * down * kept * down));
  return {{.at = at, .x = run.denoised(at) + sigma * run.noise(at), .history = {kept * down / from * kX}},
          {.at = middle,
           .x = kHistory[0] + kept * (1 - down / from) * run.denoised(middle) + fresh * kNoise,
           .draws = true}};
}

}  // namespace tandem::sampling
