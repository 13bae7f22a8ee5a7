#include "pipeline/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tandem {
namespace {

/// An Euler step from `level` down to the sigma `landing`, after which noise of deviation `noise` is added.
Turn euler_step(Prediction prediction, NoiseLevel level, double landing, double noise) {
  const double sigma = level.sigma;
  const double input_scale = 1 / std::hypot(sigma, 1);
  // The slope dx/dsigma is the noise in x: the output itself, or for v-prediction a mix of x and the output.
  const bool velocity = prediction == Prediction::Velocity;
  const double slope_of_x = velocity ? sigma * input_scale * input_scale : 0;
  const double slope_of_output = velocity ? input_scale : 1;
  const double distance = landing - sigma;
  return {.timestep = level.timestep,
          .input_scale = static_cast<float>(input_scale),
          .matrix = {static_cast<float>(1 + distance * slope_of_x), static_cast<float>(distance * slope_of_output),
                     static_cast<float>(noise)},
          .estimate = {static_cast<float>(1 - sigma * slope_of_x), static_cast<float>(-sigma * slope_of_output)}};
}

/// Steps past `next`, and adds the fresh noise that brings the level back up to it.
Turn ancestral_step(Prediction prediction, NoiseLevel level, double next) {
  const double ratio = next / level.sigma;
  return euler_step(prediction, level, next * ratio, next * std::sqrt(std::max(0.0, 1 - ratio * ratio)));
}

}  // namespace

Sampling plan_sampling(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, StepRange range) {
  if (sampler > Sampler::EulerAncestral || schedule > Schedule::Exponential) {
    throw InputError("Tandem lacks {} with {}", name_of(sampler), name_of(schedule));
  }
  const std::vector<NoiseLevel> levels = noise_levels(config, schedule, steps);
  const bool ancestral = sampler == Sampler::EulerAncestral;
  const float final_sigma = ancestral ? 0 : config.final_sigma;
  const float highest = levels.front().sigma;

  // Only with leading timesteps does diffusers count the image's own unit variance into the first x.
  const float scale = spacing_of(config, schedule) == Schedule::Leading ? std::hypot(highest, 1.0F) : highest;
  Sampling sampling{.adds_noise = ancestral, .initial_scale = scale, .start = {1, levels.at(range.begin).sigma}};
  for (int i = range.begin; i < range.end; ++i) {
    const float next = i + 1 < steps ? levels[i + 1].sigma : final_sigma;
    Turn turn = ancestral ? ancestral_step(config.prediction, levels[i], next)
                          : euler_step(config.prediction, levels[i], next, 0);
    turn.draws = ancestral;
    turn.landing = {1, i + 1 < steps ? next : 0};
    turn.step = i - range.begin;
    sampling.turns.push_back(turn);
  }
  return sampling;
}

int first_step_after(const SchedulerConfig& config, Sampler, Schedule schedule, int steps, double fraction) {
  const auto trained = static_cast<double>(config.training_sigmas.size());
  const double cutoff = std::nearbyint(trained - fraction * trained);
  return static_cast<int>(std::ranges::count_if(noise_levels(config, schedule, steps),
                                                [&](NoiseLevel level) { return level.timestep >= cutoff; }));
}

}  // namespace tandem
