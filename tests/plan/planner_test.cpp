// The planner's choices for full-size SDXL on imagined cards. Its times are predictions, so they repeat exactly.
#include "plan/search/planner.h"

#include <algorithm>
#include <random>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "plan/cases.h"
#include "support/throws.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

using test::Case;

TEST(Planner, OneLargeCardHoldsEverythingAndRunsAStepAsOneGraph) {
  const Group group = Case{"24GiB"}.group();
  const Plan& plan = *group.plan;
  EXPECT_LT(plan.devices[0].planned_bytes(), 9 * kGiB);
  const std::span loop(plan.instructions.begin() + plan.stage_starts[2],
                       plan.instructions.begin() + plan.stage_starts[3]);
  EXPECT_EQ(std::ranges::count(loop, Action::Run, &Instruction::action), 1);
  EXPECT_TRUE(std::ranges::all_of(plan.instructions,
                                  [](const Instruction& i) { return i.action != Action::LoadWeights || i.permanent; }));
}

TEST(Planner, TwoLargeCardsSplitTheGuidanceOfOneImage) {
  const Case two{"12GiB,12GiB"};
  EXPECT_EQ(two.group().strategy, Strategy::GuidanceSplit);
  EXPECT_GT(two.speedup(), 1.8);
}

TEST(Planner, TheOddLastImageUsesBothCards) {
  const Deployment deployment = Case{"12GiB,12GiB", 5}.plan();
  ASSERT_EQ(deployment.waves.size(), 2);
  EXPECT_EQ(deployment.waves[0].groups.size(), 2);
  EXPECT_EQ(deployment.waves[1].images, 1);
  EXPECT_THAT(deployment.waves[1].groups.at(0).ids(), ElementsAre(0, 1));
}

TEST(Planner, ShardsHoldHalfTheWeightsEachAndAreFasterThanOneCard) {
  const Case one_image{"4GiB,4GiB", 1, {1024, 1024}, {Mode::Shard}};
  EXPECT_FALSE(one_image.group().streams());
  EXPECT_GT(one_image.speedup(), 1.6);
  const Case eight{"4GiB,4GiB", 8, {1024, 1024}, {Mode::Shard}};
  EXPECT_EQ(eight.group().plan->slots, 2);
  EXPECT_GT(eight.speedup(), 1.85);
}

TEST(Planner, ShardsAreTakenOverReplicasThatWouldAllStreamAtOnce) {
  // Each link alone is fast enough to hide the streaming, and the host cannot feed four of them.
  constexpr Rates kRates{
      .linear = 1.1e14, .conv = 1.2e14, .attention = 7e13, .memory = 6e11, .upload = 4.5e10, .download = 4.5e10};
  Case four{.hardware = "4x4GiB", .images = 8, .rates = kRates};
  four.host.rates.upload = 1.5e10;
  const Deployment chosen = four.plan();
  EXPECT_EQ(chosen.waves.at(0).groups.size(), 2);
  EXPECT_TRUE(std::ranges::none_of(chosen.waves.at(0).groups, &Group::streams));
  four.policy.mode = Mode::Replicate;
  EXPECT_GT(four.plan().seconds(), 1.1 * chosen.seconds());
  four.host.rates = {};
  EXPECT_LT(four.plan().seconds(), 1.05 * chosen.seconds());
}

TEST(Planner, ACardThatWouldOnlySlowTheImageIsLeftOut) {
  const Deployment deployment = Case{"rtx2060,h100"}.plan();
  EXPECT_THAT(deployment.waves.at(0).groups.at(0).ids(), ElementsAre(1));
  EXPECT_THAT(join(deployment.reasons), HasSubstr("Device 0: left out"));
}

TEST(Planner, AFastCardWithLittleMemoryDoesNotSpoilAGoodPair) {
  const double pair = Case{"3090,3090"}.plan().seconds();
  for (const char* hardware : {"4090:600MiB,3090,3090", "4090:2GiB,3090,3090"})
    EXPECT_LE(Case{hardware}.plan().seconds(), pair);
}

