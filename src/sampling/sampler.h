// A sampler as coefficients, computed on the host for a graph to apply. It touches no latent and draws no noise.
#pragma once

#include <array>
#include <vector>

#include "request/names.h"
#include "sampling/schedule.h"

namespace tandem {

/// x = signal * x0 + noise * unit noise, in the sampler's own scaling of x.
struct AlphaSigma {
  float signal;
  float noise;
};

/// One evaluation of the model. The state is x and `history` further tensors of its shape, which start as copies of x.
struct ModelCall {
  /// For a flow model, 1000 times sigma.
  float timestep;
  /// The model sees x * input_scale.
  float input_scale;
  /// Row by row. (1 + history) rows give the new x and each new history tensor from (3 + history) columns: x, the
  /// history, the model's output and fresh noise.
  std::vector<float> matrix;
  /// Whether this call consumes the seed's next noise tensor, so that noise is drawn in diffusers' order.
  bool draws;
  /// The noise level of the new x, to which inpainting re-noises the kept region. It has no noise after the very last
  /// step.
  AlphaSigma next_level;
  /// For previews: x0 is about estimate[0] * x + estimate[1] * output, with the x from before this call.
  std::array<float, 2> estimate;
  /// The step, counted from 0 within the range. Some samplers make two model calls for a step.
  int step;
};

struct Sampling {
  /// `history` and `adds_noise` shape the graph, and depend on the sampler alone.
  int history;
  bool adds_noise;
  /// From pure noise, the first x is unit noise times this: diffusers' `init_noise_sigma`.
  float initial_scale;
  /// From an image, the first x is this: diffusers' `add_noise` at the first timestep.
  AlphaSigma start;
  std::vector<ModelCall> model_calls;
};

/// A part of the schedule: img2img begins late, and a base model that hands over to a refiner ends early. History
/// starts afresh at `begin`, as in diffusers. An empty range gives no model calls.
struct StepRange {
  int begin;
  int end;
};

/// docs/samplers.md names the reference that each sampler equals.
Sampling plan_sampling(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, StepRange range);

/// The first step that diffusers gives to the refiner for denoising_end = denoising_start = fraction: 0 to `steps`.
int first_step_after(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, double fraction);

}  // namespace tandem
