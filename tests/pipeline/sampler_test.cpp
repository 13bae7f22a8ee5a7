#include "sampling/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/format.h"
#include "request/names.h"
#include "sampler_runs.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {

using nlohmann::json;
using test::advance;
using test::expect_close;
using test::Latent;
using test::mixed;

json references() { return json::parse(test::read_file(test::data_file("schedules.json"))); }

SchedulerConfig read(std::string_view text) { return SchedulerConfig::read(Config(text, "scheduler.json")); }

json sdxl_with(const json& changes) {
  static const json base = references().at("config");
  json config = base;
  config.update(changes);
  return config;
}

Sampling plan_all(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps) {
  return plan_sampling(config, sampler, schedule, steps, {0, steps});
}

/// As in tools/references/schedules.py.
Latent toy_model(const Latent& x, float timestep, Prediction prediction) {
  const double time = timestep / 1000.0;
  Latent output{};
  for (size_t i = 0; i < x.size(); ++i) {
    const double bend = std::sin(x[(i + 1) % x.size()] + 3 * time);
    output[i] =
        static_cast<float>(prediction == Prediction::Velocity ? 0.6 * bend : time * x[i] + 0.4 * (1.1 - time) * bend);
  }
  return output;
}

void expect_same_run(const json& reference, const Latent& image, const std::vector<Latent>& draws) {
  const SchedulerConfig config = read(sdxl_with(reference.at("changes")).dump());
  const Sampler sampler = *parse_sampler(reference.at("sampler").get<std::string>());
  const Schedule schedule = *parse_schedule(reference.at("schedule").get<std::string>());
  const int steps = reference.at("steps");
  const int begin = reference.at("begin");
  const json& fraction = reference.at("fraction");
  const int end = fraction.is_null() ? steps : first_step_after(config, sampler, schedule, steps, fraction);
  const Sampling sampling = plan_sampling(config, sampler, schedule, steps, {begin, end});
  const std::vector<std::array<float, 4>> model_calls = reference.at("turns");
  ASSERT_EQ(sampling.model_calls.size(), model_calls.size());

  size_t drawn = 1;
  const AlphaSigma start = begin > 0 ? sampling.start : AlphaSigma{0, sampling.initial_scale};
  std::vector<Latent> state(1 + sampling.history, mixed(start, image, draws[0]));
  for (size_t i = 0; i < model_calls.size(); ++i) {
    const ModelCall& turn = sampling.model_calls[i];
    const Latent seen = mixed({turn.input_scale, 0}, state[0], {});
    EXPECT_NEAR(turn.timestep, model_calls[i][0], 1e-3);
    expect_close(seen, {model_calls[i][1], model_calls[i][2], model_calls[i][3]});
    EXPECT_EQ(turn.step, sampler == Sampler::DpmSde ? i / 2 : i);
    const Latent fresh = turn.draws ? draws.at(drawn++) : Latent{};
    state = advance(turn, state, toy_model(seen, turn.timestep, config.prediction), fresh);
    if (begin > 0 && i + 1 < model_calls.size()) state[0][0] = mixed(turn.next_level, image, draws[0])[0];
  }
  expect_close(state[0], reference.at("result"));
  expect_close(draws.at(drawn), reference.at("next_draw"));
}

TEST(Sampling, FollowsTheReferenceSchedulersThroughWholeRuns) {
  json all = references();
  for (json& reference : all.at("cases")) {
    SCOPED_TRACE(formatted("{} {} {} {} from {} to {}", reference["sampler"].dump(), reference["schedule"].dump(),
                           reference["steps"].dump(), reference["changes"].dump(), reference["begin"].dump(),
                           reference["fraction"].dump()));
    expect_same_run(reference, all.at("image"), all.at("draws"));
  }
}

