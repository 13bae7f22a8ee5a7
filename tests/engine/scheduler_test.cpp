// Several batches in one engine.
#include "engine/harness.h"
#include "support/throws.h"

namespace tandem {
namespace {

using test::Gallery;
using ::testing::SizeIs;

class Schedulers : public test::EngineTest {
 protected:
  /// Stops a device's next program until `release`.
  void hold(int slice) {
    backend->slices[slice].before_run = [released = released_.get_future().share()] { released.wait(); };
  }
  void release() { released_.set_value(); }

  /// Returns once the batch has been checked.
  std::shared_ptr<BatchHandle> enqueue(Gallery& gallery, std::span<const Request> asked, Callbacks callbacks = {}) {
    const auto accepted = std::make_shared<std::promise<void>>();
    callbacks.on_accept = [accepted](int64_t) { accepted->set_value(); };
    auto batch = gallery.submit(*engine, asked, std::move(callbacks));
    accepted->get_future().wait();
    return batch;
  }

  static std::vector<Request> with_lora(std::vector<Request> asked) {
    for (Request& request : asked) request.loras = {{test::data_file("loras/kohya.safetensors")}};
    return asked;
  }

 private:
  std::promise<void> released_;
};

TEST_F(Schedulers, MakeMixedImagesWhileThePlacementChanges) {
  std::vector<Request> asked = requests(4);
  asked[0].size = asked[3].size = {96, 64};
  start(2);
  for (const auto& [mode, devices] : {std::pair{"replicate", 1}, {"shard", 2}, {"replicate", 1}}) {
    engine->set_placement({.mode = mode});
    Gallery gallery;
    gallery.submit(*engine, asked)->wait();
    expect_as_on_one_device(asked, gallery);
    EXPECT_THAT(gallery.pictures.at(1).devices, SizeIs(devices));
  }
}

TEST_F(Schedulers, RoundRobinHoldsAcrossBatches) {
  options.placement = {.mode = "replicate", .balance = "round-robin"};
  start(2);
  for (const int device : {0, 1, 0}) EXPECT_EQ(expect_right_pictures(requests(1)).planned.profile.id, device);
}

TEST_F(Schedulers, ABadBatchFailsAlone) {
  options.hardware.max_memory = "8MiB";
  start(1);
  std::vector<Request> unknown = requests(2);
  unknown[1].loras = {{"absent"}};
  std::array<Gallery, 3> galleries;
  const auto first = galleries[0].submit(*engine, unknown);
  const auto second = galleries[1].submit(*engine, requests(1, {2048, 2048}));
  galleries[2].submit(*engine, requests(2))->wait();
  EXPECT_THROWS(InputError, first->wait(), "no LoRA 'absent'");
  EXPECT_THROW(second->wait(), DoesNotFit);
  EXPECT_THAT(galleries[0].pictures, SizeIs(0));
  expect_as_on_one_device(requests(2), galleries[2]);
  EXPECT_EQ(engine->fault(), nullptr);
}

TEST_F(Schedulers, ACancelledImageLeavesTheNextAsItWouldBe) {
  std::vector<Request> endless = requests(1);
  endless[0].steps = kMaxSteps;
  start(1);
  Gallery cancelled;
  const auto batch =
      cancelled.submit(*engine, endless, {.on_progress = [](const ImageProgress&) { throw Cancelled(); }});
  expect_right_pictures(requests(1));
  EXPECT_THROW(batch->wait(), Cancelled);
  EXPECT_THAT(cancelled.pictures, SizeIs(0));
}

TEST_F(Schedulers, AWaitingBatchIsCancelledAndAPlanMadeWhileTheDeviceIsBusy) {
  start(1).hardware().profiles();
  hold(0);
  Gallery running;
  Gallery waiting;
  const auto first = enqueue(running, requests(1));
  const auto second = enqueue(waiting, requests(5));
  second->cancel();
  EXPECT_THROW(second->wait(), Cancelled);
  EXPECT_EQ(engine->plan({requests(3, {96, 96})}).images, 3);
  release();
  first->wait();
  expect_as_on_one_device(requests(1), running);
}

TEST_F(Schedulers, BatchesTakeTurnsButKeepToTheLoadedWeightsForAWhile) {
  start(1).hardware().profiles();
  hold(0);
  std::string order;
  int loads = 0;
  const auto noting = [&](char name) {
    return Callbacks{.on_start = [&order, name](const ImageStarted&) { order += name; },
                     .on_load = [&](const LoadProgress& load) { loads += load.is_ready ? 1 : 0; }};
  };
  Gallery plain;
  Gallery adapted;
  const auto first = enqueue(plain, requests(14), noting('a'));
  const auto second = enqueue(adapted, with_lora(requests(2)), noting('b'));
  release();
  first->wait();
  second->wait();
  EXPECT_EQ(loads, 3) << order;
  EXPECT_EQ(order.back(), 'a') << order;
}

TEST_F(Schedulers, APromptIsEncodedOnceAndNeverStandsInForAnother) {
  std::vector<Request> asked = requests(4);
  asked[1].prompt = "a green square";
  asked[2].negative = "red";
  start(1).hardware().profiles();
  int programs = 0;
  backend->slices[0].before_run = [&] { ++programs; };
  Gallery together;
  together.submit(*engine, asked)->wait();
  const auto programs_for = [&](const std::string& prompt) {
    programs = 0;
    std::vector<Request> one = requests(1);
    one[0].prompt = prompt;
    engine->submit({one}, {})->wait();
    return programs;
  };
  EXPECT_LT(programs_for("a green square"), programs_for("a new prompt"));
  for (int i = 0; i < 4; ++i) {
    Gallery alone;
    alone.submit(start(1), {&asked[i], 1})->wait();
    EXPECT_EQ(alone.pictures.at(0).image.rgb, together.pictures.at(i).image.rgb) << i;
  }
}

TEST_F(Schedulers, APhotoThatIsReplacedMeanwhileIsNeverDrawnFrom) {
  const std::filesystem::path photo = cache / "photo.png";
  test::write_file(photo, test::read_file(test::data_file("features/inputs/photo.png")));
  std::vector<Request> asked = requests(1);
  asked[0].image = Attachment{photo};
  asked[0].count = 20;
  asked.push_back(asked[0]);
  asked[1].prompt = "a green square";
  start(1).hardware().profiles();
  hold(0);
  Gallery gallery;
  const auto on_start = [&](const ImageStarted& image) {
    if (image.index != 0) return;
    test::write_file(photo, test::read_file(test::data_file("features/inputs/mask.png")));
    release();
  };
  EXPECT_THROWS(InputError, gallery.submit(*engine, asked, {.on_start = on_start})->wait(), "has changed");
  EXPECT_GT(gallery.pictures.size(), 10);
  EXPECT_LT(gallery.pictures.rbegin()->first, 20);
}

TEST_F(Schedulers, PreviewsDoNotChangeThePicture) {
  options.placement.mode = "shard";
  std::vector<Request> asked = requests(1, {128, 64});
  asked[0].steps = 5;
  std::vector<Image> previews;
  const auto keep = [&](const ImageProgress& progress) {
    if (progress.preview) previews.push_back(*progress.preview);
  };
  Gallery gallery;
  gallery.submit(start(2), asked, {.on_progress = keep}, /*previews=*/true)->wait();
  ASSERT_EQ(previews.size(), 3);
  EXPECT_EQ(previews[0].width, 2 * previews[0].height);
  EXPECT_NE(previews[0].rgb, previews[2].rgb);
  expect_as_on_one_device(asked, gallery);
}

TEST_F(Schedulers, EveryBatchIsToldOfAFailedDevice) {
  start(1).hardware().profiles();
  backend->slices[0].before_run = [] { throw Error("an illegal address"); };
  const auto first = engine->submit({requests(1000)}, {});
  const auto second = engine->submit({requests(1000)}, {});
  EXPECT_THROWS(Error, first->wait(), "an illegal address");
  EXPECT_THROWS(Error, second->wait(), "an illegal address");
  EXPECT_NE(engine->fault(), nullptr);
}

TEST_F(Schedulers, ClosingCancelsWhatIsLeft) {
  const auto batch = start(2).submit({requests(1000)}, {});
  engine.reset();
  EXPECT_THROW(batch->wait(), Cancelled);
}

}  // namespace
}  // namespace tandem
