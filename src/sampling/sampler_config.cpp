// The part of a scheduler's config that belongs to samplers. diffusers saves the settings of earlier schedulers along
// with a model's own, so one that Tandem cannot follow is an error only for the samplers that it would change.
#include <algorithm>
#include <cmath>
#include <functional>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"
#include "sampling/schedule.h"

namespace tandem {
namespace {

constexpr std::pair<std::string_view, Sampler> kOwnSamplers[] = {
    {"EulerDiscreteScheduler", Sampler::Euler},
    {"EulerAncestralDiscreteScheduler", Sampler::EulerAncestral},
    {"DPMSolverMultistepScheduler with algorithm_type 'dpmsolver++' and solver_order 2", Sampler::Dpm2m},
    {"DPMSolverMultistepScheduler with algorithm_type 'sde-dpmsolver++' and solver_order 2", Sampler::Dpm2mSde},
    {"DPMSolverMultistepScheduler with algorithm_type 'sde-dpmsolver++' and solver_order 3", Sampler::Dpm3mSde},
    {"DPMSolverSDEScheduler", Sampler::DpmSde},
    {"DDIMScheduler", Sampler::Ddim},
    {"UniPCMultistepScheduler", Sampler::UniPc},
    {"LCMScheduler", Sampler::Lcm},
};

std::string describe(Config& config, const std::string& class_name) {
  if (class_name != "DPMSolverMultistepScheduler") return class_name;
  const std::string algorithm = config.text("algorithm_type", "dpmsolver++");
  // diffusers reads DEIS's leftover as the default.
  return formatted("{} with algorithm_type {} and solver_order {}", class_name,
                   quote(algorithm == "deis" ? "dpmsolver++" : algorithm), config.integer("solver_order", 2));
}

}  // namespace

void SchedulerConfig::read_samplers(Config& config, const std::string& class_name) {
  using enum Sampler;
  description = describe(config, class_name);
  for (const auto& [described, own] : kOwnSamplers) {
    if (described == description) sampler = own;
  }

  // Marked as read here, since a refusal below skips the keys after its own.
  config.ignore({"algorithm_type", "clip_sample", "disable_corrector", "euler_at_final", "lambda_min_clipped",
                 "lower_order_final", "original_inference_steps", "predict_x0", "solver_order", "solver_p",
                 "timestep_scaling", "use_lu_lambdas", "variance_type"});
  // These matter only with a setting that is refused, or to a class that Tandem lacks.
  config.ignore({"clip_sample_range", "dynamic_thresholding_ratio", "flow_shift", "sample_max_value", "skip_prk_steps",
                 "time_shift_type"});
  const auto read_for = [&](std::initializer_list<Sampler> samplers, const std::function<void()>& read) {
    try {
      read();
    } catch (const InputError& error) {
      for (const Sampler each : samplers) refusals.try_emplace(each, error.what());
    }
  };

  settings.ends_at_sigma_min = config.choice("final_sigmas_type", {"zero", "sigma_min"}) == "sigma_min";
  read_for({Dpm2m, Dpm2mSde, Dpm3mSde, UniPc, Ddim, Lcm}, [&] { config.require("thresholding", "false"); });
  read_for({Dpm2m, Dpm2mSde, Dpm3mSde, UniPc}, [&] {
    // Each class reads the solver types of the others as its own default.
    const std::string solver = config.choice("solver_type", {"midpoint", "heun", "bh1", "bh2", "logrho"});
    settings.heun = solver == "heun";
    settings.bh1 = solver == "bh1";
    settings.lower_order_final = config.flag("lower_order_final", true);
  });
  read_for({Dpm2m, Dpm2mSde, Dpm3mSde}, [&] {
    settings.euler_at_final = config.flag("euler_at_final", false);
    config.require("use_lu_lambdas", "false");
    if (config.text("variance_type", "").starts_with("learned")) {
      config.refuse("variance_type", "Tandem supports no learned variance");
    }
    if (config.number("lambda_min_clipped", -HUGE_VAL) > -std::log(training_sigmas.back())) {
      config.refuse("lambda_min_clipped", "Tandem supports only -Infinity");
    }
  });
  read_for({UniPc}, [&] {
    config.require("solver_order", "2");
    config.require("predict_x0", "true");
    config.require("disable_corrector", "[]");
    config.require("solver_p", "null");
  });
  read_for({DpmSde}, [&] { config.require("noise_sampler_seed", "null"); });
  read_for({Ddim}, [&] { settings.set_alpha_to_one = config.flag("set_alpha_to_one", true); });
  read_for({Ddim, Lcm}, [&] { config.require("clip_sample", "false"); });
  read_for({Ddim}, [&] {
    // Clipping is that class's default. It suits pixels, so it is not assumed for a model saved with another class.
    if (sampler == Ddim && !config.has("clip_sample")) config.refuse("clip_sample", "Tandem supports only false");
  });
  read_for({Lcm}, [&] {
    const int64_t trained = std::ssize(training_sigmas);
    settings.original_inference_steps =
        static_cast<int>(config.integer("original_inference_steps", std::min<int64_t>(50, trained), 1, trained));
    settings.timestep_scaling = config.number("timestep_scaling", 10);
  });
}

Sampler SchedulerConfig::default_sampler() const {
  if (!sampler) {
    throw InputError("{}: Tandem lacks the model's own sampler, {}; choose one with --sampler: {}", source, description,
                     sampler_names());
  }
  return *sampler;
}

Schedule SchedulerConfig::default_schedule(Sampler chosen) const {
  return follows_a1111 && prediction != Prediction::Flow ? a1111_schedule(chosen) : schedule;
}

}  // namespace tandem
