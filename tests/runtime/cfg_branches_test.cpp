// The UNet's two rows as two branches over segments that alternate between two slices, against diffusers.
#include <algorithm>

#include "models/unet.h"
#include "support/references.h"
#include "support/rig.h"
#include "support/targets.h"

namespace tandem {
namespace {

constexpr int kPrepare = 0, kLoop = 1, kFinish = 2;

class Branches : public ::testing::TestWithParam<BackendKind> {
 protected:
  void SetUp() override {
    const bool gpu = GetParam() == BackendKind::Cuda;
    if (gpu && !nvidia_card_present()) GTEST_SKIP() << "no NVIDIA GPU";
    // A slow link leaves copies under way while the next segment runs, so that a missing wait shows.
    backend = load_backend(GetParam(), {.slices = std::vector(2, gpu ? 8 : 1), .link_limit = 2e8});
    rig.emplace(*backend, test::data_file("second"));
    graph = build();
    choices.placement = interleave(graph, {}, {{1, 1}, 4});
  }

  /// Each step adds the UNet's output to a sum, which starts at zero.
  Graph build() const {
    const UNetConfig config = UNetConfig::read(rig->checkpoint().config("unet"));
    Builder b;
    const auto input = [&](const char* name, TensorKind kind = TensorKind::Input) {
      return references.input(b, name, DType::F32, kind);
    };
    b.begin_stage("prepare");
    const Value sum = b.variable(input("unet.output") - input("unet.output"));
    b.begin_stage("loop", /*loops=*/true);
    std::vector<Value> rows;
    for (int branch = 0; branch < 2; ++branch) {
      b.begin_branch(branch);
      const auto own = [&](const Value& both) { return both.slice(0, branch, branch + 1); };
      rows.push_back(unet(b.component("unet", {}), config,
                          {own(input("unet.latents", TensorKind::StepInput)),
                           input("unet.timestep", TensorKind::StepInput),
                           {own(input("unet.context"))},
                           own(input("unet.pooled")),
                           own(input("unet.time_ids"))}));
    }
    b.assign(sum, concat(rows[0], rows[1], 0) + sum);
    b.begin_stage("finish");
    b.output("sum", sum);
    Graph built = b.finish();
    hoist(built);
    return built;
  }

  void run(Runner& runner, int stage, SlotMask slots, int times = 1) {
    for (int i = 0; i < times; ++i) {
      runner.run_stage(stage, slots, [&](int, const Tensor& input, std::span<std::byte> target) {
        references.fill(input.name, target);
      });
    }
  }

  void expect_sum_of(int steps, int slot = 0) {
    test::Values expected = references.values("unet.output");
    for (double& value : expected) value *= steps;
    EXPECT_LT(test::relative_error(rig->output("sum", slot), expected),
              references.tolerance("unet.output", DType::F32));
  }

  void expect_three_steps() {
    Runner& runner = rig->start(graph, choices);
    run(runner, kPrepare, 1);
    run(runner, kLoop, 1, 3);
    run(runner, kFinish, 1);
    expect_sum_of(3);
  }

  void leave_room_for(int64_t weight_bytes) {
    const MemoryNeeds needs = lower(graph, rig->profiles, rig->host, choices).needs;
    for (size_t i = 0; i < rig->profiles.size(); ++i)
      rig->profiles[i].limit_bytes = needs.device_bytes(i) + weight_bytes;
    rig->host.limit_bytes = needs.host_bytes + weight_bytes;
  }

  const test::References references{test::data_file("second.safetensors")};
  std::unique_ptr<Backend> backend;
  std::optional<test::Rig> rig;
  Graph graph;
  PlanOptions choices;
};

TEST_P(Branches, FollowEachOtherThroughAlternatingSegments) {
  expect_three_steps();
  const Plan& plan = rig->plan();
  std::vector<std::pair<int, int>> order;
  for (int i = plan.stage_starts[kLoop]; i < plan.stage_starts[kFinish]; ++i) {
    const Instruction& run = plan.instructions[i];
    if (run.action == Action::Run) order.emplace_back(run.device, plan.graph.ops[run.launches.front().op].branch);
  }
  ASSERT_EQ(order.size(), 16);
  for (int i = 0; i < 16; ++i) EXPECT_EQ(order[i], std::pair(i / 2 % 2, i % 2));
}

TEST_P(Branches, RunOnADeviceEach) {
  choices.placement = {.splits_branches = true};
  expect_three_steps();
}

TEST_P(Branches, FetchTheirWeightsFromMemoryAndDisk) {
  for (Site& site : choices.placement.modules) site.storage = WeightTier::Host;
  leave_room_for(256 * kKiB);
  expect_three_steps();
  for (const WeightTier source : {WeightTier::Host, WeightTier::Disk}) {
    EXPECT_GT(std::ranges::count(rig->plan().weight_groups, source, &WeightGroup::source), 0);
  }
}

TEST_P(Branches, ImagesJoinAndLeaveBetweenSteps) {
  choices.slots = 2;
  choices.placement.rotates_last_stage = true;
  Runner& runner = rig->start(graph, choices);
  run(runner, kPrepare, 0b01);
  run(runner, kLoop, 0b01);
  run(runner, kPrepare, 0b10);
  run(runner, kLoop, 0b11, 2);
  run(runner, kFinish, 0b01);
  run(runner, kLoop, 0b10, 3);
  run(runner, kFinish, 0b10);
  expect_sum_of(3, 0);
  expect_sum_of(5, 1);
}

INSTANTIATE_TEST_SUITE_P(, Branches, ::testing::Values(BackendKind::Cpu, BackendKind::Cuda),
                         [](const auto& info) { return info.param == BackendKind::Cpu ? "cpu" : "cuda"; });

}  // namespace
}  // namespace tandem
