#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "fuzz/targets.h"

namespace tandem::test {
namespace {

void mutate(std::string& bytes, std::string_view donor, std::mt19937& random) {
  const size_t at = random() % bytes.size();
  const size_t length = 1 + random() % 12;
  const std::string_view piece = donor.substr(random() % donor.size(), length);
  switch (random() % 8) {
    case 0: bytes.resize(at + 1); break;
    case 1: bytes.erase(at + 1, length); break;
    case 2: bytes.insert(at, piece); break;
    case 3: bytes.replace(at, piece.size(), piece); break;
    case 4: bytes[at] = static_cast<char>(random()); break;
    case 5: bytes[at] = random() % 2 == 0 ? '\0' : '\xff'; break;
    default: bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 4);
  }
}

class Parser : public testing::TestWithParam<std::string_view> {};

TEST_P(Parser, KeepsItsPromisesOnMutatedInput) {
  constexpr int kRounds = 3000;
  const FuzzTarget& target = *std::ranges::find(fuzz_targets(), GetParam(), &FuzzTarget::name);
  const std::vector<std::string> seeds = target.seeds();
  for (const std::string& seed : seeds) EXPECT_TRUE(target.accepts(seed)) << testing::PrintToString(seed);

  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string bytes = seeds[round % seeds.size()];
    for (int edits = 1 + round % 3; edits > 0; --edits) mutate(bytes, seeds[random() % seeds.size()], random);
    ASSERT_NO_THROW(accepted += target.accepts(bytes) ? 1 : 0) << testing::PrintToString(bytes);
  }
  // Mutations that nearly always pass, or nearly always fail, would prove little.
  EXPECT_GT(accepted, kRounds / 100);
  EXPECT_GT(kRounds - accepted, kRounds / 100);
}

std::vector<std::string_view> target_names() {
  std::vector<std::string_view> names;
  for (const FuzzTarget& target : fuzz_targets()) names.push_back(target.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Parser, testing::ValuesIn(target_names()),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace tandem::test
