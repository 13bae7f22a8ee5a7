// Reads a scheduler's config. The training sigmas follow PyTorch's float32 arithmetic step by step, because its
// rounding moves the smallest of them in the fifth digit.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/format.h"
#include "request/names.h"
#include "sampling/schedule.h"

namespace tandem {
namespace {

constexpr std::string_view kEuler = "EulerDiscreteScheduler";
constexpr std::string_view kFlowMatch = "FlowMatchEulerDiscreteScheduler";
/// The classes that derive their noise levels from betas in the same way, so that any sampler can replace them.
constexpr std::string_view kClasses[] = {
    kEuler,
    "EulerAncestralDiscreteScheduler",
    "DDIMScheduler",
    "DDPMScheduler",
    "DEISMultistepScheduler",
    "DPMSolverMultistepScheduler",
    "DPMSolverSDEScheduler",
    "DPMSolverSinglestepScheduler",
    "HeunDiscreteScheduler",
    "KDPM2AncestralDiscreteScheduler",
    "KDPM2DiscreteScheduler",
    "LCMScheduler",
    "LMSDiscreteScheduler",
    "PNDMScheduler",
    "TCDScheduler",
    "UniPCMultistepScheduler",
};

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> classes) {
  return std::ranges::find(classes, name) != classes.end();
}

/// As `Config::choice`, but with a fallback that need not be the first.
std::string choice_or(Config& config, const std::string& key, std::initializer_list<std::string_view> allowed,
                      std::string_view fallback) {
  return config.has(key) ? config.choice(key, allowed) : std::string(fallback);
}

/// `torch.linspace`, which counts from the nearer end.
std::vector<float> linspace(double from, double to, int count) {
  const auto first = static_cast<float>(from);
  const auto last = static_cast<float>(to);
  const float step = (last - first) / static_cast<float>(count - 1);
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) {
    values[i] = i < count / 2 ? std::fma(step, static_cast<float>(i), first)
                              : std::fma(-step, static_cast<float>(count - 1 - i), last);
  }
  return values;
}

/// Nichol and Dhariwal, "Improved Denoising Diffusion Probabilistic Models", equation 17.
std::vector<float> cosine_betas(int count) {
  const auto signal = [&](double i) {
    return std::pow(std::cos((i / count + 0.008) / 1.008 * std::numbers::pi / 2), 2);
  };
  std::vector<float> betas(count);
  for (int i = 0; i < count; ++i) betas[i] = static_cast<float>(std::min(1 - signal(i + 1) / signal(i), 0.999));
  return betas;
}

std::vector<float> read_betas(Config& config, std::string_view class_name) {
  const bool scaled = is_one_of(class_name, {"LCMScheduler", "TCDScheduler"});
  const bool narrow = scaled || is_one_of(class_name, {"DPMSolverSDEScheduler", "HeunDiscreteScheduler",
                                                       "KDPM2AncestralDiscreteScheduler", "KDPM2DiscreteScheduler"});
  const auto count = static_cast<int>(config.integer("num_train_timesteps", 1000, 2));
  const double first = config.number("beta_start", narrow ? 0.00085 : 0.0001);
  const double last = config.number("beta_end", narrow ? 0.012 : 0.02);
  if (config.has("trained_betas")) {
    config.ignore({"beta_schedule"});
    const std::vector<double> betas = config.numbers("trained_betas");
    if (std::ssize(betas) != count) {
      config.refuse("trained_betas", formatted("expected {} values, as num_train_timesteps says", count));
    }
    return {betas.begin(), betas.end()};
  }
  const std::string shape = choice_or(config, "beta_schedule", {"linear", "scaled_linear", "squaredcos_cap_v2"},
                                      scaled ? "scaled_linear" : "linear");
  if (shape == "linear") return linspace(first, last, count);
  if (shape == "squaredcos_cap_v2") return cosine_betas(count);
  std::vector<float> betas = linspace(std::sqrt(first), std::sqrt(last), count);
  for (float& beta : betas) beta *= beta;
  return betas;
}

/// The signal's share of the variance at each timestep. `torch.cumprod` accumulates in double.
std::vector<float> alphas_cumprod(std::vector<float> betas) {
  double product = 1;
  for (float& value : betas) value = static_cast<float>(product *= 1 - value);
  return betas;
}