TEST(Sampling, HasKDiffusionsSigmasUnderA1111) {
  const SchedulerConfig config = read(sdxl_with(json::object()).dump()).under(Conventions::A1111);
  std::set<Sampler> seen;
  for (const json& reference : json::parse(test::read_file(test::data_file("a1111/sigmas.json")))) {
    SCOPED_TRACE(reference.dump());
    const Sampler sampler = parse_sampler(reference.at("sampler").get<std::string>()).value();
    const Schedule schedule =
        parse_schedule(reference.at("schedule").get<std::string>()).value_or(a1111_schedule(sampler));
    const std::vector<double> sigmas = reference.at("sigmas");
    const std::vector<double> timesteps = reference.at("timesteps");
    const std::vector<NoiseLevel> levels = noise_levels(config, sampler, schedule, reference.at("steps"));
    ASSERT_EQ(levels.size(), sigmas.size());
    for (size_t i = 0; i < levels.size(); ++i) {
      EXPECT_NEAR(levels[i].sigma / sigmas[i], 1, 1e-4);
      EXPECT_NEAR(levels[i].timestep, timesteps[i], 1e-2);
    }
    seen.insert(sampler);
  }
  EXPECT_EQ(seen.size(), all_samplers().size());
}

TEST(Sampling, AlignsTenStepsWithThePublishedTimesteps) {
  std::vector<double> timesteps;
  for (const NoiseLevel level :
       noise_levels(read(sdxl_with(json::object()).dump()), Sampler::Dpm2m, Schedule::Ays, 10)) {
    timesteps.push_back(level.timestep);
  }
  EXPECT_EQ(json(timesteps), references().at("ays_timesteps"));
}

TEST(Sampling, EstimatesTheCleanImageAndEndsOnIt) {
  constexpr float kClean = 0.7F;
  constexpr float kNoise = -1.3F;
  for (const char* prediction : {"epsilon", "v_prediction"}) {
    const SchedulerConfig config = read(sdxl_with({{"prediction_type", prediction}}).dump());
    for (const Sampler sampler : all_samplers()) {
      const Sampling sampling = plan_sampling(config, sampler, Schedule::Trailing, 5, {2, 5});
      const ModelCall& turn = sampling.model_calls.front();
      const auto [signal, noise] = sampling.start;
      const float velocity = (signal * kNoise - noise * kClean) / std::hypot(signal, noise);
      const float output = config.prediction == Prediction::Velocity ? velocity : kNoise;
      EXPECT_NEAR(turn.estimate[0] * (signal * kClean + noise * kNoise) + turn.estimate[1] * output, kClean, 1e-5);
      EXPECT_EQ(sampling.model_calls.back().next_level.signal, 1);
      EXPECT_EQ(sampling.model_calls.back().next_level.noise, 0);
    }
  }
}

TEST(Sampling, ARefinerStartsAtTheLevelWhereTheBaseStops) {
  const SchedulerConfig config = read(sdxl_with(json::object()).dump());
  for (const Sampler sampler : all_samplers()) {
    const AlphaSigma next_level =
        plan_sampling(config, sampler, Schedule::Karras, 8, {0, 5}).model_calls.back().next_level;
    const AlphaSigma start = plan_sampling(config, sampler, Schedule::Karras, 8, {5, 8}).start;
    EXPECT_EQ(std::pair(next_level.signal, next_level.noise), std::pair(start.signal, start.noise));
    EXPECT_TRUE(plan_sampling(config, sampler, Schedule::Karras, 8, {8, 8}).model_calls.empty());
    EXPECT_EQ(first_step_after(config, sampler, Schedule::Karras, 8, 0), 0);
  }
}

TEST(Sampling, RoundsTrailingTimestepsAsDiffusersDoes) {
  const SchedulerConfig config = read("{}");
  const std::vector<float> sums = references().at("trailing_sums");
  for (int steps = 1; steps <= std::ssize(sums); ++steps) {
    double sum = 0;
    for (const NoiseLevel& level : noise_levels(config, Sampler::Euler, Schedule::Trailing, steps))
      sum += level.timestep;
    EXPECT_EQ(sum, sums[steps - 1]) << steps << " steps";
  }
}

void expect_usable(const Sampling& sampling, const Sampling& usual) {
  EXPECT_EQ(sampling.history, usual.history);
  EXPECT_EQ(sampling.adds_noise, usual.adds_noise);
  EXPECT_TRUE(std::ranges::all_of(sampling.model_calls, [&](const ModelCall& turn) {
    return turn.timestep >= 0 && turn.timestep <= 999 && (sampling.adds_noise || !turn.draws) &&
           std::ranges::all_of(turn.matrix, [](float weight) { return std::isfinite(weight); });
  }));
}

