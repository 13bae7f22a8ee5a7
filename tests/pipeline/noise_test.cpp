#include "sampling/noise.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace tandem {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

// A few roundings of a float near 4: PyTorch has its own vectorised logarithm and sine.
constexpr float kRounding = 2e-6F;

TEST(Noise, DrawsWhatPyTorchDoesOnTheCpu) {
  for (const auto& reference : nlohmann::json::parse(test::read_file(test::data_file("noise.json")))) {
    Noise noise(Rng::Cpu, reference.at("seed"));
    for (const auto& draw : reference.at("draws")) {
      SCOPED_TRACE("seed " + reference.at("seed").dump() + ", count " + draw.at("count").dump());
      const std::vector<float> values = noise.draw(draw.at("count"));
      const std::vector<float> first = draw.at("first");
      const std::vector<float> last = draw.at("last");
      ASSERT_EQ(values.size(), draw.at("count").get<size_t>());
      EXPECT_THAT(std::span(values).first(first.size()), Pointwise(FloatNear(kRounding), first));
      EXPECT_THAT(std::span(values).last(last.size()), Pointwise(FloatNear(kRounding), last));
    }
  }
}

TEST(Noise, DrawsWhatA1111DoesForCuda) {
  // The example in A1111's modules/rng_philox.py.
  const std::vector<float> expected{-0.92466259, -0.42534415, -2.6438457,  0.14518388,  -0.12086647, -0.57972564,
                                    -0.62285122, -0.32838709, -1.07454231, -0.36314407, -1.67105067, 2.26550497};
  EXPECT_THAT(Noise(Rng::Cuda, 0).draw(12), Pointwise(FloatNear(kRounding), expected));
}

TEST(Noise, CudaCountsDrawsRatherThanValues) {
  Noise small(Rng::Cuda, 7);
  Noise large(Rng::Cuda, 7);
  const std::vector<float> first = small.draw(4);
  large.draw(100);
  const std::vector<float> second = small.draw(4);
  EXPECT_NE(second, first);
  EXPECT_EQ(second, large.draw(4));
}

TEST(Noise, CudaUsesTheWholeSeed) {
  EXPECT_NE(Noise(Rng::Cuda, 7).draw(4), Noise(Rng::Cuda, 7 + (uint64_t{1} << 32)).draw(4));
}

}  // namespace
}  // namespace tandem
