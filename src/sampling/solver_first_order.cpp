// The samplers without history. Each splits x into x0 and noise, and mixes them again at a lower noise level.
#include "sampling/solver.h"

namespace tandem::sampling {

std::vector<SolverUpdate> euler(const SigmaSchedule& run, int i) {
  const Level at = run.levels[i];
  return {{.at = at, .x = run.denoised(at) + run.levels[i + 1].noise * run.noise(at)}};
}

std::vector<SolverUpdate> euler_ancestral(const SigmaSchedule& run, int i) {
  const Level at = run.levels[i];
  const auto [down, up] = Ancestral(at.noise, run.levels[i + 1].noise);
  return {{.at = at, .x = run.denoised(at) + down * run.noise(at) + up * kNoise, .draws = true}};
}

/// ComfyUI's form: Euler's step goes down past the next sigma. It is then scaled to that sigma's signal, and fresh
/// noise makes up the rest.
std::vector<SolverUpdate> flow_euler_ancestral(const SigmaSchedule& run, int i) {
  const Level at = run.levels[i];
  const Level to = run.levels[i + 1];
  const double down = to.noise * to.noise / at.noise;
  const double kept = down * to.signal / (1 - down);
  const double fresh = std::sqrt(std::fmax(0, to.noise * to.noise - kept * kept));
  return {{.at = at, .x = to.signal * run.denoised(at) + kept * run.noise(at) + fresh * kNoise, .draws = to.noise > 0}};
}

/// Song et al., "Denoising Diffusion Implicit Models", equation 12 without noise.
std::vector<SolverUpdate> ddim(const SigmaSchedule& run, int i) {
  const std::vector<float>& sigmas = run.config.training_sigmas;
  const Level at = run.levels[i];
  // diffusers steps down by a fixed stride, even where the next timestep is another.
  const int timestep = static_cast<int>(at.timestep) - static_cast<int>(sigmas.size()) / run.steps();
  const float lowest = run.config.settings.set_alpha_to_one ? 0 : sigmas.front();
  const Level to = Level::with_unit_variance({.sigma = timestep >= 0 ? sigmas[timestep] : lowest});
  return {{.at = at, .x = to.signal * run.denoised(at) + to.noise * run.noise(at)}};
}

/// Luo et al., "Latent Consistency Models": multistep sampling, with the boundary condition that timestep 0 keeps x.
std::vector<SolverUpdate> lcm(const SigmaSchedule& run, int i) {
  constexpr double kSigmaData = 0.5;
  const Level at = run.levels[i];
  const Level to = run.levels[i + 1];
  const double time = at.timestep * run.config.settings.timestep_scaling;
  const double norm = std::hypot(time, kSigmaData);
  const LinearCombination consistent = std::pow(kSigmaData / norm, 2) * kX + time / norm * run.denoised(at);
  return {{.at = at, .x = to.signal * consistent + to.noise * kNoise, .draws = to.noise > 0}};
}

/// Without the boundary condition. It is also diffusers' `stochastic_sampling`.
std::vector<SolverUpdate> flow_lcm(const SigmaSchedule& run, int i) {
  const Level at = run.levels[i];
  const Level to = run.levels[i + 1];
  return {{.at = at, .x = to.signal * run.denoised(at) + to.noise * kNoise, .draws = to.noise > 0}};
}

}  // namespace tandem::sampling
