#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/format.h"
#include "sampler_runs.h"
#include "sampling/sampler.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {

using nlohmann::json;
using test::Latent;

const json& references() {
  static const json all = json::parse(test::read_file(test::data_file("families/schedules.json")));
  return all;
}

SchedulerConfig read(const std::string& model, const json& changes = json::object()) {
  json config = json::parse(test::read_file(test::data_file("families/" + model + "/scheduler/scheduler_config.json")));
  config.update(changes);
  return SchedulerConfig::read(Config(config.dump(), "scheduler.json"));
}

/// The model of a reference, at its size or with its shift.
SchedulerConfig config_of(const json& reference) {
  const SchedulerConfig config = read(reference.at("model"), reference.value("changes", json::object()));
  if (reference.contains("shift")) return config.with_shift(reference.at("shift"));
  return config.for_tokens(reference.at("tokens"));
}

Schedule schedule_of(const json& reference) {
  return parse_schedule(reference.at("schedule").get<std::string>()).value();
}

Sampling plan_all(const SchedulerConfig& config, Sampler sampler, Schedule schedule, int steps) {
  const auto count = static_cast<int>(noise_levels(config, sampler, schedule, steps).size());
  return plan_sampling(config, sampler, schedule, steps, {0, count});
}

bool is_refused(Schedule schedule) { return schedule == Schedule::Leading || schedule == Schedule::Ays; }

/// The references are in float32.
void expect_sigmas(const std::vector<NoiseLevel>& levels, const std::vector<double>& sigmas) {
  ASSERT_EQ(levels.size(), sigmas.size());
  for (size_t i = 0; i < levels.size(); ++i) {
    EXPECT_NEAR(levels[i].sigma, sigmas[i], 1e-6);
    EXPECT_NEAR(levels[i].timestep, 1000 * sigmas[i], 1e-3);
  }
}

/// As in tools/references/flow_schedules.py.
Latent toy_model(const Latent& x, float timestep) {
  const double sigma = timestep / 1000.0;
  Latent output{};
  for (size_t i = 0; i < x.size(); ++i) {
    output[i] = static_cast<float>((2 * sigma - 1) * x[i] + 0.6 * std::sin(x[(i + 1) % x.size()] + 3 * sigma));
  }
  return output;
}

TEST(FlowSampling, VisitsThePipelinesSigmasByDefault) {
  for (const json& reference : references().at("pipelines")) {
    SCOPED_TRACE(reference.dump());
    for (const Conventions conventions : {Conventions::Diffusers, Conventions::A1111}) {
      const SchedulerConfig config = config_of(reference).under(conventions);
      EXPECT_EQ(config.prediction, Prediction::Flow);
      EXPECT_EQ(config.default_sampler(), Sampler::Euler);
      for (const Sampler sampler : all_samplers()) {
        expect_sigmas(noise_levels(config, sampler, config.default_schedule(sampler), reference.at("steps")),
                      reference.at("sigmas"));
      }
    }
  }
}

TEST(FlowSampling, HasTheReferencesSigmasForEveryOtherSchedule) {
  std::set<Schedule> seen = {Schedule::Trailing};
  for (const json& reference : references().at("schedules")) {
    SCOPED_TRACE(reference.dump());
    seen.insert(schedule_of(reference));
    expect_sigmas(noise_levels(config_of(reference), Sampler::Euler, schedule_of(reference), reference.at("steps")),
                  reference.at("sigmas"));
  }
  for (const Schedule schedule : all_schedules()) {
    EXPECT_NE(seen.contains(schedule), is_refused(schedule)) << name_of(schedule);
    if (!is_refused(schedule)) continue;
    EXPECT_THROWS(InputError, plan_all(read("klein"), Sampler::Euler, schedule, 4),
                  formatted("schedule {}: it has no meaning for a flow-matching model", name_of(schedule)));
  }
}

void expect_same_run(const json& reference, Sampler sampler, Conventions conventions) {
  const Latent image = references().at("image");
  const std::vector<Latent> draws = references().at("draws");
  const SchedulerConfig config = config_of(reference).under(conventions);
  const Schedule schedule = schedule_of(reference);
  const int steps = reference.at("steps");
  const int begin = reference.at("begin");
  const auto end = static_cast<int>(noise_levels(config, sampler, schedule, steps).size());
  const Sampling sampling = plan_sampling(config, sampler, schedule, steps, {begin, end});
  const std::vector<std::array<float, 4>> calls = reference.at("calls");
  ASSERT_EQ(sampling.model_calls.size(), calls.size());

  size_t drawn = 1;
  const AlphaSigma start = begin > 0 ? sampling.start : AlphaSigma{0, sampling.initial_scale};
  std::vector<Latent> state(1 + sampling.history, test::mixed(start, image, draws[0]));
  for (size_t i = 0; i < calls.size(); ++i) {
    const ModelCall& call = sampling.model_calls[i];
    const Latent seen = test::mixed({call.input_scale, 0}, state[0], {});
    EXPECT_NEAR(call.timestep, calls[i][0], 1e-3);
    test::expect_close(seen, {calls[i][1], calls[i][2], calls[i][3]});
    // Inpainting keeps its region at the level that the model is told next.
    const float next_sigma = i + 1 < calls.size() ? calls[i + 1][0] / 1000 : 0;
    EXPECT_NEAR(call.next_level.noise, next_sigma, 1e-6);
    EXPECT_NEAR(call.next_level.signal, 1 - next_sigma, 1e-6);
    state = test::advance(call, state, toy_model(seen, call.timestep), call.draws ? draws.at(drawn++) : Latent{});
  }
  test::expect_close(state[0], reference.at("result"));
  EXPECT_EQ(drawn, reference.at("drawn").get<size_t>());
}

