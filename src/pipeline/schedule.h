// The noise levels that a model was trained on, and those that a run visits. Moving between them is sampler.h's job.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/config.h"
#include "request/names.h"

namespace tandem {

enum class Prediction { Epsilon, Velocity };

/// A diffusers scheduler_config.json.
struct SchedulerConfig {
  static SchedulerConfig read(Config config);

  /// The model's own sampler. Where Tandem lacks it, an InputError that asks for --sampler, so call this only for a
  /// request that names none.
  Sampler default_sampler() const;

  std::string source;
  std::string class_name;
  /// The model's own sampler, where Tandem has it, and its own schedule.
  std::optional<Sampler> sampler;
  Schedule schedule = Schedule::Linspace;

  Prediction prediction = Prediction::Epsilon;
  /// The noise level at each training timestep, rising.
  std::vector<float> training_sigmas;
  /// Leading, Trailing or Linspace. Karras and exponential sigmas span the range that this one would visit.
  Schedule spacing = Schedule::Linspace;
  int steps_offset = 0;
  /// Replace the ends of that range.
  std::optional<double> sigma_min, sigma_max;
  /// Where Euler's last step lands.
  float final_sigma = 0;
};

struct NoiseLevel {
  float timestep;
  float sigma;
};

/// How the timesteps behind `schedule` are spaced: Leading, Trailing or Linspace.
Schedule spacing_of(const SchedulerConfig& config, Schedule schedule);

/// The level at the start of each step, falling. There are exactly `steps`, and no timestep is past the model's last.
std::vector<NoiseLevel> noise_levels(const SchedulerConfig& config, Schedule schedule, int steps);

}  // namespace tandem
