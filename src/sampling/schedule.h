// The noise levels that a model was trained on, and those that a run visits. Moving between them is sampler.h's job.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/config.h"
#include "request/names.h"

namespace tandem {

/// Under Flow, which is flow matching, x = (1 - sigma) * x0 + sigma * noise with sigma from 0 to 1. The model sees x
/// unscaled at the timestep kFlowTimesteps * sigma, and predicts noise - x0.
enum class Prediction { Epsilon, Velocity, Flow };

constexpr int kFlowTimesteps = 1000;

/// The settings that only some samplers have, under diffusers' names and with its defaults.
struct SamplerSettings {
  /// `final_sigmas_type` is "sigma_min": the last step lands on the lowest trained level, not on a clean image.
  bool ends_at_sigma_min = false;
  bool lower_order_final = true;
  bool euler_at_final = false;
  /// `solver_type` is "heun", or "bh1".
  bool heun = false;
  bool bh1 = false;
  bool set_alpha_to_one = true;
  int original_inference_steps = 50;
  double timestep_scaling = 10;
};

/// The settings of FlowMatchEulerDiscreteScheduler.
struct FlowSettings {
  /// Esser et al., "Scaling Rectified Flow Transformers", equation 23: the sigma at a time from 0 to 1.
  double sigma_at(double time) const { return shift * time / (shift * time + (1 - time)); }

  double shift = 1;
  /// With dynamic shifting, the logarithm of the shift is a line in the number of image tokens.
  bool dynamic = false;
  double log_shift_at_zero = 0;
  double log_shift_per_token = 0;
};

/// A diffusers scheduler_config.json.
struct SchedulerConfig {
  static SchedulerConfig read(Config config);

  /// The model's own sampler. Where Tandem lacks it, an InputError that asks for --sampler, so call this only for a
  /// request that names none.
  Sampler default_sampler() const;

  /// The schedule for a request that names none. Under A1111 it is the sampler's, but a flow model keeps its own.
  Schedule default_schedule(Sampler chosen) const;

  /// With dynamic shifting, the same model with the shift for an image of that many tokens. Otherwise a copy.
  SchedulerConfig for_tokens(int64_t image_tokens) const;

  /// The same flow model with another shift, which diffusers' pipelines call exp(mu).
  SchedulerConfig with_shift(double shift) const;

  /// The same model under A1111, whose samplers read none of diffusers' settings and whose schedules are k-diffusion's.
  /// A flow model samples as before.
  SchedulerConfig under(Conventions conventions) const;

  std::string source;
  /// The class, with those of its settings that make it one sampler or another.
  std::string description;
  /// The model's own sampler, where Tandem has it, and its own schedule.
  std::optional<Sampler> sampler;
  Schedule schedule = Schedule::Linspace;

  Prediction prediction = Prediction::Epsilon;
  /// The noise level at each training timestep, rising. With zero terminal SNR the last is a stand-in for infinity.
  /// A flow model has none.
  std::vector<float> training_sigmas;
  bool zero_terminal_snr = false;
  bool cosine_betas = false;
  /// Leading, Trailing or Linspace. Euler's Karras and exponential sigmas span the range that this one would visit.
  Schedule spacing = Schedule::Linspace;
  int steps_offset = 0;
  /// If set, these replace the ends of the range of sigmas that `spacing` would visit.
  std::optional<double> sigma_min, sigma_max;

  FlowSettings flow;

  bool follows_a1111 = false;
  SamplerSettings settings;
  /// The error for each sampler that a setting would change in a way that Tandem cannot follow.
  std::map<Sampler, std::string> refusals;

 private:
  static SchedulerConfig read_flow(Config& config);
  void read_samplers(Config& config, const std::string& class_name);
};

struct NoiseLevel {
  double timestep;
  double sigma;
};

/// True for Leading, Trailing and Linspace, which space timesteps. The others choose sigmas, and find a timestep for
/// each.
bool spaces_timesteps(Schedule schedule);

/// Whether the sigmas are those that A1111 gets from k-diffusion. The others are diffusers'.
bool follows_k_diffusion(const SchedulerConfig& config, Schedule schedule);

/// The timestep at which the model's noise is `sigma`, held within the model's.
double timestep_at(const SchedulerConfig& config, double sigma);

/// The level at the start of each step, never rising, with no timestep past the model's last. There are `steps`, except
/// that DdimUniform has more where they do not divide the model's. It depends on the sampler, because each of
/// diffusers' classes reads a schedule in its own way. For a flow model it does not, and Leading and Ays are
/// InputErrors.
std::vector<NoiseLevel> noise_levels(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps);

}  // namespace tandem