// diffusers steps past the last timestep in some of these, and in others divides by a step of no length.
TEST(Sampling, StaysFiniteAndWithinTheModelWhereDiffusersDoesNot) {
  for (const char* changes : {R"({"solver_type": "bh1", "lower_order_final": false})",
                              R"({"solver_type": "heun", "final_sigmas_type": "sigma_min", "sigma_min": 0.002})",
                              R"({"rescale_betas_zero_snr": true, "timestep_spacing": "linspace"})"}) {
    json settings = sdxl_with(json::parse(changes));
    settings["original_inference_steps"] = 1000;
    const SchedulerConfig config = read(settings.dump());
    for (const Sampler sampler : all_samplers()) {
      for (const Schedule schedule : all_schedules()) {
        for (const int steps : {1, 3, 61, 1000}) {
          SCOPED_TRACE(formatted("{} {} {} {}", changes, name_of(sampler), name_of(schedule), steps));
          const Sampling sampling = plan_all(config, sampler, schedule, steps);
          EXPECT_EQ(sampling.model_calls.back().step, steps - 1);
          expect_usable(sampling, plan_all(config, sampler, Schedule::Leading, 5));
        }
      }
    }
  }
}

TEST(Sampling, RefusesMoreStepsThanTheModelHas) {
  EXPECT_THROWS(InputError, plan_all(read(R"({"num_train_timesteps": 20})"), Sampler::Euler, Schedule::Leading, 30),
                "steps 30: expected 1 to 20");
  EXPECT_THROWS(InputError, plan_all(read("{}"), Sampler::Lcm, Schedule::Leading, 51), "lcm takes at most 50");
}

TEST(SamplerNames, ReadOtherProgramsSpellings) {
  for (const Sampler sampler : all_samplers()) {
    EXPECT_EQ(parse_sampler(name_of(sampler)), sampler);
    EXPECT_EQ(parse_sampler(a1111_name(sampler)), sampler);
    EXPECT_EQ(schedule_in_sampler_name(a1111_name(sampler)), std::nullopt);
    for (const Schedule schedule : {Schedule::Karras, Schedule::Exponential, Schedule::SgmUniform}) {
      const std::string both = formatted("{} {}", a1111_name(sampler), a1111_name(schedule));
      EXPECT_EQ(parse_sampler(both), sampler);
      EXPECT_EQ(schedule_in_sampler_name(both), schedule);
    }
  }
  for (const Schedule schedule : all_schedules()) {
    EXPECT_EQ(parse_schedule(name_of(schedule)), schedule);
    EXPECT_EQ(parse_schedule(a1111_name(schedule)), schedule);
  }
  EXPECT_EQ(parse_sampler("dpmpp_3m_sde_gpu"), Sampler::Dpm3mSde);
  EXPECT_EQ(parse_sampler("k_dpmpp_2m_ka"), Sampler::Dpm2m);
  EXPECT_EQ(parse_schedule("sgm_uniform"), Schedule::SgmUniform);
  EXPECT_THROWS(InputError, parse_sampler("LMS Karras"), "supports only");
  EXPECT_THROWS(InputError, parse_sampler("Karras"), "supports only");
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
  const auto configs = test::outside_file("configs");
  const auto base = test::outside_file("sdxl-base/scheduler/scheduler_config.json");
  if (!configs || !base) GTEST_SKIP() << "TANDEM_TEST_DATA is not set";
  EXPECT_EQ(read(test::read_file(*base)).schedule, Schedule::Leading);
  const SchedulerConfig turbo = read(test::read_file(*configs / "turbo-scheduler.json"));
  EXPECT_EQ(turbo.default_sampler(), Sampler::EulerAncestral);
  EXPECT_EQ(turbo.schedule, Schedule::Trailing);
  EXPECT_THROWS(InputError, read(test::read_file(*configs / "playground-scheduler.json")),
                "EDMDPMSolverMultistepScheduler");
}

