#include "request/parameters.h"

#include <gmock/gmock.h>

#include "base/system.h"

namespace tandem {
namespace {

using ::testing::HasSubstr;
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

}  // namespace
}  // namespace tandem
