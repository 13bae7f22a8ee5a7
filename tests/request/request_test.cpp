#include "request/request.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "base/error.h"
#include "support/throws.h"

namespace tandem {
namespace {

TEST(Check, AcceptsTheLimitsThemselves) {
  EXPECT_NO_THROW(check({}));
  EXPECT_NO_THROW(check({.size = Size{64, 64}, .steps = 1, .guidance = 0, .seed = 0}));
  EXPECT_NO_THROW(check({.prompt = std::string(kMaxPromptBytes, 'a'),
                         .size = Size{4096, 4096},
                         .steps = 1000,
                         .guidance = 100,
                         .seed = kMaxSeed - 9999,
                         .count = 10000}));
}

TEST(Check, NamesTheFieldAndTheValue) {
  EXPECT_THROWS(InputError, check({.size = Size{1001, 768}}), "size 1001x768: each side must be a multiple of 8");
  EXPECT_THROWS(InputError, check({.size = Size{-8, 768}}), "size -8x768: each side must be from 64 to 4096");
  EXPECT_THROWS(InputError, check({.steps = 0}), "steps 0: ");
  EXPECT_THROWS(InputError, check({.guidance = NAN}), "guidance nan: ");
  EXPECT_THROWS(InputError, check({.seed = uint64_t{1} << 63}), "seed 9223372036854775808: ");
  EXPECT_THROWS(InputError, check({.count = -1}), "count -1: ");
  EXPECT_THROWS(InputError, check({.negative = "\xff"}), "negative: it is not valid UTF-8");
}

TEST(Check, EverySeedOfACountMustBeOneThatCanBeTyped) {
  EXPECT_THROWS(InputError, check({.seed = kMaxSeed, .count = 2}), "try 9223372036854775806 or less");
}

TEST(Expand, NumbersTheSeedsAndKeepsTheRest) {
  const auto images = expand({.prompt = "a cat", .negative = "", .steps = 4, .seed = 7, .count = 3});
  ASSERT_EQ(images.size(), 3);
  for (uint64_t i = 0; i < 3; ++i) {
    EXPECT_EQ(images[i], (Request{.prompt = "a cat", .negative = "", .steps = 4, .seed = 7 + i}));
  }
}

TEST(Expand, DrawsAMissingSeed) {
  std::set<uint64_t> firsts;
  for (int i = 0; i < 8; ++i) {
    const auto images = expand({.count = 2});
    EXPECT_EQ(images[1].seed.value(), images[0].seed.value() + 1);
    EXPECT_LT(*images[1].seed, uint64_t{1} << 32);
    firsts.insert(*images[0].seed);
  }
  EXPECT_GT(firsts.size(), 1);
}

TEST(Expand, ChecksFirst) { EXPECT_THROWS(InputError, expand({.count = 2'000'000'000}), "from 1 to 10000"); }

}  // namespace
}  // namespace tandem