TEST(FlowSampling, FollowsTheReferenceSamplersThroughWholeRuns) {
  std::set<Sampler> seen;
  for (const json& reference : references().at("runs")) {
    SCOPED_TRACE(reference.dump().substr(0, 2000));
    const Sampler sampler = parse_sampler(reference.at("sampler").get<std::string>()).value();
    seen.insert(sampler);
    expect_same_run(reference, sampler, Conventions::Diffusers);
    expect_same_run(reference, sampler, Conventions::A1111);
  }
  EXPECT_EQ(seen.size(), all_samplers().size());
}

TEST(FlowSampling, EstimatesTheCleanImageAndStartsWithoutItAtFullStrength) {
  constexpr float kClean = 0.7F;
  constexpr float kNoise = -1.3F;
  const SchedulerConfig config = read("z-image-turbo");
  for (const Sampler sampler : all_samplers()) {
    const Sampling sampling = plan_sampling(config, sampler, config.schedule, 5, {2, 5});
    const auto [of_x, of_output] = sampling.model_calls.front().estimate;
    const float x = sampling.start.signal * kClean + sampling.start.noise * kNoise;
    EXPECT_NEAR(of_x * x + of_output * (kNoise - kClean), kClean, 1e-5);
    const AlphaSigma start = plan_all(config, sampler, config.schedule, 5).start;
    EXPECT_EQ(std::pair(start.signal, start.noise), std::pair(0.0F, 1.0F));
  }
}

TEST(FlowSampling, StaysFiniteAtTheLimitsOfShiftAndSteps) {
  const auto is_usable = [](const ModelCall& call) {
    return call.timestep > 0 && call.timestep <= 1000 &&
           std::ranges::all_of(call.matrix, [](float weight) { return std::isfinite(weight); });
  };
  for (const SchedulerConfig& config : {read("flux-schnell").with_shift(0.01), read("flux-dev").for_tokens(65536),
                                        read("z-image-turbo").with_shift(1e6)}) {
    for (const Sampler sampler : all_samplers()) {
      for (const Schedule schedule : all_schedules()) {
        if (is_refused(schedule)) continue;
        for (const int steps : {1, 2, 61, 1000}) {
          EXPECT_TRUE(std::ranges::all_of(plan_all(config, sampler, schedule, steps).model_calls, is_usable))
              << formatted("{} {} {} {}", config.flow.shift, name_of(sampler), name_of(schedule), steps);
        }
      }
    }
  }
}

TEST(FlowSchedulerConfig, KeepsAGivenShiftAtAnySize) {
  EXPECT_DOUBLE_EQ(read("klein").with_shift(7).for_tokens(4096).flow.shift, 7);
  EXPECT_EQ(read("flux-schnell").with_shift(7).for_tokens(4096).flow.shift, 7);
}

TEST(FlowSchedulerConfig, GivesTheModelsDefaults) {
  EXPECT_EQ(read("klein", {{"stochastic_sampling", true}}).default_sampler(), Sampler::Lcm);
  EXPECT_EQ(read("klein", {{"use_karras_sigmas", true}}).schedule, Schedule::Karras);
  EXPECT_EQ(read("klein", {{"use_exponential_sigmas", true}}).schedule, Schedule::Exponential);
  const SchedulerConfig sdxl = SchedulerConfig::read(Config("{}", "scheduler.json"));
  EXPECT_EQ(sdxl.default_schedule(Sampler::Dpm2m), Schedule::Linspace);
  EXPECT_EQ(sdxl.under(Conventions::A1111).default_schedule(Sampler::Dpm2m), Schedule::Karras);
}

TEST(FlowSchedulerConfig, RefusesWhatItCannotFollow) {
  for (const char* setting :
       {R"("invert_sigmas": true)", R"("shift_terminal": 0.02)", R"("use_beta_sigmas": true)",
        R"("time_shift_type": "linear")", R"("num_train_timesteps": 500)", R"("shift": 0)",
        R"("max_image_seq_len": 256)", R"("use_karras_sigmas": true, "use_exponential_sigmas": true)"}) {
    const std::string_view key(setting + 1, std::string_view(setting + 1).find('"'));
    EXPECT_THROWS(InputError, read("klein", json::parse(formatted("{{{}}}", setting))),
                  formatted("scheduler.json: '{}' is ", key));
  }
  EXPECT_THROWS(InputError, read("flux-dev", {{"max_shift", 1000}}).for_tokens(4096), "check base_shift and max_shift");
  EXPECT_THROWS(InputError, plan_all(read("klein"), Sampler::Euler, Schedule::Simple, 0), "expected 1 to 1000");
}

}  // namespace
}  // namespace tandem