TEST(Planner, RoundRobinIsPredictedToWaitForTheSlowCard) {
  const auto seconds = [](Balance balance) {
    return Case{"4090,3060", 20, {1024, 1024}, {.mode = Mode::Replicate, .balance = balance}}.plan().seconds();
  };
  EXPECT_GT(seconds(Balance::RoundRobin), 2 * seconds(Balance::LeastLoaded));
}

TEST(Planner, GroupsHaveTheSizeAskedFor) {
  const Wave wave =
      Case{"4x4GiB", 4, {1024, 1024}, {.mode = Mode::Shard, .group_size = 2, .balance = Balance::LeastLoaded}}
          .plan()
          .waves.at(0);
  ASSERT_EQ(wave.groups.size(), 2);
  EXPECT_THAT(wave.groups[1].ids(), ElementsAre(2, 3));
  EXPECT_THROWS(InputError, (Case{"8GiB", 1, {512, 512}, {Mode::Shard, 2}}.plan()), "--group-size 2");
}

TEST(Planner, KeepsWholeTheClassesNamed) {
  const Group group = Case{"4GiB,4GiB", 1, {1024, 1024}, {Mode::Shard, 0, {"CrossAttnUpBlock2D"}}}.group();
  std::set<int> devices;
  for (const Op& op : group.plan->graph.ops) {
    if (group.plan->graph.path(op).starts_with("unet.up_blocks.0.")) devices.insert(group.placement.site_of(op).device);
  }
  EXPECT_EQ(devices.size(), 1);
}

TEST(Planner, AcceleratesNamesFillAndSpareTheFirstCard) {
  const auto group = [](Mode mode) { return Case{"7GiB,7GiB", 1, {1024, 1024}, {mode}}.group(); };
  const std::vector<DevicePlan> filled = group(Mode::Sequential).plan->devices;
  EXPECT_GT(filled.at(0).resident_weight_bytes, 2 * filled.at(1).resident_weight_bytes);
  EXPECT_THAT(group(Mode::BalancedLow0).ids(), ElementsAre(1));
}

TEST(Planner, PastTheHostCapWeightsStreamFromDisk) {
  const Group group = Case{"3GiB", 1, {1024, 1024}, {}, {2 * kGiB}}.group();
  int64_t in_memory = group.plan->fixed_host_bytes();
  for (const WeightGroup& weight_group : group.plan->weight_groups)
    in_memory += weight_group.source == WeightTier::Host ? weight_group.bytes : 0;
  EXPECT_LE(in_memory, 2 * kGiB);
  EXPECT_GT(std::ranges::count(group.plan->weight_groups, WeightTier::Disk, &WeightGroup::source), 0);
}

TEST(Planner, NoOpOutgrowsAKernelsIndexEvenWhereMemoryWouldAllowIt) {
  const auto largest = [](const Graph& graph) {
    int64_t elements = 0;
    for (const Op& op : graph.ops) elements = std::max(elements, op.output.shape.elements());
    return elements;
  };
  const Case huge{.hardware = "512GiB", .size = {4096, 4096}};
  ASSERT_GT(largest(test::sdxl_graph(huge.size, false, huge.draft)), INT32_MAX);
  EXPECT_LE(largest(huge.group().plan->graph), INT32_MAX);
}

TEST(Planner, ANewSizeLeavesMostWeightsWhereTheyAre) {
  const auto held = [](Size size) {
    const Group group = Case{"4GiB", 1, size}.group();
    std::set<std::pair<ByteRange, std::string>> places;
    for (const Instruction& fetch : group.plan->instructions) {
      if (!fetch.permanent) continue;
      places.emplace(
          fetch.to.range,
          group.plan->graph.tensors[group.plan->weight_groups[fetch.weight_group].weights[0]].source->names[0]);
    }
    return places;
  };
  const auto small = held({768, 768});
  const auto large = held({1216, 840});
  ASSERT_GT(large.size(), 20);
  EXPECT_GT(std::ranges::count_if(large, [&](const auto& place) { return small.contains(place); }),
            large.size() * 3 / 4);
}

TEST(Planner, ARefusalNamesTheVeryLeastCap) {
  for (const Mode mode : {Mode::Auto, Mode::Shard}) {
    const auto with = [mode](int64_t bytes) {
      return Case{formatted("2x{}", bytes), 1, {1536, 1536}, {mode}}.choose();
    };
    const int64_t least = std::get<Infeasible>(with(600 * kMiB)).minimum_bytes;
    EXPECT_TRUE(std::holds_alternative<Deployment>(with(least)));
    EXPECT_TRUE(std::holds_alternative<Infeasible>(with(least - 1)));
  }
}

