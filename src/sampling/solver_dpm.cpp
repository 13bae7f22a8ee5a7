// Lu et al., "DPM-Solver++", and k-diffusion's stochastic forms of it.
#include "sampling/solver.h"

namespace tandem::sampling {
namespace {

int order_of_step(const SigmaSchedule& run, int i, int highest) {
  constexpr int kFewSteps = 15;
  const SamplerSettings& settings = run.config.settings;
  const bool ends_gently = settings.euler_at_final || (settings.lower_order_final && run.steps() < kFewSteps);
  if (!std::isnormal(run.length(i)) || (i + 1 == run.steps() && ends_gently)) return 1;
  return 1 + run.known_steps(i, highest - 1);
}

/// The history is the x0 predictions of the previous steps, the latest first.
SolverUpdate multistep(const SigmaSchedule& run, int i, int highest_order, bool stochastic) {
  const Level at = run.levels[i];
  const Level to = run.levels[i + 1];
  const LinearCombination denoised = run.denoised(at);
  const double h = run.length(i);
  // The SDE forgets x twice as fast as the ODE, and makes up for it with fresh noise.
  const double decay = stochastic ? 2 * h : h;
  const double kept = stochastic ? std::exp(-h) : 1;
  const double phi1 = -std::expm1(-decay);

  LinearCombination drift = phi1 * denoised;
  if (const int order = order_of_step(run, i, highest_order); order > 1) {
    const double phi2 = 1 - phi1 / decay;
    const double h1 = run.length(i - 1);
    const LinearCombination slope = h / h1 * (denoised - kHistory[0]);
    if (order == 2) {
      drift = drift + (highest_order == 3 || run.config.settings.heun ? phi2 : phi1 / 2) * slope;
    } else {
      const double phi3 = phi2 / decay - 0.5;
      const double h2 = run.length(i - 2);
      const LinearCombination bend = 1 / (h1 + h2) * (slope - h / h2 * (kHistory[0] - kHistory[1]));
      drift = drift + phi2 * (slope + h1 * bend) - phi3 * h * bend;
    }
  }
  const double fresh = to.noise * std::sqrt(std::fmax(0, 1 - kept * kept));
  return {.at = at,
          .x = kept * to.noise / at.noise * kX + to.signal * drift + fresh * kNoise,
          .history = {denoised, kHistory[0]},
          // diffusers draws even for a step that adds no noise. The third order is k-diffusion's and the flow forms are
          // ComfyUI's, which do not.
          .draws = stochastic && ((highest_order == 2 && !run.is_flow()) || to.noise > 0)};
}

/// The level whose noise is `sigma` times its signal.
Level level_with_ratio(const SigmaSchedule& run, double sigma) {
  if (!run.is_flow()) return Level::with_unit_signal({timestep_at(run.config, sigma), sigma});
  const double noise = sigma / (1 + sigma);
  return Level::with_unit_sum({timestep_at(run.config, noise), noise});
}

}  // namespace

std::vector<SolverUpdate> dpm_2m(const SigmaSchedule& run, int i) { return {multistep(run, i, 2, false)}; }
std::vector<SolverUpdate> dpm_2m_sde(const SigmaSchedule& run, int i) { return {multistep(run, i, 2, true)}; }
std::vector<SolverUpdate> dpm_3m_sde(const SigmaSchedule& run, int i) { return {multistep(run, i, 3, true)}; }

/// An ancestral step to the midpoint, then the whole step from the start with the x0 predicted there. The history is
/// the part of the whole step that is known after the first model call.
std::vector<SolverUpdate> dpm_sde(const SigmaSchedule& run, int i) {
  const Level at = run.levels[i];
  const Level end = run.levels[i + 1];
  const double from = at.sigma();
  const double to = end.sigma();
  if (to == 0) return {{.at = at, .x = run.denoised(at)}};

  const double halfway = std::sqrt(from * to);
  const Level middle = level_with_ratio(run, halfway);
  const Ancestral half(from, halfway);
  const Ancestral whole(from, to);
  // Both noises are increments of one Brownian path, so the first is this share of the second's variance:
  // (at.noise - middle.noise) / (at.noise - end.noise).
  const double shared = std::min(from / (from + halfway) * (middle.signal / end.signal), 1.0);
  return {{.at = at,
           .x = middle.signal * (run.denoised(at) + half.down * run.noise(at) + half.up * kNoise),
           .history = {end.signal * (whole.down / from / at.signal * kX + whole.up * std::sqrt(shared) * kNoise)},
           .draws = true},
          {.at = middle,
           .x = kHistory[0] + end.signal * (1 - whole.down / from) * run.denoised(middle) +
                end.signal * whole.up * std::sqrt(1 - shared) * kNoise,
           .draws = true}};
}

}  // namespace tandem::sampling
