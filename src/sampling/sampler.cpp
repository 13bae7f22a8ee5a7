#include "sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "base/error.h"
#include "sampling/solver.h"

namespace tandem {
namespace sampling {

int SigmaSchedule::known_steps(int i, int most) const {
  int known = 0;
  while (known < std::min(most, i - begin) && length(i - 1 - known) > 0) ++known;
  return known;
}

LinearCombination SigmaSchedule::denoised(Level at) const {
  if (is_flow()) return kX - at.noise * kOutput;
  if (config.prediction == Prediction::Epsilon) return 1 / at.signal * (kX - at.noise * kOutput);
  return 1 / at.deviation() * (at.signal / at.deviation() * kX - at.noise * kOutput);
}

LinearCombination SigmaSchedule::noise(Level at) const {
  if (is_flow()) return (1 - at.signal) / at.noise * kX + at.signal * kOutput;
  if (config.prediction == Prediction::Epsilon) return kOutput;
  return 1 / at.deviation() * (at.noise / at.deviation() * kX + at.signal * kOutput);
}

namespace {

struct Method {
  SolverStep* solver_step;
  int history = 0;
  bool adds_noise = false;
  /// Whether x keeps a variance of 1, rather than a signal of 1.
  bool unit_variance = false;
  bool reads_final_sigma = false;
  /// In each step but the last.
  int model_calls = 1;
};

// In the order of the enum.
constexpr Method kMethods[] = {
    {.solver_step = euler, .reads_final_sigma = true},
    {.solver_step = euler_ancestral, .adds_noise = true},
    {.solver_step = dpm_2m, .history = 1, .unit_variance = true, .reads_final_sigma = true},
    {.solver_step = dpm_sde, .history = 1, .adds_noise = true, .model_calls = 2},
    {.solver_step = dpm_2m_sde, .history = 1, .adds_noise = true, .unit_variance = true, .reads_final_sigma = true},
    {.solver_step = dpm_3m_sde, .history = 2, .adds_noise = true, .reads_final_sigma = true},
    {.solver_step = ddim, .unit_variance = true},
    {.solver_step = unipc, .history = 2, .unit_variance = true, .reads_final_sigma = true},
    {.solver_step = lcm, .adds_noise = true, .unit_variance = true},
    {.solver_step = heun, .history = 1, .model_calls = 2},
    {.solver_step = dpm_2s_ancestral, .history = 1, .adds_noise = true, .model_calls = 2},
};

/// Between arbitrary sigmas DDIM is Euler's method.
Method method_of(const SchedulerConfig& config, Sampler sampler, Schedule schedule) {
  const bool is_flow = config.prediction == Prediction::Flow;
  const bool as_euler = sampler == Sampler::Ddim && (is_flow || !spaces_timesteps(schedule));
  Method method = kMethods[static_cast<size_t>(as_euler ? Sampler::Euler : sampler)];
  if (is_flow && sampler == Sampler::EulerAncestral) method.solver_step = flow_euler_ancestral;
  if (is_flow && sampler == Sampler::Lcm) method.solver_step = flow_lcm;
  return method;
}

/// The sigma that stands for 1, for a solver that steps in the logarithm of signal over noise.
double highest_flow_sigma(const SchedulerConfig& config, Sampler sampler) {
  constexpr double kComfyUiTime = 1 - 1e-4;
  constexpr double kDiffusersSigma = 1 - 1e-6;
  const bool is_sde = sampler == Sampler::DpmSde || sampler == Sampler::Dpm2mSde || sampler == Sampler::Dpm3mSde;
  if (is_sde) return config.flow.sigma_at(kComfyUiTime);
  return sampler == Sampler::UniPc ? kDiffusersSigma : 1;
}

std::vector<Level> flow_levels_of(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps) {
  std::vector<NoiseLevel> visited = noise_levels(config, sampler, schedule, steps);
  visited.push_back({0, 0});
  if (visited.front().sigma == 1) {
    // A large shift brings the second sigma nearer to 1 than the stand-in is.
    const double sigma = std::max(highest_flow_sigma(config, sampler), std::midpoint(visited[1].sigma, 1.0));
    visited.front() = {timestep_at(config, sigma), sigma};
  }
  // x is also x0 + sigma * output, so the ODE may take the output for noise on a signal of 1, as ComfyUI's solvers do.
  const bool unit_signal = sampler == Sampler::Euler || sampler == Sampler::Ddim || sampler == Sampler::Dpm2m ||
                           sampler == Sampler::Heun || sampler == Sampler::Dpm2sAncestral;
  std::vector<Level> levels(visited.size());
  std::ranges::transform(visited, levels.begin(), unit_signal ? Level::with_unit_signal : Level::with_unit_sum);
  return levels;
}

std::vector<Level> levels_of(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps) {
  if (config.prediction == Prediction::Flow) return flow_levels_of(config, sampler, schedule, steps);
  const Method method = method_of(config, sampler, schedule);
  std::vector<NoiseLevel> visited = noise_levels(config, sampler, schedule, steps);
  const bool curved = schedule == Schedule::Karras || schedule == Schedule::Exponential;
  const double lowest = sampler == Sampler::UniPc && curved ? visited.back().sigma : config.training_sigmas.front();
  visited.push_back({0, method.reads_final_sigma && config.settings.ends_at_sigma_min ? lowest : 0});

  std::vector<Level> levels(visited.size());
  std::ranges::transform(visited, levels.begin(),
                         method.unit_variance ? Level::with_unit_variance : Level::with_unit_signal);
  // These two never divide by the signal, so they need no stand-in for a terminal SNR of zero.
  if ((sampler == Sampler::Ddim || sampler == Sampler::Lcm) && spaces_timesteps(schedule) && config.zero_terminal_snr &&
      config.prediction == Prediction::Velocity && visited.front().sigma == config.training_sigmas.back()) {
    levels.front() = {visited.front().timestep, 0, 1};
  }
  return levels;
}

/// With a signal of 1, diffusers counts the image's own variance into the first x only under leading timesteps.
double initial_scale(const SigmaSchedule& run, const Method& method, Schedule schedule) {
  const Schedule spacing = spaces_timesteps(schedule) ? schedule : run.config.spacing;
  const Level first = run.levels.front();
  if (follows_k_diffusion(run.config, schedule)) return first.noise;
  return method.unit_variance || spacing == Schedule::Leading ? first.deviation() : first.noise;
}

AlphaSigma alpha_sigma_of(const SigmaSchedule& run, Level level) {
  return {static_cast<float>(run.is_flow() ? 1 - level.noise : level.signal), static_cast<float>(level.noise)};
}

/// The weight in `combination` of one of the tensors, such as kX.
float weight_of(const LinearCombination& tensor, const LinearCombination& combination) {
  return static_cast<float>(combination.weights[std::ranges::find(tensor.weights, 1) - tensor.weights.begin()]);
}

std::vector<float> matrix_of(const SolverUpdate& update, int history) {
  std::vector<float> matrix;
  for (int row = 0; row <= history; ++row) {
    const LinearCombination& combination = row == 0 ? update.x : update.history[row - 1];
    matrix.push_back(weight_of(kX, combination));
    for (int i = 0; i < history; ++i) matrix.push_back(weight_of(kHistory[i], combination));
    matrix.push_back(weight_of(kOutput, combination));
    matrix.push_back(weight_of(kNoise, combination));
  }
  return matrix;
}

}  // namespace
}  // namespace sampling

Sampling plan_sampling(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, StepRange range) {
  using namespace sampling;
  if (const auto refusal = config.refusals.find(sampler); refusal != config.refusals.end()) {
    throw InputError("{}. Choose another sampler than {}, or change that file", refusal->second, name_of(sampler));
  }
  const Method method = method_of(config, sampler, schedule);
  const SigmaSchedule run{config, levels_of(config, sampler, schedule, steps), range.begin};
  if (range.begin < 0 || range.begin > range.end || range.end > run.steps()) {
    throw Error("cannot run steps {} to {} of {}", range.begin, range.end, run.steps());
  }
  const auto level_before = [&](int i) {
    return i < run.steps() ? alpha_sigma_of(run, run.levels[i]) : AlphaSigma{1, 0};
  };

  Sampling result{.history = method.history,
                  .adds_noise = method.adds_noise,
                  .initial_scale = static_cast<float>(initial_scale(run, method, schedule)),
                  .start = level_before(range.begin)};
  if (run.is_flow()) {
    // The first x has the schedule's own sigma, and no stand-in.
    const Level first = Level::with_unit_sum(noise_levels(config, sampler, schedule, steps).front());
    result.initial_scale = static_cast<float>(first.noise);
    if (range.begin == 0) result.start = alpha_sigma_of(run, first);
  }
  for (int i = range.begin; i < range.end; ++i) {
    const std::vector<SolverUpdate> updates = method.solver_step(run, i);
    for (const SolverUpdate& update : updates) {
      // diffusers' dpm++sde takes the end of the step for its midpoint too. It has no form for flow models.
      const bool to_midpoint = (run.is_flow() || sampler != Sampler::DpmSde) && &update != &updates.back();
      const AlphaSigma next_level = to_midpoint ? alpha_sigma_of(run, updates.back().at) : level_before(i + 1);
      const LinearCombination denoised = run.denoised(update.at);
      result.model_calls.push_back({.timestep = static_cast<float>(update.at.timestep),
                                    .input_scale = run.is_flow() ? 1 : static_cast<float>(1 / update.at.deviation()),
                                    .matrix = matrix_of(update, method.history),
                                    .draws = update.draws,
                                    .next_level = next_level,
                                    .estimate = {weight_of(kX, denoised), weight_of(kOutput, denoised)},
                                    .step = i - range.begin});
    }
  }
  return result;
}

int first_step_after(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps, double fraction) {
  const bool is_flow = config.prediction == Prediction::Flow;
  const auto trained = static_cast<double>(is_flow ? kFlowTimesteps : config.training_sigmas.size());
  const double cutoff = std::nearbyint(trained - fraction * trained);
  const auto count = static_cast<int>(noise_levels(config, sampler, schedule, steps).size());
  const std::vector<ModelCall> model_calls = plan_sampling(config, sampler, schedule, steps, {0, count}).model_calls;
  const auto before =
      std::ranges::count_if(model_calls, [&](const ModelCall& call) { return call.timestep >= cutoff; });
  // A step with two model calls is never split: the refiner takes all of it.
  return static_cast<int>(before / sampling::method_of(config, sampler, schedule).model_calls);
}

}  // namespace tandem
