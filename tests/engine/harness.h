// An engine on the miniature and watched CPU slices, and small images to compare between placements. The CLI's tests
// tie the single-device image to diffusers.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "base/log.h"
#include "engine/engine.h"
#include "support/files.h"
#include "support/watched_backend.h"

namespace tandem::test {

/// Collects a batch's pictures.
struct Gallery {
  std::shared_ptr<BatchHandle> submit(Engine& engine, std::span<const Request> asked, Callbacks callbacks = {},
                                      bool previews = false) {
    callbacks.on_result = [this](ImageResult picture) {
      const int index = picture.index;
      EXPECT_TRUE(pictures.emplace(index, std::move(picture)).second) << "image " << index << " came twice";
      after_picture();
    };
    return engine.submit({.requests = {asked.begin(), asked.end()}, .previews = previews}, std::move(callbacks));
  }

  std::map<int, ImageResult> pictures;
  std::function<void()> after_picture = [] {};
};

class EngineTest : public ::testing::Test {
 protected:
  EngineTest() { log::set_level(log::Level::Warning); }

  Engine& start(int slices, WatchedBackend::Peers peers = WatchedBackend::Peers::None) {
    auto made = std::make_unique<WatchedBackend>(slices);
    backend = made.get();
    backend->peers = peers;
    options.hardware.slices = "cpu:" + std::to_string(slices);
    return engine.emplace(options, std::move(made));
  }

  static std::vector<Request> requests(int count, Size size = {64, 64}) {
    return expand({.prompt = "a red circle on a blue background", .size = size, .steps = 2, .seed = 1, .count = count});
  }

  /// Every request has a picture, within one grey level of what one device without limits makes of it.
  void expect_as_on_one_device(std::span<const Request> asked, const Gallery& gallery) {
    if (!plain_) plain_.emplace(EngineOptions{{miniature_folder()}}, std::make_unique<WatchedBackend>(1));
    Gallery plain;
    plain.submit(*plain_, asked)->wait();
    ASSERT_EQ(gallery.pictures.size(), asked.size());
    for (const auto& [index, picture] : plain.pictures) {
      const auto close = [](uint8_t a, uint8_t b) { return std::abs(a - b) <= 1; };
      EXPECT_TRUE(std::ranges::equal(gallery.pictures.at(index).image.rgb, picture.image.rgb, close))
          << "image " << index;
    }
  }

  /// Returns what the first image's first device used.
  Usage expect_right_pictures(std::span<const Request> asked) {
    Gallery gallery;
    gallery.submit(*engine, asked)->wait();
    expect_as_on_one_device(asked, gallery);
    return gallery.pictures.at(0).usage.front();
  }

  const TempFolder cache;
  const ScopedEnvironment cache_home{"XDG_CACHE_HOME", cache.path()};
  EngineOptions options{{miniature_folder()}};
  WatchedBackend* backend = nullptr;
  std::optional<Engine> engine;

 private:
  std::optional<Engine> plain_;
};

}  // namespace tandem::test
