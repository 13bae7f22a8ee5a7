// Each test breaks a sound plan in one way.
#include "plan/verifier.h"

#include <algorithm>

#include "base/error.h"
#include "plan/known_cards.h"
#include "plan/lower/lower.h"
#include "support/sdxl.h"
#include "support/throws.h"

namespace tandem {
namespace {

class Verifier : public ::testing::Test {
 protected:
  static Plan sharded_and_streamed() {
    const Graph graph = test::sdxl_graph({512, 512}, true);
    const auto devices = parse_hardware("2GiB,2GiB");
    const Placement placement = interleave(graph, devices[0].rates, {{1, 1}, 2});
    return lower(graph, devices, {16 * kGiB}, {placement, 2}).plan.value();
  }

  /// The first instruction of the loop that `matches`.
  template <class Predicate>
  std::vector<Instruction>::iterator in_loop(Predicate matches) {
    return std::find_if(plan.instructions.begin() + plan.stage_starts[2], plan.instructions.end(), matches);
  }

  static bool is_upload(const Instruction& i) { return i.action == Action::Copy && i.stream == Stream::Upload; }
  static bool is_long_run(const Instruction& i) { return i.launches.size() > 20; }

  Plan plan = sharded_and_streamed();
};

TEST_F(Verifier, AcceptsThePlanAsMade) {
  EXPECT_GT(plan.devices[0].streamed_bytes_per_step, 0);
  EXPECT_NO_THROW(verify(plan));
}

TEST_F(Verifier, FindsTwoLiveTensorsAtOneAddress) {
  const auto statistics_in = [&](auto& launches) {
    return std::ranges::adjacent_find(launches, [&](const Launch& first, const Launch& second) {
      return plan.graph.ops[first.op].kind == OpKind::GroupStats && plan.graph.ops[second.op].kind == OpKind::GroupNorm;
    });
  };
  const auto run =
      in_loop([&](const Instruction& each) { return statistics_in(each.launches) != each.launches.end(); });
  ASSERT_NE(run, plan.instructions.end());
  const auto norm = std::next(statistics_in(run->launches));
  // The statistics, which are computed just before, now land on the norm's weights.
  std::prev(norm)->output = norm->inputs[1] = norm->inputs[2];
  EXPECT_THROWS(Error, verify(plan), "overlap");
}

TEST_F(Verifier, FindsAnUploadIssuedBeforeItsDownload) {
  const auto upload = in_loop(is_upload);
  std::iter_swap(upload, std::prev(upload));
  EXPECT_THROWS(Error, verify(plan), "deadlock");
}

TEST_F(Verifier, FindsAMissingWait) {
  in_loop(is_upload)->reads.clear();
  EXPECT_THROWS(Error, verify(plan), "races");
}

TEST_F(Verifier, FindsAStaleCopyOfTheLatents) {
  // Moved into the stage before, the copy that should happen in every step happens once.
  const auto upload = in_loop(is_upload);
  const auto start = plan.instructions.begin() + plan.stage_starts[2];
  std::rotate(start, std::prev(upload), std::next(upload));
  plan.stage_starts[2] += 2;
  EXPECT_THROWS(Error, verify(plan), "unsafe");
}

TEST_F(Verifier, FindsAnAddressOutsideTheArena) {
  in_loop(is_long_run)->launches.back().output = plan.devices[0].arena_bytes;
  EXPECT_THROWS(Error, verify(plan), "outside its arena");
}

TEST_F(Verifier, FindsACopyOnTheWrongDevice) {
  in_loop(is_upload)->device ^= 1;
  EXPECT_THROWS(Error, verify(plan), "another device's memory");
}

TEST_F(Verifier, FindsAPlanOverItsLimit) {
  plan.devices[1].profile.limit_bytes -= 1;
  EXPECT_THROWS(Error, verify(plan), "over its limit");
}

}  // namespace
}  // namespace tandem
