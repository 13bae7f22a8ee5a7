// A sampler as coefficients, computed on the host for a graph to apply. It touches no latent and draws no noise.
#pragma once

#include <vector>

#include "pipeline/schedule.h"
#include "request/request.h"

namespace tandem {

/// The model sees `x * input_scale` at `timestep`. Then x becomes `keep * x + prediction * output + noise * fresh`.
struct SamplerStep {
  float timestep;
  float input_scale;
  float keep;
  float prediction;
  /// Zero in every step of Euler, and in the last of Euler ancestral.
  float noise;
};

struct Sampling {
  /// The first x is unit noise times this: diffusers' `init_noise_sigma`.
  float initial_scale;
  std::vector<SamplerStep> steps;
};

/// Equal to diffusers' EulerDiscreteScheduler and EulerAncestralDiscreteScheduler. The latter has no Karras or
/// exponential sigmas there, so it takes the former's.
Sampling plan_sampling(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps);

}  // namespace tandem
