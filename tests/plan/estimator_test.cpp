// The estimator repeats the lowering's order of issue on blocks. These tests fail if the two drift apart.
#include "plan/search/estimator.h"

#include <gtest/gtest.h>

#include <numeric>

#include "plan/known_cards.h"
#include "plan/search/cost.h"
#include "support/sdxl.h"

namespace tandem {
namespace {

/// The search lowers a candidate only if its estimate is near the best, so larger errors would cost it good plans.
constexpr double kTolerance = 0.05;
/// Bands are estimated block by block, which misses that a quick band gets ahead in one block and waits in the next.
constexpr double kToleranceForRows = 0.08;

class Estimates : public ::testing::Test {
 protected:
  /// Compares the estimate for all these cards as one group with the prediction for the lowered plan.
  void expect_close(std::string_view hardware, bool cfg_parallel, PlanOptions options, bool streams) const {
    SCOPED_TRACE(hardware);
    const std::vector<DeviceProfile> devices = parse_hardware(hardware);
    std::vector<int> members(devices.size());
    std::iota(members.begin(), members.end(), 0);
    Estimator estimator(work, devices, host);
    const Estimator::Estimate estimate =
        estimator.estimate(members, cfg_parallel, options, /*every_count=*/true).value();

    options.tiling = estimator.tilings()[estimate.tiling];
    const Plan plan = lower(work.graph(cfg_parallel), devices, host, options).plan.value();
    EXPECT_EQ(estimate.forecast.streams, streams);
    for (int images = 1; images <= options.slots; ++images) {
      const double predicted = predict_seconds(plan, host, work.model_calls, images);
      const double tolerance = plan.splits_rows ? kToleranceForRows : kTolerance;
      EXPECT_NEAR(estimate.forecast.seconds.at(images - 1), predicted, tolerance * predicted) << images;
    }
  }

  Placement shards(bool cfg_parallel, const Interleaving& how) const {
    return interleave(work.graph(cfg_parallel), parse_hardware("3060")[0].rates, how);
  }

  const std::array<Graph, 2> graphs = {test::sdxl_graph({1024, 1024}, false), test::sdxl_graph({1024, 1024}, true)};
  const Workload work{[this](bool cfg_parallel) -> const Graph& { return graphs.at(cfg_parallel ? 1 : 0); }, 2, {30}};
  HostProfile host{64 * kGiB};
};

TEST_F(Estimates, AreCloseOnOneCard) {
  expect_close("4090", false, {}, /*streams=*/false);
  expect_close("4090:2GiB", false, {}, /*streams=*/true);
}

TEST_F(Estimates, AreCloseWhereWeightsStreamFromDisk) {
  host.limit_bytes = 2 * kGiB;
  expect_close("3060:3GiB", false, {}, /*streams=*/true);
}

TEST_F(Estimates, AreCloseForTheGuidanceSplit) {
  expect_close("3080:2500MiB,3070:4GiB", true, {{.splits_branches = true}}, /*streams=*/true);
}

TEST_F(Estimates, AreCloseForShards) {
  expect_close("3x3060:4GiB", true, {shards(true, {{1, 1, 1}, 4})}, /*streams=*/false);
  expect_close("3080:2500MiB,3070:4GiB", false, {shards(false, {{3, 2}, 1}), 2}, /*streams=*/true);
}

TEST_F(Estimates, AreCloseForImagesThatShareStreamedWeights) {
  expect_close("4090:3GiB", false, {.slots = 3}, /*streams=*/true);
}

TEST_F(Estimates, AreCloseForRows) {
  host.rates = kDesktopRates;
  for (const Gathering gathering : {Gathering::Keys, Gathering::Inputs}) {
    expect_close("3x3060", true, {{.rows = RowPlacement{3, {1, 1, 1}, gathering}}}, /*streams=*/false);
    expect_close("3090,3060,3090,3060", true,
                 {{.splits_branches = true, .rows = RowPlacement{2, {5, 2, 5, 2}, gathering}}}, /*streams=*/false);
  }
}

TEST_F(Estimates, RuleOutWhatClearlyDoesNotFit) {
  const std::vector<DeviceProfile> devices = parse_hardware("3060:500MiB");
  EXPECT_FALSE(Estimator(work, devices, host).estimate(std::array{0}, false, {}, /*every_count=*/false));
}

}  // namespace
}  // namespace tandem