TEST(Planner, TheLeastCapDoesNotDependOnMeasuredRates) {
  const auto least = [](const char* hardware) {
    return std::get<Infeasible>(Case{hardware, 1, {1536, 1536}, {Mode::Shard}}.choose()).minimum_bytes;
  };
  // These two have the same number of SMs, and so the same context.
  EXPECT_EQ(least("2x3070:600MiB"), least("3070:600MiB,4070:600MiB"));
}

TEST(Planner, TheCapThatUnequalCardsAreToldIsEnoughOnEach) {
  const auto with = [](std::array<int64_t, 4> caps) {
    const std::string cards = formatted("3060:{},4090:{},2060:{},3080:{}", caps[0], caps[1], caps[2], caps[3]);
    return Case{cards, 1, {2048, 2048}}.choose();
  };
  const int64_t least = std::get<Infeasible>(with({500 * kMiB, 900 * kMiB, 550 * kMiB, 700 * kMiB})).minimum_bytes;
  EXPECT_TRUE(std::holds_alternative<Deployment>(with({least, least, least, least})));
}

TEST(Planner, SixteenUnequalCappedCardsAllShareALongQueue) {
  std::vector<std::string> cards;
  for (int i = 0; i < 16; ++i) cards.push_back(formatted("{}:{}MiB", i % 2 == 0 ? "3060" : "3070", 2800 + 50 * i));
  const Case sixteen{join(cards, ","), 1000};
  const Deployment deployment = sixteen.plan();
  size_t used = 0;
  for (const Group& group : deployment.waves.at(0).groups) used += group.ids().size();
  EXPECT_EQ(used, 16);
  // Eight of the cards are as fast as the one that this compares with, and eight are 1.5 times as fast.
  EXPECT_GT(sixteen.speedup(), 0.8 * 20);
}

// choose_plan runs the verifier on whatever it returns.
TEST(Planner, DrawnCasesAreRefusedOrSafeAndWithinTheirLimits) {
  std::mt19937 random(1);
  const auto draw = [&](int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); };
  int planned = 0;
  for (int trial = 0; trial < 24; ++trial) {
    Case drawn{.images = draw(1, 9),
               .size = {8 * draw(8, 300), 8 * draw(8, 300)},
               .policy = {static_cast<Mode>(draw(0, 5))},
               .host = {draw(1, 16) * kGiB}};
    std::vector<std::string> cards(draw(1, 4));
    for (std::string& card : cards)
      card = formatted("{}:{}MiB", std::array{"3060", "4090", "2060"}.at(draw(0, 2)), draw(800, 8000));
    drawn.hardware = join(cards, ",");
    SCOPED_TRACE(
        formatted("{} at {}, mode {}", drawn.hardware, to_string(drawn.size), static_cast<int>(drawn.policy.mode)));

    const auto outcome = drawn.choose();
    if (std::holds_alternative<Infeasible>(outcome)) continue;
    ++planned;
    int images = 0;
    for (const Wave& wave : std::get<Deployment>(outcome).waves) {
      images += wave.images;
      std::vector<int> ids;
      for (const Group& group : wave.groups) {
        for (const DevicePlan& device : group.plan->devices) {
          EXPECT_LE(device.planned_bytes(), parse_hardware(drawn.hardware).at(device.profile.id).limit_bytes);
          EXPECT_EQ(std::ranges::count(ids, device.profile.id), 0);
          ids.push_back(device.profile.id);
        }
      }
    }
    EXPECT_EQ(images, drawn.images);
  }
  EXPECT_GT(planned, 12);
}

TEST(Planner, AHiresPassHasASafePlanUnderEveryCap) {
  for (int mib = 4096; mib <= 6656; mib += 256) {
    EXPECT_NO_THROW((Case{.hardware = formatted("{}MiB", mib), .size = {1536, 1536}, .draft = Size{1024, 1024}}.plan()))
        << mib;
  }
}

}  // namespace
}  // namespace tandem