/// Lin et al., "Common Diffusion Noise Schedules and Sample Steps are Flawed", algorithm 1.
std::vector<float> with_zero_terminal_snr(const std::vector<float>& shares) {
  const float first = std::sqrt(shares.front());
  const float last = std::sqrt(shares.back());
  std::vector<float> betas;
  float previous = 1;
  for (const float share : shares) {
    const float amplitude = (std::sqrt(share) - last) * (first / (first - last));
    betas.push_back(1 - amplitude * amplitude / previous);
    previous = amplitude * amplitude;
  }
  std::vector<float> rescaled = alphas_cumprod(std::move(betas));
  rescaled.back() = 0x1p-24F;  // diffusers' stand-in for zero, which keeps the last sigma finite.
  return rescaled;
}

std::vector<float> read_training_sigmas(Config& config, std::string_view class_name) {
  std::vector<float> shares = alphas_cumprod(read_betas(config, class_name));
  if (config.flag("rescale_betas_zero_snr", false)) shares = with_zero_terminal_snr(shares);
  std::vector<float> sigmas;
  for (const float share : shares) {
    const float sigma = std::sqrt((1 - share) / share);
    if (!std::isfinite(sigma) || sigma <= (sigmas.empty() ? 0 : sigmas.back())) {
      throw InputError("{}: the betas give a noise level of {} at timestep {}: expected finite levels that rise from 0",
                       config.source(), sigma, sigmas.size());
    }
    sigmas.push_back(sigma);
  }
  return sigmas;
}

std::optional<double> read_sigma(Config& config, const std::string& key) {
  constexpr double kMinSigma = 1e-6;
  constexpr double kMaxSigma = 1e6;
  if (!config.has(key)) return std::nullopt;
  const double sigma = config.number(key, 0);
  if (sigma < kMinSigma || sigma > kMaxSigma) config.refuse(key, formatted("expected {} to {}", kMinSigma, kMaxSigma));
  return sigma;
}

}  // namespace

SchedulerConfig SchedulerConfig::read(Config config) {
  const std::string class_name = config.text("_class_name", kEuler);
  if (class_name == kFlowMatch) return read_flow(config);
  if (std::ranges::find(kClasses, class_name) == std::end(kClasses)) {
    config.refuse("_class_name",
                  formatted("Tandem supports only models with the noise schedule of {} or {}", kEuler, kFlowMatch));
  }
  SchedulerConfig result{.source = config.source()};
  const bool velocity = config.choice("prediction_type", {"epsilon", "v_prediction"}) == "v_prediction";
  result.prediction = velocity ? Prediction::Velocity : Prediction::Epsilon;
  result.training_sigmas = read_training_sigmas(config, class_name);
  result.zero_terminal_snr = config.flag("rescale_betas_zero_snr", false);
  result.cosine_betas = config.text("beta_schedule", "") == "squaredcos_cap_v2";

  const bool leads =
      is_one_of(class_name, {"DDIMScheduler", "DDPMScheduler", "LCMScheduler", "PNDMScheduler", "TCDScheduler"});
  result.spacing = *parse_schedule(
      choice_or(config, "timestep_spacing", {"linspace", "leading", "trailing"}, leads ? "leading" : "linspace"));
  result.steps_offset = static_cast<int>(config.integer("steps_offset", 0, 0, std::ssize(result.training_sigmas) - 1));
  result.sigma_min = read_sigma(config, "sigma_min");
  result.sigma_max = read_sigma(config, "sigma_max");
  if (result.sigma_max && result.sigma_min > result.sigma_max) config.refuse("sigma_min", "it is above sigma_max");

  const bool karras = config.flag("use_karras_sigmas", false);
  const bool exponential = config.flag("use_exponential_sigmas", false);
  if (karras && exponential) config.refuse("use_karras_sigmas", "so is use_exponential_sigmas; keep one");
  result.schedule = karras ? Schedule::Karras : exponential ? Schedule::Exponential : result.spacing;
  // These classes have neither setting, so they are left over from another.
  if (leads || class_name == "EulerAncestralDiscreteScheduler") result.schedule = result.spacing;

  config.choice("interpolation_type", {"linear"});
  config.choice("timestep_type", {"discrete"});
  result.read_samplers(config, class_name);
  config.reject_unread();
  return result;
}

}  // namespace tandem
