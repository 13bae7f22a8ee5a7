#include "pipeline/schedule.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.h"

namespace tandem {
namespace {

/// The timestep of step `i`, before it is held within the model's.
double spaced_timestep(const SchedulerConfig& config, Schedule spacing, int steps, int i) {
  const auto trained = static_cast<int>(config.training_sigmas.size());
  const int remaining = steps - 1 - i;
  if (spacing == Schedule::Leading) {
    const int stride = trained / steps;
    return remaining * stride + config.steps_offset;
  }
  if (spacing == Schedule::Trailing) {
    // numpy.arange's stride is the difference of its first two values. Its last bit decides how halves round.
    const double stride = trained - (trained - static_cast<double>(trained) / steps);
    return std::nearbyint(trained - i * stride) - 1;
  }
  return remaining * ((trained - 1.0) / std::max(steps - 1, 1));
}

float sigma_at(std::span<const float> sigmas, double timestep) {
  const size_t below = std::min(static_cast<size_t>(timestep), sigmas.size() - 2);
  return static_cast<float>(std::lerp(sigmas[below], sigmas[below + 1], timestep - static_cast<double>(below)));
}

/// Not quite the inverse of `sigma_at`: this direction interpolates logarithms.
float timestep_at(std::span<const float> sigmas, double sigma) {
  const auto above = std::upper_bound(sigmas.begin() + 1, sigmas.end() - 1, sigma);
  const double low = *(above - 1);
  const double fraction = std::clamp(std::log(sigma / low) / std::log(*above / low), 0.0, 1.0);
  return static_cast<float>(static_cast<double>(above - 1 - sigmas.begin()) + fraction);
}

/// The sigma at `progress` from `high` to `low`. Karras et al., "Elucidating the Design Space", equation 5.
double karras_sigma(double high, double low, double progress) {
  constexpr double kRho = 7;
  return std::pow(std::lerp(std::pow(high, 1 / kRho), std::pow(low, 1 / kRho), progress), kRho);
}

double exponential_sigma(double high, double low, double progress) { return high * std::pow(low / high, progress); }

bool spaces_sigmas(Schedule schedule) { return schedule == Schedule::Karras || schedule == Schedule::Exponential; }

}  // namespace

Schedule spacing_of(const SchedulerConfig& config, Schedule schedule) {
  return spaces_sigmas(schedule) ? config.spacing : schedule;
}

std::vector<NoiseLevel> noise_levels(const SchedulerConfig& config, Schedule schedule, int steps) {
  const std::span<const float> sigmas = config.training_sigmas;
  if (steps < 1 || steps > std::ssize(sigmas)) {
    throw InputError("steps {}: expected 1 to {}, the timesteps in {}", steps, sigmas.size(), config.source);
  }
  const auto last_timestep = static_cast<double>(sigmas.size() - 1);
  std::vector<NoiseLevel> levels(steps);
  for (int i = 0; i < steps; ++i) {
    const double spaced = spaced_timestep(config, spacing_of(config, schedule), steps, i);
    const auto timestep = static_cast<float>(std::min(spaced, last_timestep));
    levels[i] = {timestep, sigma_at(sigmas, timestep)};
  }
  if (!spaces_sigmas(schedule)) return levels;

  const double high = config.sigma_max.value_or(levels.front().sigma);
  const double low = std::min(high, config.sigma_min.value_or(levels.back().sigma));
  const auto curve = schedule == Schedule::Karras ? karras_sigma : exponential_sigma;
  for (int i = 0; i < steps; ++i) {
    const double sigma = curve(high, low, static_cast<double>(i) / std::max(steps - 1, 1));
    levels[i] = {timestep_at(sigmas, sigma), static_cast<float>(sigma)};
  }
  return levels;
}

}  // namespace tandem
