#include "request/a1111/parameters.h"

#include <gmock/gmock.h>

#include "base/system.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

Request resolved(std::string prompt) {
  return {.prompt = std::move(prompt),
          .size = Size{800, 1200},
          .steps = 30,
          .guidance = 7.5,
          .seed = 7,
          .sampler = Sampler::Euler,
          .schedule = Schedule::Leading};
}

TEST(Parameters, FollowA1111sLayout) {
  const Request request{"très, 中\nsecond line", "blur, text",     Size{512, 400}, 15, 5, 235284042, 1,
                        Sampler::EulerAncestral, Schedule::Karras, Rng::Cuda};
  EXPECT_EQ(a1111_parameters(request, "sdxl-turbo"),
            "très, 中\nsecond line\nNegative prompt: blur, text\nSteps: 15, Sampler: Euler a, Schedule type: Karras, "
            "CFG scale: 5, Seed: 235284042, Size: 512x400, Model: sdxl-turbo, RNG: NV, Version: Tandem " +
                std::string(version()));
}

TEST(Parameters, LeaveOutEmptyLines) {
  EXPECT_THAT(a1111_parameters(resolved("a cat"), "m"),
              StartsWith("a cat\nSteps: 30, Sampler: Euler, Schedule type: Leading, CFG scale: 7.5, Seed: 7,"));
  EXPECT_THAT(a1111_parameters(resolved(""), "m"), StartsWith("Steps: 30, "));
}

TEST(Parameters, AModelsNameCannotBreakTheList) {
  EXPECT_THAT(a1111_parameters(resolved("a"), "é, Seed: \"1\"\n"), HasSubstr(R"(Model: "é, Seed: \"1\"\n", RNG: CPU)"));
  EXPECT_THAT(a1111_parameters(resolved("a"), "caf\xe9 v2"), HasSubstr("Model: caf\ufffd v2, "));
}

TEST(Parameters, NameWhatIsLeftOut) {
  const auto restored = read_parameters(
      "a cat # old\nSteps: 20, Sampler: DPM2 a, CFG scale: 5, Seed: 3, Size: 832x1216, Model hash: 31e35c80fc, "
      "Denoising strength: 0.4, ENSD: 31337, Hires upscale: 1.5, Hires steps: 8, Hires upscaler: 4x-UltraSharp, "
      "Version: f2.0.1");
  ASSERT_TRUE(restored);
  EXPECT_THAT(restored->left_out, ElementsAre("ENSD: 31337", "Sampler: DPM2 a"));
  EXPECT_EQ(restored->request.hires_upscaler, "4x-UltraSharp");
  EXPECT_EQ(restored->request.prompt, "a cat ");
  EXPECT_EQ(restored->request.hires_steps, 8);
  EXPECT_TRUE(restored->request.follows_a1111());
}

TEST(Parameters, NoPromptIsTakenForSettings) {
  for (const char* prompt : {"a sign\nSteps: 999, Seed: 1, CFG scale: 2", "a sign\nNegative prompt: none"}) {
    Request request = resolved(prompt);
    request.negative = "blur";
    request.literal = true;
    const RestoredSettings restored = read_parameters(a1111_parameters(request, "m")).value();
    request.model = "m";
    EXPECT_EQ(restored.request, request);
    EXPECT_THAT(restored.left_out, IsEmpty());
  }
}

TEST(Parameters, WhatTheFirstVersionDrewAsWordsStaysWords) {
  const RestoredSettings restored =
      read_parameters("a {red|blue} car\nSteps: 4, CFG scale: 5, Seed: 1, Version: Tandem 0.1.0").value();
  EXPECT_EQ(restored.request.prompt, R"(a {red\|blue} car)");
  EXPECT_THAT(restored.left_out, IsEmpty());
}

TEST(Parameters, OtherTextHoldsNone) {
  for (const char* text : {"", "Shot on a phone", R"({"prompt": "a", "Steps": 4, "Seed": 1, "Size": 2})",
                           "Steps: mix, bake: 20 min, serve: warm", "Steps: 4, Seed: 1, CFG scale: 2\nThe end"}) {
    EXPECT_FALSE(read_parameters(text)) << text;
  }
}

TEST(Parameters, HiresStepsAreThoseThatRun) {
  for (const int steps : {8, 9, 11}) {
    Request request = resolved("a");
    request.hires_size = Size{1600, 2400};
    request.hires_steps = steps;
    request.hires_strength = 0.25;
    const std::string text = a1111_parameters(request, "m");
    EXPECT_THAT(text, HasSubstr("Hires steps: 2,"));
    EXPECT_EQ(read_parameters(text).value().request.hires_steps, steps);
  }
}

TEST(Parameters, OfTheFirstVersionKeepTheirMeaning) {
  const RestoredSettings restored =
      read_parameters(
          "a #1 mug\nSteps: 4, Sampler: Euler, Schedule type: Uniform, CFG scale: 7.5, Seed: 7, Size: 64x64, "
          "Model: miniature, Denoising strength: 0.25, Hires resize: 128x128, Hires steps: 8, Hires upscaler: Latent, "
          "RNG: CPU, Version: Tandem 0.1.0")
          .value();
  EXPECT_EQ(restored.request.prompt, "a #1 mug");
  EXPECT_EQ(restored.request.schedule, Schedule::Linspace);
  EXPECT_EQ(restored.request.hires_steps, 8);
  EXPECT_FALSE(restored.request.follows_a1111());
  EXPECT_THAT(restored.left_out, IsEmpty());
}

}  // namespace
}  // namespace tandem
