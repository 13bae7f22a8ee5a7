#include <sys/resource.h>

#include <csignal>
#include <future>

#include "engine/harness.h"
#include "formats/image/image_file.h"
#include "support/float_tensors.h"
#include "support/throws.h"

namespace tandem {
namespace {

using Engines = test::EngineTest;
using Peers = test::WatchedBackend::Peers;

TEST_F(Engines, CopyStraightBetweenPeersThatPassATest) {
  options.placement.mode = "shard";
  start(2, Peers::Working);
  expect_right_pictures(requests(1));
  EXPECT_GT(backend->slices[0].peer_copies, 1);
}

TEST_F(Engines, GoThroughTheHostWherePeerCopiesDeliverZeros) {
  options.placement.mode = "shard";
  start(2, Peers::DeliverZeros);
  expect_right_pictures(requests(1));
  EXPECT_EQ(backend->slices[0].peer_copies, 1);
}

TEST_F(Engines, AFastDeviceDoesNotWaitForASlowOne) {
  options.placement.mode = "replicate";
  start(2).hardware().profiles();
  // Device 1 is stuck in its first image until five others are done.
  std::promise<void> release;
  backend->slices[1].before_run = [released = release.get_future().share()] { released.wait(); };
  test::Gallery gallery;
  gallery.after_picture = [&] {
    if (gallery.pictures.size() == 5) release.set_value();
  };
  gallery.submit(*engine, requests(6))->wait();
  for (const auto& [index, picture] : gallery.pictures) EXPECT_EQ(picture.devices, std::vector{index == 1 ? 1 : 0});
  expect_as_on_one_device(requests(6), gallery);
}

TEST_F(Engines, ANewSizeUploadsNoWeightAgain) {
  start(1);
  expect_right_pictures(requests(1));
  const int64_t uploaded = backend->slices[0].uploaded_bytes;
  expect_right_pictures(requests(1, {128, 96}));
  expect_right_pictures(requests(1));
  EXPECT_EQ(backend->slices[0].uploaded_bytes, uploaded);
}

TEST_F(Engines, ASizeThatCropsUploadsOnlyTheUpsamplers) {
  start(1);
  const int64_t resident = expect_right_pictures(requests(1)).planned.resident_weight_bytes;
  const int64_t uploaded = backend->slices[0].uploaded_bytes;
  expect_right_pictures(requests(1, {120, 72}));
  EXPECT_LT(backend->slices[0].uploaded_bytes - uploaded, resident / 20);
}

TEST_F(Engines, AnUpscalerLeavesTheModelsWeightsInPlace) {
  const std::filesystem::path network = cache / "compact.safetensors";
  test::write_tensors(network,
                      {{"body.0.weight", {{8, 3, 3, 3}}},
                       {"body.0.bias", {{8}}},
                       {"body.1.weight", {{8}}},
                       {"body.2.weight", {{12, 8, 3, 3}}},
                       {"body.2.bias", {{12}}}},
                      DType::F32);
  const auto make = [&](const Request& request) {
    test::Gallery gallery;
    gallery.submit(*engine, std::span(&request, 1))->wait();
    return gallery.pictures.at(0);
  };
  const Request draw = requests(1, {128, 128}).front();
  start(1);
  const ImageResult drawn = make(draw);
  test::write_file(cache / "drawn.png", encode_image(drawn.image, ImageFormat::Png, ""));
  Request upscale{.seed = 1, .image = Attachment{cache / "drawn.png"}, .strength = 0};
  upscale.upscale = 2;
  upscale.upscaler = network;

  const int64_t uploaded = backend->slices[0].uploaded_bytes;
  const ImageResult above_the_model = make(upscale);
  EXPECT_EQ(make(draw).image.rgb, drawn.image.rgb);
  EXPECT_EQ(make(upscale).image.rgb, above_the_model.image.rgb);
  EXPECT_LT(backend->slices[0].uploaded_bytes - uploaded, drawn.usage.front().planned.resident_weight_bytes / 20);
  EXPECT_LE(above_the_model.usage.front().peak_bytes, drawn.usage.front().peak_bytes);

  start(1);
  EXPECT_EQ(make(upscale).image.rgb, above_the_model.image.rgb);
}

TEST_F(Engines, WeightsThatJustFitMakeWayForALargerSize) {
  const int64_t just_enough = start(1).plan({requests(1)}).devices[0].planned_bytes();
  options.hardware.max_memory = std::to_string(just_enough);
  start(1);
  const int64_t resident = expect_right_pictures(requests(1)).planned.resident_weight_bytes;
  EXPECT_LT(expect_right_pictures(requests(1, {256, 256})).planned.resident_weight_bytes, resident);
  EXPECT_LE(backend->slices[0].peak_arena_bytes, just_enough);
}

TEST_F(Engines, UnequalCapsAndTheHostCapHoldAtEveryMoment) {
  options.placement.mode = "shard";
  options.hardware.max_memory = "0=6MiB,1=9MiB,cpu=14MiB";
  start(2);
  expect_right_pictures(requests(3));
  EXPECT_LE(backend->slices[0].peak_arena_bytes, 6 * kMiB);
  EXPECT_LE(backend->slices[1].peak_arena_bytes, 9 * kMiB);
  EXPECT_LE(backend->peak_host_bytes, 14 * kMiB);
}

TEST_F(Engines, AHostCapFarBelowTheCheckpointHolds) {
  options.hardware.max_memory = "7MiB,cpu=2MiB";
  options.offload_folder = cache / "offload";
  start(1);
  expect_right_pictures(requests(1));
  EXPECT_LE(backend->peak_host_bytes, 2 * kMiB);
  EXPECT_TRUE(std::filesystem::is_empty(options.offload_folder));
}

TEST_F(Engines, AFullOffloadFolderIsAClearError) {
  options.placement.device_map = R"({"": "disk"})";
  options.offload_folder = cache / "offload";
  start(1).hardware().profiles();
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{4096, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string message;
  try {
    expect_right_pictures(requests(1));
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(message, ::testing::HasSubstr(options.offload_folder));
  expect_right_pictures(requests(1));
}

TEST_F(Engines, PlanAgainWhenAnotherProgramTakesMemory) {
  start(1).plan({requests(2)});
  backend->slices[0].free_bytes = 8 * kMiB;
  EXPECT_LE(expect_right_pictures(requests(2)).peak_bytes, 8 * kMiB);

  backend->slices[0].free_bytes = kMiB;
  test::Gallery gallery;
  EXPECT_THROWS(DoesNotFit, gallery.submit(*engine, requests(1, {512, 512}))->wait(), "needs at least");
}

TEST_F(Engines, UnderWsl2OnlyTheCardThatIsShortOfMemoryGetsLess) {
  options.hardware.max_memory = "0=64MiB,1=32MiB";
  Hardware& hardware = start(2).hardware();
  backend->under_wsl2 = true;
  hardware.profiles();
  const auto fill_arenas = [&] {
    for (const int id : {0, 1}) hardware.device(id).device->resize_arena(16 * kMiB);
  };

  // Where no arena is refused, the fullest card is taken to be the one.
  fill_arenas();
  EXPECT_TRUE(hardware.shrink_limits(/*by_a_step=*/true));
  EXPECT_EQ(hardware.limit_bytes(0), 64 * kMiB);
  const int64_t lowered = hardware.limit_bytes(1);
  EXPECT_LT(lowered, 16 * kMiB);

  fill_arenas();
  backend->slices[0].free_bytes = 100 * kMiB;
  EXPECT_THROW(hardware.device(0).device->resize_arena(101 * kMiB), MemoryError);
  EXPECT_TRUE(hardware.shrink_limits(/*by_a_step=*/true));
  EXPECT_LT(hardware.limit_bytes(0), 64 * kMiB);
  EXPECT_EQ(hardware.limit_bytes(1), lowered);
}

TEST_F(Engines, UnderWsl2TheNextRunPlansForTheLimitOnPinning) {
  constexpr int64_t kPinnable = 2 * kMiB;
  options.placement.device_map = R"({"": "cpu"})";
  const auto planned_limit = [&] {
    start(1);
    backend->under_wsl2 = true;
    engine->hardware().profiles();
    return engine->hardware().host().pinned_bytes;
  };
  EXPECT_GT(planned_limit(), kGiB);
  backend->pinnable_bytes = kPinnable;
  expect_right_pictures(requests(1));
  EXPECT_LE(planned_limit(), kPinnable);
  engine->hardware().forget_rates();
  EXPECT_GT(planned_limit(), kGiB);
}

TEST_F(Engines, RefuseBeforeLoadingAndSayWhatFits) {
  options.hardware.max_memory = "7MiB";
  start(1).hardware().profiles();
  const int64_t uploaded = backend->slices[0].uploaded_bytes;
  test::Gallery gallery;
  try {
    gallery.submit(*engine, requests(1, {1024, 512}))->wait();
    FAIL() << "it fitted";
  } catch (const DoesNotFit& refusal) {
    EXPECT_EQ(backend->slices[0].uploaded_bytes, uploaded);
    const Size largest = refusal.largest_size.value();
    EXPECT_NO_THROW(engine->plan({requests(1, largest)}));
    EXPECT_THROW(engine->plan({requests(1, {largest.width + 64, largest.height + 32})}), DoesNotFit);
  }
}

TEST_F(Engines, EachShapeOfABatchGoesWhereItFits) {
  std::vector<Request> asked = requests(2);
  asked[0].size = {72, 64};
  asked[0].guidance = 0;
  for (int word = 0; word < 1000; ++word) asked[1].prompt += " red";  // Smaller, yet it needs more memory.

  options.hardware.max_memory = "7MiB";
  EXPECT_THROW(start(1).plan({asked}), DoesNotFit);
  options.hardware.max_memory = "0=7MiB";
  start(2);
  expect_right_pictures(asked);
  options.hardware.max_memory = "";
  options.placement.device_map = R"({"": 0, "vae.encoder": 1, "up_blocks": 2})";
  start(3);
  expect_right_pictures(asked);
}

TEST_F(Engines, ADeviceWithoutMemoryIsLeftAlone) {
  options.hardware.max_memory = "0=1MiB";
  start(2);
  expect_right_pictures(requests(2));
  EXPECT_EQ(backend->slices[0].peak_arena_bytes, 0);
}

TEST_F(Engines, RatesThatProveFarTooSlowAreMeasuredAgain) {
  start(1).hardware().profiles();
  const std::filesystem::path file = *std::filesystem::directory_iterator(cache / "tandem/rates");
  test::write_file(file, R"({"linear": 1, "conv": 1, "attention": 1, "memory": 1, "upload": 1, "download": 1,
                             "launch_seconds": 0, "fp32": 0, "bf16": 0, "fp8": 0, "int8": 0, "long_attention": 1,
                             "least_rows": 0, "copy_seconds": 0})");
  EXPECT_EQ(start(1).hardware().profiles().front().rates.linear, 1);
  expect_right_pictures(requests(1));
  EXPECT_GT(start(1).hardware().profiles().front().rates.linear, 1);
}

TEST_F(Engines, StopWhenToldAndWorkAgainAfterwards) {
  options.placement.mode = "shard";
  start(2);
  test::Gallery gallery;
  gallery.after_picture = [] { throw Cancelled(); };
  EXPECT_THROW(gallery.submit(*engine, requests(200))->wait(), Cancelled);
  EXPECT_LT(gallery.pictures.size(), 200);
  expect_right_pictures(requests(2));
}

}  // namespace
}  // namespace tandem
