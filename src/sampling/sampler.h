// A sampler as coefficients, computed on the host for a graph to apply. It touches no latent and draws no noise.
#pragma once

#include <array>
#include <vector>

#include "request/names.h"
#include "sampling/schedule.h"

namespace tandem {

/// x = signal * clean + noise * unit noise, in the sampler's own scaling of x.
struct AlphaSigma {
  float signal;
  float noise;
};

/// One evaluation of the model. The state is x and `history` further tensors of its shape, which start as copies of x.
struct ModelCall {
  float timestep;
  /// The model sees x * input_scale.
  float input_scale;
  /// Row by row. (1 + history) rows give the new x and each new history tensor from (3 + history) columns: x, the
  /// history, the model's output and fresh noise.
  std::vector<float> matrix;
  /// Whether this turn takes the seed's next draw, so that draws come in diffusers' order.
  bool draws;
  /// The level of the new x, to which inpainting re-noises the kept region. It is clean after the last of all steps.
  AlphaSigma next_level;
  /// The clean image is about estimate[0] * x + estimate[1] * output, with the x from before the turn. For previews.
  std::array<float, 2> estimate;
  /// Counted from 0 within the range. dpm++sde takes two turns for a step.
  int step;
};

struct Sampling {
  /// These two shape the graph, and depend on the sampler alone.
  int history;
  bool adds_noise;
  /// From pure noise, the first x is unit noise times this: diffusers' `init_noise_sigma`.
  float initial_scale;
  /// From an image, the first x is this: diffusers' `add_noise` at the first timestep.
  AlphaSigma start;
  std::vector<ModelCall> model_calls;
};

/// Some of the steps: img2img begins late, and a base model that hands over to a refiner ends early. History starts
/// afresh at `begin`, as in diffusers. An empty range gives no turns.
struct StepRange {
  int begin;
  int end;
};

/// docs/samplers.md names the reference that each sampler equals.
Sampling plan_sampling(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, StepRange range);

/// The first step that diffusers gives to the refiner for denoising_end = denoising_start = fraction: 0 to `steps`.
int first_step_after(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, double fraction);

}  // namespace tandem
