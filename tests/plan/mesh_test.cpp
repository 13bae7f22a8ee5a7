// Meshes of full-size SDXL on imagined cards: what the planner chooses, and what their plans hold and send.
#include <gmock/gmock.h>

#include "base/error.h"
#include "plan/cases.h"
#include "plan/verifier.h"
#include "support/throws.h"

namespace tandem {
namespace {

using test::Case;

Policy on_mesh(std::string_view groups, std::string_view mesh) {
  return {.mode = Mode::Map, .map = DeviceMap::parse(formatted("{{'groups': {}, 'mesh': {}}}", groups, mesh), "map")};
}

/// By device.
std::vector<double> flops_in_loops(const Plan& plan) {
  std::vector<double> totals(plan.devices.size());
  for (const Instruction& run : plan.instructions) {
    for (const Launch& launch : run.launches) {
      const Op& op = plan.graph.ops[launch.op];
      if (plan.graph.stages[op.stage].loops) totals[run.device] += flops(op);
    }
  }
  return totals;
}

TEST(Meshes, EveryFurtherCardSpeedsUpOneImage) {
  for (const int cfg_branches : {1, 2}) {
    double before = Case{.hardware = "3060", .cfg_branches = cfg_branches}.plan().seconds();
    for (const char* cards : {"2x3060", "3x3060", "4x3060"}) {
      const double seconds = Case{.hardware = cards, .cfg_branches = cfg_branches}.plan().seconds();
      EXPECT_LT(seconds, 0.93 * before) << cards << " with " << cfg_branches;
      before = seconds;
    }
  }
}

TEST(Meshes, ASlowLinkLeavesRowsUnused) {
  Rates slow = parse_hardware("3060")[0].rates;
  slow.upload = slow.download = 0.5e9;
  EXPECT_EQ((Case{.hardware = "4x3060", .rates = slow}.group().plan->mesh), (Mesh{.cfg = 2}));
  EXPECT_EQ((Case{.hardware = "4x3060", .rates = slow, .cfg_branches = 1}.group().plan->mesh.rows), 1);
}

TEST(Meshes, ASlowHostLeavesRowsUnused) {
  Case slow{.hardware = "2x4090", .cfg_branches = 1};
  EXPECT_EQ(slow.group().plan->mesh.rows, 2);
  slow.host.rates.issue_seconds = 1e-3;
  EXPECT_EQ(slow.group().plan->mesh.rows, 1);
}

TEST(Meshes, ALinkThatCardsShareSlowsTheirExchanges) {
  Case four{.hardware = "4x3060", .policy = {Mode::Rows}, .cfg_branches = 1};
  const double apart = four.plan().seconds();
  four.host.rates.upload = 5e9;
  // Each step sends a hundred and ninety megabytes or more to each of three other cards.
  EXPECT_GT(four.plan().seconds(), std::max(apart, 30 * 3 * 190e6 / 5e9));
}

TEST(Meshes, CardsTooSmallToHelpDoNotCostThePlanOfTheOthers) {
  const auto seconds = [](const char* cards) { return Case{.hardware = cards, .size = {4096, 4096}}.plan().seconds(); };
  EXPECT_LT(seconds("2x3090,4x3090:2GiB"), 1.03 * seconds("2x3090"));
}

TEST(Meshes, OnASlowLinkShardsSpareCardsFromLoadingWeightsForEachImage) {
  Rates slow = parse_hardware("4090")[0].rates;
  slow.upload = slow.download = 1e9;
  Case two{.hardware = "2x4090:6GiB", .images = 8, .rates = slow, .cfg_branches = 1};
  const double chosen = two.plan().seconds();
  two.policy.mode = Mode::Shard;
  EXPECT_LT(chosen, 1.03 * two.plan().seconds());
}

TEST(Meshes, OnASlowLinkUnequalCardsStillShareAnImageByShards) {
  const auto rates = [](double speed) {
    return Rates{.linear = speed * 1.1e14,
                 .conv = speed * 1.2e14,
                 .attention = speed * 7e13,
                 .memory = speed * 6e11,
                 .upload = 3e9,
                 .download = 3e9,
                 .launch_seconds = 2e-6,
                 .least_rows = 64,
                 .copy_seconds = 1e-5};
  };
  Case two{.hardware = "h100:11GiB,h100:8GiB", .own_rates = {rates(1), rates(0.5)}};
  const double chosen = two.plan().seconds();
  const double alone = Case{.hardware = "h100:11GiB", .rates = rates(1)}.plan().seconds();
  EXPECT_LT(chosen, alone / 1.05);
  two.policy.mode = Mode::Shard;
  EXPECT_LT(chosen, 1.02 * two.plan().seconds());
}

TEST(Meshes, BandsFollowEachCardsSpeed) {
  const Group group = Case{.hardware = "3090,3060", .policy = {Mode::Rows}}.group();
  const std::vector<double> work = flops_in_loops(*group.plan);
  EXPECT_THAT(work[0] / work[1], ::testing::AllOf(::testing::Gt(2), ::testing::Lt(3.2)));
}

TEST(Meshes, UnequalCardsAreDealtToBothBranches) {
  const Group group = Case{.hardware = "3090,3090,3060,3060", .policy = {.group_size = 4}}.group();
  ASSERT_EQ(group.plan->mesh, (Mesh{.cfg = 2, .rows = 2}));
  EXPECT_THAT(group.ids(), ::testing::ElementsAre(0, 3, 1, 2));
}

TEST(Meshes, ShardsOfBandsHoldAPartOfTheWeightsAndStillOverlap) {
  const Case mesh{.hardware = "4x3060:4GiB", .policy = on_mesh("[[0, 1, 2, 3]]", "{'rows': 2, 'stages': 2}")};
  EXPECT_EQ(mesh.group().plan->mesh, (Mesh{.rows = 2, .stages = 2}));
  EXPECT_FALSE(mesh.group().streams());
  EXPECT_GT(mesh.speedup(), 2.3);
}

TEST(Meshes, TheLargestImageNeedsLittleOfTheHost) {
  for (const char* cards : {"2x12GiB", "8x12GiB"}) {
    const Group group = Case{.hardware = cards, .size = {4096, 4096}, .host = {8 * kGiB}}.group();
    EXPECT_TRUE(group.plan->splits_rows) << cards;
    EXPECT_GT(group.plan->exchange_bytes, 0) << cards;
    EXPECT_LT(group.plan->exchange_bytes, 512 * kMiB) << cards;
  }
}

TEST(Meshes, StagesOfBandsKeepToThePinnedMemoryToo) {
  const Policy policy = on_mesh("[[0, 1, 2, 3, 4, 5, 6, 7]]", "{'rows': 2, 'stages': 4}");
  EXPECT_LT((Case{.hardware = "8x3090", .size = {2048, 2048}, .policy = policy}.group().plan->exchange_bytes),
            512 * kMiB);
}

TEST(Meshes, ABandSendsOnlyItsHalosAndItsOwnTokens) {
  const Group group = Case{.hardware = "4x3060", .policy = {Mode::Rows}, .cfg_branches = 1}.group();
  const Plan& plan = *group.plan;
  const auto loop = std::ranges::find(plan.graph.stages, true, &Stage::loops) - plan.graph.stages.begin();
  int64_t downloaded = 0;
  for (int i = plan.stage_starts[loop]; i < plan.stage_starts[loop + 1]; ++i) {
    downloaded += plan.instructions[i].copied_bytes(/*to_host=*/true);
  }
  // Sixty attentions of 1024 x 1280 and ten of 4096 x 640, for keys and for values, in 16 bits.
  constexpr int64_t kKeysAndValues = int64_t{60 * 1024 * 1280 + 10 * 4096 * 640} * 2 * 2;
  EXPECT_GT(downloaded, kKeysAndValues / 2);
  EXPECT_LT(downloaded, kKeysAndValues * 11 / 10);
}

TEST(Meshes, TheVerifierFindsAnExchangeThatIsLostOrMisplaced) {
  const Plan plan = *Case{.hardware = "3x3060", .size = {256, 264}, .policy = {Mode::Rows}}.group().plan;
  std::vector<size_t> uploads;
  for (size_t i = 0; i < plan.instructions.size(); ++i) {
    if (plan.instructions[i].stream == Stream::Exchange) uploads.push_back(i);
  }
  ASSERT_GT(uploads.size(), 700);
  for (size_t i = 0; i < uploads.size(); i += uploads.size() / 12) {
    Plan shortened = plan;
    Instruction& upload = shortened.instructions[uploads[i]];
    --upload.from.range.end;
    --upload.to.range.end;
    EXPECT_THROWS(Error, verify(shortened), "unsafe");
    Plan early = plan;
    early.instructions[uploads[i]].reads.clear();
    early.instructions[uploads[i]].writes.clear();
    EXPECT_THROWS(Error, verify(early), "unsafe");
  }
}

TEST(Meshes, TheVerifierFindsATransferThatIsCutShort) {
  const Plan plan =
      *Case{.hardware = "3x3060", .size = {256, 264}, .policy = {Mode::Rows}, .cfg_branches = 1}.group().plan;
  std::vector<size_t> exchanges;
  for (size_t i = 0; i < plan.instructions.size(); ++i) {
    if (plan.instructions[i].action == Action::Exchange) exchanges.push_back(i);
  }
  ASSERT_GT(exchanges.size(), 600);
  for (size_t i = 0; i < exchanges.size(); i += exchanges.size() / 12) {
    Plan shortened = plan;
    Transfer& transfer = shortened.instructions[exchanges[i]].transfers.back();
    --transfer.from.range.end;
    --transfer.to.range.end;
    EXPECT_THROWS(Error, verify(shortened), "unsafe");
  }
}

TEST(Meshes, AMapsMeshMustSuitAGroup) {
  EXPECT_THROWS(InputError, on_mesh("[[0, 1, 2]]", "{'rows': 2}"), "mesh is of 2 devices");
  EXPECT_THROWS(InputError, on_mesh("[[0, 1]], 'vae': 1", "{'rows': 2}"), "drop one");
  for (const char* mesh : {"{'cfg': 3}", "{'row': 3}", "{'rows': 0}", "{'rows': 1.5}", "3"}) {
    EXPECT_THROWS(InputError, on_mesh("[[0, 1, 2]]", mesh), "a mesh has cfg");
  }
}

TEST(Streaming, ImagesThatWaitOnOneCardShareEachFetchedWeight) {
  Rates slow = parse_hardware("3090")[0].rates;
  slow.upload = 3e9;
  const Case one{.hardware = "3090:4GiB", .rates = slow};
  const Case eight{.hardware = "3090:4GiB", .images = 8, .rates = slow};
  const Group group = eight.group();
  EXPECT_GT(group.plan->slots, 1);
  EXPECT_LT(group.plan->devices[0].streamed_bytes_per_step, 2 * one.group().plan->devices[0].streamed_bytes_per_step);
  EXPECT_LT(eight.plan().seconds(), 0.55 * 8 * one.plan().seconds());
  EXPECT_EQ((Case{.hardware = "3090", .images = 8}.group().plan->slots), 1);
}

}  // namespace
}  // namespace tandem
