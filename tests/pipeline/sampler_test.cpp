#include "pipeline/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/format.h"
#include "request/names.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {

using nlohmann::json;

json references() { return json::parse(test::read_file(test::data_file("schedules.json"))); }

SchedulerConfig read(std::string_view text) { return SchedulerConfig::read(Config(text, "scheduler.json")); }

/// diffusers rounds to float32 a dozen times in a step, on terms about as large as the result or as 1.
void expect_close(float actual, double expected, const char* what) {
  EXPECT_NEAR(actual, expected, 1e-5 * std::max(1.0, std::abs(expected))) << what;
}

TEST(Sampling, HasTheCoefficientsOfDiffusersStep) {
  const json cases = references().at("cases");
  for (const json& reference : cases) {
    const std::string sampler = reference.at("sampler");
    const std::string schedule = reference.at("schedule");
    const std::vector<std::array<double, 5>> rows = reference.at("steps");
    SCOPED_TRACE(formatted("{} {} {} {}", reference.at("config").dump(), sampler, schedule, rows.size()));
    const Sampling sampling = plan_sampling(read(reference.at("config").dump()), *parse_sampler(sampler),
                                            *parse_schedule(schedule), static_cast<int>(rows.size()));
    expect_close(sampling.initial_scale, reference.at("initial_scale"), "initial_scale");
    ASSERT_EQ(sampling.steps.size(), rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      const SamplerStep& step = sampling.steps[i];
      const auto [timestep, input_scale, keep, prediction, noise] = rows[i];
      expect_close(step.timestep, timestep, "timestep");
      expect_close(1 / step.input_scale, 1 / input_scale, "input_scale");
      expect_close(step.keep, keep, "keep");
      expect_close(step.prediction, prediction, "prediction");
      expect_close(step.noise, noise, "noise");
    }
  }
}

TEST(Sampling, RoundsTrailingTimestepsAsDiffusersDoes) {
  const SchedulerConfig config = read("{}");
  const std::vector<float> sums = references().at("trailing_sums");
  for (int steps = 1; steps <= std::ssize(sums); ++steps) {
    float sum = 0;
    for (const NoiseLevel& level : noise_levels(config, Schedule::Trailing, steps)) sum += level.timestep;
    EXPECT_EQ(sum, sums[steps - 1]) << steps << " steps";
  }
}

TEST(Sampling, StaysWithinTheModelWhereDiffusersDoesNot) {
  const SchedulerConfig config = read(R"({"steps_offset": 1, "timestep_spacing": "leading"})");
  for (const char* schedule : {"leading", "trailing", "linspace", "karras", "exponential"}) {
    for (const int steps : {61, 999, 1000}) {
      const Sampling sampling = plan_sampling(config, Sampler::EulerAncestral, *parse_schedule(schedule), steps);
      ASSERT_EQ(sampling.steps.size(), steps);
      EXPECT_TRUE(std::ranges::all_of(sampling.steps,
                                      [](const SamplerStep& step) {
                                        return step.timestep >= 0 && step.timestep <= 999 && step.prediction <= 0 &&
                                               step.noise >= 0;
                                      }))
          << schedule << ' ' << steps;
    }
  }
  EXPECT_THROWS(InputError, noise_levels(read(R"({"num_train_timesteps": 20})"), Schedule::Leading, 30),
                "steps 30: expected 1 to 20");
}

TEST(SchedulerConfig, GivesTheModelsDefaults) {
  const SchedulerConfig config = read(test::read_file(test::miniature_folder() / "scheduler/scheduler_config.json"));
  EXPECT_EQ(config.default_sampler(), Sampler::Euler);
  EXPECT_EQ(config.schedule, Schedule::Leading);
  EXPECT_EQ(read(R"({"use_karras_sigmas": true})").schedule, Schedule::Karras);
  EXPECT_EQ(read(R"({"use_exponential_sigmas": true})").schedule, Schedule::Exponential);
  EXPECT_EQ(read(R"({"_class_name": "EulerAncestralDiscreteScheduler", "use_karras_sigmas": true})").schedule,
            Schedule::Linspace);
}

TEST(SchedulerConfig, ReadsReleasedModels) {
  const auto configs = test::shared_file("configs");
  const auto base = test::shared_file("sdxl-base/scheduler/scheduler_config.json");
  if (!configs || !base) GTEST_SKIP() << "../shared is absent";
  EXPECT_EQ(read(test::read_file(*base)).schedule, Schedule::Leading);
  const SchedulerConfig turbo = read(test::read_file(*configs / "turbo-scheduler.json"));
  EXPECT_EQ(turbo.default_sampler(), Sampler::EulerAncestral);
  EXPECT_EQ(turbo.schedule, Schedule::Trailing);
  EXPECT_THROWS(InputError, read(test::read_file(*configs / "playground-scheduler.json")),
                "EDMDPMSolverMultistepScheduler");
}

TEST(SchedulerConfig, AnotherSamplersFolderLoadsButHasNoDefault) {
  const SchedulerConfig config = read(R"({"_class_name": "DPMSolverMultistepScheduler", "solver_order": 2,
      "algorithm_type": "dpmsolver++", "lower_order_final": true, "use_karras_sigmas": true})");
  EXPECT_EQ(config.training_sigmas, read("{}").training_sigmas);
  EXPECT_EQ(config.schedule, Schedule::Karras);
  EXPECT_THROWS(InputError, config.default_sampler(), "DPMSolverMultistepScheduler; choose one with --sampler: euler");
}

TEST(SchedulerConfig, RefusesWhatItCannotFollow) {
  for (const char* setting :
       {R"("_class_name": "FlowMatchEulerDiscreteScheduler")", R"("prediction_type": "sample")",
        R"("beta_schedule": "sigmoid")", R"("interpolation_type": "log_linear")", R"("timestep_type": "continuous")",
        R"("timestep_spacing": "karras")", R"("final_sigmas_type": "denoise_to_zero")", R"("use_beta_sigmas": true)",
        R"("steps_offset": -1)", R"("num_train_timesteps": 1)", R"("trained_betas": [0.1])", R"("sigma_min": 0)",
        R"("sigma_min": 2, "sigma_max": 1)", R"("use_karras_sigmas": true, "use_exponential_sigmas": true)",
        R"("snr_shift_scale": 3)"}) {
    const std::string_view key(setting + 1, std::string_view(setting + 1).find('"'));
    EXPECT_THROWS(InputError, read(formatted("{{{}}}", setting)), formatted("scheduler.json: '{}' is ", key));
  }
  for (const char* betas : {R"({"beta_start": 0})", R"({"beta_end": 2})", R"({"beta_end": -0.01})"}) {
    EXPECT_THROWS(InputError, read(betas), "the betas give a noise level of");
  }
}

}  // namespace
}  // namespace tandem
