#include "engine/harness.h"
#include "support/throws.h"

namespace tandem {
namespace {

/// Hands out its requests in order, and closes after the last.
struct Script : Feed, test::Gallery {
  explicit Script(std::vector<Request> all) : asked(std::move(all)) {}

  std::optional<Order> take() override {
    const int index = taken++;
    before_take(index);
    return Order{index, asked.at(index), previews};
  }
  int waiting() override { return static_cast<int>(asked.size()) - taken; }
  std::vector<int> cancelled() override { return std::exchange(to_cancel, {}); }
  bool closed() override { return waiting() == 0; }

  void on_steps(const ImageProgress& steps) override { after_steps(steps); }
  void on_failure(const ImageError& failure) override { failures.emplace(failure.index, failure.error); }

  std::vector<Request> asked;
  int taken = 0;
  bool previews = false;
  std::vector<int> to_cancel;
  std::map<int, std::exception_ptr> failures;
  std::function<void(int)> before_take = [](int) {};
  std::function<void(const ImageProgress&)> after_steps = [](const ImageProgress&) {};
};

using ServingEngines = test::EngineTest;

TEST_F(ServingEngines, MakeMixedImagesWhileThePlacementChanges) {
  Script script(requests(12));
  for (int i = 0; i < 12; i += 3) script.asked[i].size = {96, 64};
  script.before_take = [&](int index) {
    if (index % 4 == 0) engine->set_placement({.mode = index == 4 ? "shard" : "replicate"});
  };
  start(2).serve(script, script);
  expect_as_on_one_device(script.asked, script);
  EXPECT_THAT(script.pictures.at(0).devices, ::testing::SizeIs(1));
  EXPECT_THAT(script.pictures.at(5).devices, ::testing::SizeIs(2));
}

TEST_F(ServingEngines, ABadImageFailsAlone) {
  options.hardware.max_memory = "8MiB";
  Script script(requests(4));
  script.asked[0].loras = {{"absent"}};
  script.asked[2].size = {2048, 2048};
  start(1).serve(script, script);
  EXPECT_THROWS(InputError, std::rethrow_exception(script.failures.at(0)), "no LoRA 'absent'");
  EXPECT_THROW(std::rethrow_exception(script.failures.at(2)), DoesNotFit);
  EXPECT_EQ(script.pictures.size(), 2);
}

TEST_F(ServingEngines, ACancelledImageLeavesTheNextAsItWouldBe) {
  Script script(requests(2));
  script.asked[0].steps = kMaxSteps;
  script.after_steps = [&](const ImageProgress& steps) {
    if (steps.index == 0) script.to_cancel = {0};
  };
  start(1).serve(script, script);
  EXPECT_THROW(std::rethrow_exception(script.failures.at(0)), Cancelled);
  script.pictures = {{0, script.pictures.at(1)}};
  expect_as_on_one_device({&script.asked[1], 1}, script);
}

TEST_F(ServingEngines, PreviewsDoNotChangeThePicture) {
  options.placement.mode = "shard";
  Script script(requests(1, {128, 64}));
  script.asked[0].steps = 5;
  script.previews = true;
  std::vector<Image> previews;
  script.after_steps = [&](const ImageProgress& steps) {
    if (steps.preview) previews.push_back(*steps.preview);
  };
  start(2).serve(script, script);
  ASSERT_EQ(previews.size(), 3);
  EXPECT_EQ(previews[0].width, 2 * previews[0].height);
  EXPECT_NE(previews[0].rgb, previews[2].rgb);
  expect_as_on_one_device(script.asked, script);
}

TEST_F(ServingEngines, ADevicesFaultEndsTheService) {
  start(1).hardware().profiles();
  backend->slices[0].before_run = [] { throw Error("an illegal address"); };
  Script script(requests(3));
  EXPECT_THROWS(Error, engine->serve(script, script), "an illegal address");
  EXPECT_TRUE(script.failures.empty());
}

}  // namespace
}  // namespace tandem
