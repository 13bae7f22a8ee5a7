#include "sampling/schedule.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "base/error.h"

namespace tandem {
namespace {

/// SDXL's ten steps and where they end, from Sabour et al., "Align Your Steps".
constexpr double kAlignedSigmas[] = {14.615, 6.315, 3.771, 2.181, 1.342, 0.862, 0.555, 0.380, 0.234, 0.113, 0.029};

bool is_multistep(Sampler sampler) {
  return sampler == Sampler::Dpm2m || sampler == Sampler::Dpm2mSde || sampler == Sampler::Dpm3mSde ||
         sampler == Sampler::UniPc;
}

/// LCM picks evenly among the timesteps that it was distilled on, whatever the spacing.
double distilled_timestep(const SchedulerConfig& config, int steps, int i) {
  const int distilled = config.settings.original_inference_steps;
  if (steps > distilled) {
    throw InputError("steps {}: lcm takes at most {}, the original_inference_steps of {}", steps, distilled,
                     config.source);
  }
  const int stride = static_cast<int>(config.training_sigmas.size()) / distilled;
  return (distilled - std::floor(i * (static_cast<double>(distilled) / steps))) * stride - 1;
}

/// The timestep of step `i`, before it is held within the model's.
double spaced_timestep(const SchedulerConfig& config, Sampler sampler, Schedule spacing, int steps, int i) {
  const auto trained = static_cast<int>(config.training_sigmas.size());
  if (spacing == Schedule::Trailing) {
    // numpy.arange's stride is the difference of its first two values. Its last bit decides how halves round.
    const double stride = trained - (trained - static_cast<double>(trained) / steps);
    return std::nearbyint(trained - i * stride) - 1;
  }
  // The multistep classes space one timestep more, and leave out the lowest.
  const int count = is_multistep(sampler) ? steps + 1 : steps;
  const int remaining = count - 1 - i;
  if (spacing == Schedule::Leading) return remaining * std::max(trained / count, 1) + config.steps_offset;
  const double timestep = remaining * ((trained - 1.0) / std::max(count - 1, 1));
  return is_multistep(sampler) || sampler == Sampler::Ddim ? std::nearbyint(timestep) : timestep;
}

/// The two entries of `table` around a fractional index, and how far the index is from the first to the second.
struct Between {
  template <class Table>
  Between(const Table& table, double index) {
    const size_t below = std::min(static_cast<size_t>(index), std::size(table) - 2);
    first = table[below];
    second = table[below + 1];
    fraction = index - static_cast<double>(below);
  }

  double linear() const { return std::lerp(first, second, fraction); }
  double logarithmic() const { return first * std::pow(second / first, fraction); }