TEST(SchedulerConfig, FindsTheSamplerOfEachClass) {
  const auto own = [](std::string_view name, std::string_view settings = "") {
    return read(formatted(R"({{"_class_name": "{}Scheduler"{}}})", name, settings));
  };
  EXPECT_EQ(own("DPMSolverMultistep", R"(, "lambda_min_clipped": -Infinity)").default_sampler(), Sampler::Dpm2m);
  EXPECT_EQ(own("DPMSolverMultistep", R"(, "algorithm_type": "sde-dpmsolver++")").sampler, Sampler::Dpm2mSde);
  EXPECT_EQ(own("DPMSolverMultistep", R"(, "algorithm_type": "sde-dpmsolver++", "solver_order": 3)").sampler,
            Sampler::Dpm3mSde);
  EXPECT_EQ(own("DPMSolverSDE").sampler, Sampler::DpmSde);
  EXPECT_EQ(own("UniPCMultistep").sampler, Sampler::UniPc);
  EXPECT_EQ(own("DDIM").sampler, Sampler::Ddim);
  EXPECT_EQ(own("DDIM", R"(, "use_karras_sigmas": true)").schedule, Schedule::Leading);
  EXPECT_EQ(own("LCM").sampler, Sampler::Lcm);
  EXPECT_EQ(own("LCM").training_sigmas, read(sdxl_with(json::object()).dump()).training_sigmas);
  EXPECT_THROWS(InputError, own("PNDM").default_sampler(), "PNDMScheduler; choose one with --sampler: euler");
  EXPECT_THROWS(InputError, own("DPMSolverMultistep", R"(, "solver_order": 3)").default_sampler(),
                "algorithm_type 'dpmsolver++' and solver_order 3; choose one");
  EXPECT_THROWS(InputError, plan_all(own("DDIM"), Sampler::Ddim, Schedule::Leading, 4), "'clip_sample' is absent");
}

TEST(SchedulerConfig, RefusesASettingOnlyForTheSamplersThatItChanges) {
  using enum Sampler;
  const std::pair<std::string_view, std::vector<Sampler>> settings[] = {
      {R"("thresholding": true, "clip_sample": true)", {Dpm2m, Dpm2mSde, Dpm3mSde, Ddim, UniPc, Lcm}},
      {R"("clip_sample": true)", {Ddim, Lcm}},
      {R"("solver_type": "taylor", "lower_order_final": true)", {Dpm2m, Dpm2mSde, Dpm3mSde, UniPc}},
      {R"("use_lu_lambdas": true, "variance_type": "fixed_small")", {Dpm2m, Dpm2mSde, Dpm3mSde}},
      {R"("lambda_min_clipped": -2.5)", {Dpm2m, Dpm2mSde, Dpm3mSde}},
      {R"("variance_type": "learned_range")", {Dpm2m, Dpm2mSde, Dpm3mSde}},
      {R"("solver_order": 3, "predict_x0": true)", {UniPc}},
      {R"("predict_x0": false)", {UniPc}},
      {R"("disable_corrector": [0])", {UniPc}},
      {R"("noise_sampler_seed": 0)", {DpmSde}},
      {R"("original_inference_steps": 2000, "timestep_scaling": 10)", {Lcm}},
  };
  for (const auto& [setting, refused] : settings) {
    const SchedulerConfig config = read(formatted("{{{}}}", setting));
    for (const Sampler sampler : all_samplers()) {
      if (std::ranges::count(refused, sampler) == 0) {
        EXPECT_FALSE(plan_all(config, sampler, Schedule::Leading, 4).model_calls.empty());
      } else {
        EXPECT_THROWS(InputError, plan_all(config, sampler, Schedule::Leading, 4),
                      formatted("scheduler.json: '{}' is ", setting.substr(1, setting.find('"', 1) - 1)));
      }
    }
  }
}

TEST(SchedulerConfig, RefusesWhatItCannotFollow) {
  for (const char* setting :
       {R"("_class_name": "FlowMatchHeunDiscreteScheduler")", R"("prediction_type": "sample")",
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