  double first, second, fraction;
};

NoiseLevel level_at(const SchedulerConfig& config, double timestep) {
  timestep = std::min(timestep, static_cast<double>(config.training_sigmas.size() - 1));
  return {timestep, Between(config.training_sigmas, timestep).linear()};
}

/// The highest and lowest of the Karras or exponential sigmas.
std::pair<double, double> sigma_range(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps) {
  const auto spaced = [&](int i) {
    return level_at(config, spaced_timestep(config, Sampler::Euler, config.spacing, steps, i)).sigma;
  };
  const double high = is_multistep(sampler) ? config.training_sigmas.back() : spaced(0);
  const double low = is_multistep(sampler) ? config.training_sigmas.front() : spaced(steps - 1);
  // The one pair for which diffusers has no sigma_min or sigma_max.
  if (sampler == Sampler::DpmSde && schedule == Schedule::Karras) return {high, low};
  const double highest = config.sigma_max.value_or(high);
  return {highest, std::min(highest, config.sigma_min.value_or(low))};
}

/// The sigma at `progress` from `high` to `low`. Karras et al., "Elucidating the Design Space", equation 5.
double karras_sigma(double high, double low, double progress) {
  constexpr double kRho = 7;
  return std::pow(std::lerp(std::pow(high, 1 / kRho), std::pow(low, 1 / kRho), progress), kRho);
}

double exponential_sigma(double high, double low, double progress) { return high * std::pow(low / high, progress); }

/// The quantile of the beta distribution with both parameters at 0.6: Lee et al., "Beta Sampling is All You Need".
double beta_quantile(double probability) {
  constexpr double kShape = 0.6;
  constexpr int kBits = std::numeric_limits<double>::digits;
  if (probability > 0.5) return 1 - beta_quantile(1 - probability);
  // Up to a half, each term of this series adds at least one bit.
  const auto cumulative = [whole = std::beta(kShape, kShape)](double x) {
    double sum = 0;
    double term = std::pow(x, kShape);
    for (int n = 0; n < kBits; ++n) {
      sum += term / (kShape + n);
      term *= x * (n + 1 - kShape) / (n + 1);
    }
    return sum / whole;
  };
  double quantile = 0;
  for (int bit = 2; bit <= kBits; ++bit) {
    if (const double higher = quantile + std::ldexp(1, -bit); cumulative(higher) <= probability) quantile = higher;
  }
  return probability == 0.5 ? probability : quantile;
}

double aligned_sigma(double progress) {
  return Between(kAlignedSigmas, progress * (std::size(kAlignedSigmas) - 1)).logarithmic();
}

NoiseLevel curved_level(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, int i) {
  const auto [high, low] = sigma_range(config, sampler, schedule, steps);
  const double progress = static_cast<double>(i) / std::max(steps - 1, 1);
  const bool karras = schedule == Schedule::Karras;
  const double sigma = karras ? karras_sigma(high, low, progress) : exponential_sigma(high, low, progress);
  const double timestep = timestep_at(config, sigma);
  if (!is_multistep(sampler)) return {timestep, sigma};
  // These classes keep timesteps as integers, and do not always round them first.
  const bool rounds = karras && (sampler == Sampler::UniPc || !config.cosine_betas);
  return {rounds ? std::nearbyint(timestep) : std::floor(timestep), sigma};
}

NoiseLevel sgm_level(const SchedulerConfig& config, double progress) {
  const double timestep = static_cast<double>(config.training_sigmas.size() - 1) * (1 - progress);
  return {timestep, Between(config.training_sigmas, timestep).logarithmic()};
}

NoiseLevel aligned_level(const SchedulerConfig& config, Sampler sampler, double progress) {
  const double sigma = aligned_sigma(progress);
  const double timestep = timestep_at(config, sigma);
  // diffusers gives these classes the schedule as whole timesteps, and the others as sigmas.
  if (is_multistep(sampler) || sampler == Sampler::Lcm) return level_at(config, std::nearbyint(timestep));
  return {timestep, sigma};
}

NoiseLevel level_of_step(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, int i) {
  if (spaces_timesteps(schedule)) {
    return level_at(config, sampler == Sampler::Lcm ? distilled_timestep(config, steps, i)
                                                    : spaced_timestep(config, sampler, schedule, steps, i));
  }
  const double progress = static_cast<double>(i) / steps;
  if (schedule == Schedule::SgmUniform) return sgm_level(config, progress);
  if (schedule == Schedule::Ays) return aligned_level(config, sampler, progress);
  return curved_level(config, sampler, schedule, steps, i);
}

/// `table` has the sigmas that the sampler knows, rising.
std::vector<double> k_diffusion_sigmas(const std::vector<double>& table, Schedule schedule, int steps) {
  const int64_t size = std::ssize(table);
  const auto last = static_cast<double>(size - 1);
  std::vector<double> sigmas;
  if (schedule == Schedule::DdimUniform) {
    for (int64_t i = 1; i < size; i += std::max<int64_t>(size / steps, 1)) sigmas.push_back(table[i]);
    std::ranges::reverse(sigmas);
    // One step would begin at the lowest sigma, and leave noise.
    if (steps == 1) return {table.back()};
    sigmas.resize(std::max<size_t>(sigmas.size(), steps), table.front());
    return sigmas;
  }
  for (int i = 0; i < steps; ++i) {
    const double progress = static_cast<double>(i) / std::max(steps - 1, 1);
    switch (schedule) {
      case Schedule::Karras: sigmas.push_back(karras_sigma(table.back(), table.front(), progress)); break;
      case Schedule::Exponential: sigmas.push_back(exponential_sigma(table.back(), table.front(), progress)); break;
      case Schedule::Ays: sigmas.push_back(aligned_sigma(progress)); break;
      case Schedule::Beta: sigmas.push_back(std::lerp(table.front(), table.back(), beta_quantile(1 - progress))); break;
      case Schedule::Simple: {
        const auto below_the_top = static_cast<int64_t>(i * (static_cast<double>(size) / steps));
        sigmas.push_back(table[size - 1 - below_the_top]);
        break;
      }
      case Schedule::SgmUniform: sigmas.push_back(Between(table, last * (steps - i) / steps).logarithmic()); break;
      default: sigmas.push_back(Between(table, last * (1 - progress)).logarithmic());
    }
  }
  return sigmas;
}

std::vector<NoiseLevel> k_diffusion_levels(const SchedulerConfig& config, Sampler sampler, Schedule schedule,
                                           int steps) {
  // LCM knows only the timesteps that it was distilled on, and is told the nearest of those.
  const size_t trained = config.training_sigmas.size();
  const size_t stride = sampler == Sampler::Lcm ? trained / config.settings.original_inference_steps : 1;
  std::vector<double> table;
  for (size_t timestep = stride - 1; timestep < trained; timestep += stride) {
    table.push_back(config.training_sigmas[timestep]);
  }
  if (table.size() == 1) table.push_back(table.front());
  const auto nearest_timestep = [&](double sigma) {
    const auto distance = [&](double entry) { return std::abs(std::log(entry / sigma)); };
    const size_t index = std::ranges::min_element(table, {}, distance) - table.begin();
    return static_cast<double>((index + 1) * stride - 1);
  };

  // A1111 spaces one sigma more for this sampler, and leaves out the lowest.
  const bool discards_lowest = config.follows_a1111 && sampler == Sampler::Dpm3mSde;
  std::vector<NoiseLevel> levels;
  for (const double sigma : k_diffusion_sigmas(table, schedule, discards_lowest ? steps + 1 : steps)) {
    levels.push_back({sampler == Sampler::Lcm ? nearest_timestep(sigma) : timestep_at(config, sigma), sigma});
  }
  if (discards_lowest) levels.pop_back();
  return levels;
}

/// `steps` even times from 1 to `last`, shifted.
std::vector<double> shifted_sigmas(const FlowSettings& flow, double last, int steps) {
  std::vector<double> sigmas(steps);
  for (int i = 0; i < steps; ++i) sigmas[i] = flow.sigma_at(std::lerp(1, last, i / std::max(steps - 1.0, 1.0)));
  return sigmas;
}

/// The sigmas that ComfyUI chooses among, rising. It has ten times as many for the models with dynamic shifting.
std::vector<double> flow_table(const FlowSettings& flow) {
  const int size = flow.dynamic ? 10 * kFlowTimesteps : kFlowTimesteps;
  std::vector<double> table(size);
  for (int i = 0; i < size; ++i) table[i] = flow.sigma_at((i + 1.0) / size);
  return table;
}

/// ComfyUI spaces the table's entries, where A1111 spaces sigmas. It drops one that comes twice, and this takes the
/// next.
std::vector<double> flow_beta_sigmas(const std::vector<double>& table, int steps) {
  std::vector<double> sigmas;
  int64_t entry = std::ssize(table);
  for (int i = 0; i < steps; ++i) {
    const double place = beta_quantile(1 - static_cast<double>(i) / steps) * static_cast<double>(table.size() - 1);
    entry = std::clamp<int64_t>(std::llrint(place), steps - 1 - i, entry - 1);
    sigmas.push_back(table[entry]);
  }
  return sigmas;
}

/// Trailing is what diffusers' pipelines visit, and Linspace what its scheduler does when they give it no sigmas. The
/// others are ComfyUI's, except for a curve that the config itself asks for.
std::vector<double> flow_sigmas(const SchedulerConfig& config, Schedule schedule, int steps) {
  const FlowSettings& flow = config.flow;
  // Where the lowest sigma stands for a time below, both programs do shift it a second time.
  switch (schedule) {
    case Schedule::Trailing: return shifted_sigmas(flow, 1.0 / steps, steps);
    case Schedule::Linspace: {
      constexpr double kLowest = 1.0 / kFlowTimesteps;
      return shifted_sigmas(flow, flow.dynamic ? kLowest : flow.sigma_at(kLowest), steps);
    }
    case Schedule::Uniform: return shifted_sigmas(flow, flow_table(flow).front(), steps);
    case Schedule::SgmUniform: return shifted_sigmas(flow, std::lerp(flow_table(flow).front(), 1, 1.0 / steps), steps);
    case Schedule::Karras:
    case Schedule::Exponential:
      if (schedule == config.schedule) return k_diffusion_sigmas({flow.sigma_at(1.0 / steps), 1}, schedule, steps);
      [[fallthrough]];
    case Schedule::Simple:
    case Schedule::DdimUniform: return k_diffusion_sigmas(flow_table(flow), schedule, steps);
    case Schedule::Beta: return flow_beta_sigmas(flow_table(flow), steps);
    case Schedule::Leading:
    case Schedule::Ays: break;
  }
  throw InputError("schedule {}: it has no meaning for a flow-matching model; leave it out for the model's own, {}",
                   name_of(schedule), name_of(config.schedule));
}

std::vector<NoiseLevel> flow_levels(const SchedulerConfig& config, Schedule schedule, int steps) {
  std::vector<NoiseLevel> levels;
  for (double sigma : flow_sigmas(config, schedule, steps)) {
    sigma = std::min(sigma, levels.empty() ? 1 : levels.back().sigma);  // Against rounding.
    levels.push_back({timestep_at(config, sigma), sigma});
  }
  return levels;
}

}  // namespace

SchedulerConfig SchedulerConfig::under(Conventions conventions) const {
  SchedulerConfig config = *this;
  if (conventions != Conventions::A1111) return config;
  config.follows_a1111 = true;
  config.settings = {.original_inference_steps = settings.original_inference_steps};
  config.refusals.clear();
  return config;
}

bool follows_k_diffusion(const SchedulerConfig& config, Schedule schedule) {
  if (config.follows_a1111) return !spaces_timesteps(schedule);
  return schedule == Schedule::Uniform || schedule == Schedule::Simple || schedule == Schedule::DdimUniform ||
         schedule == Schedule::Beta;
}

bool spaces_timesteps(Schedule schedule) {
  return schedule == Schedule::Leading || schedule == Schedule::Trailing || schedule == Schedule::Linspace;
}

double timestep_at(const SchedulerConfig& config, double sigma) {
  if (config.prediction == Prediction::Flow) return kFlowTimesteps * sigma;
  const std::span<const float> sigmas = config.training_sigmas;
  const auto above = std::upper_bound(sigmas.begin() + 1, sigmas.end() - 1, sigma);
  // diffusers' table of logarithms is in float32. That decides whether the highest sigma is truncated to the last
  // timestep or to the one before.
  const double low = std::log(*(above - 1));
  const double high = std::log(*above);
  const double fraction = high > low ? std::clamp((std::log(sigma) - low) / (high - low), 0.0, 1.0) : 0;
  return static_cast<double>(above - 1 - sigmas.begin()) + fraction;
}

std::vector<NoiseLevel> noise_levels(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps) {
  const bool is_flow = config.prediction == Prediction::Flow;
  if (!is_flow && steps >= 1 && follows_k_diffusion(config, schedule)) {
    return k_diffusion_levels(config, sampler, schedule, steps);
  }
  const size_t trained = is_flow ? kFlowTimesteps : config.training_sigmas.size();
  if (steps < 1 || std::cmp_greater(steps, trained)) {
    throw InputError("steps {}: expected 1 to {}, the timesteps in {}", steps, trained, config.source);
  }
  if (is_flow) return flow_levels(config, schedule, steps);
  std::vector<NoiseLevel> levels(steps);
  for (int i = 0; i < steps; ++i) levels[i] = level_of_step(config, sampler, schedule, steps, i);
  return levels;
}

}  // namespace tandem
