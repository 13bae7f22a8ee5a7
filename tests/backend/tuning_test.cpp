#include "backend/cuda/selection/tuning_cache.h"

#include <gtest/gtest.h>

#include "support/files.h"

namespace tandem::cuda {
namespace {

class TuningCacheTest : public testing::Test {
 protected:
  /// What a new process would run for `shape`, if a measurement now would favour `fastest`.
  static std::string run(const std::string& device, const std::string& shape, const std::string& fastest,
                         bool writable = true) {
    const auto is_offered = [](const std::string& name) { return name == "ours" || name == "theirs"; };
    return TuningCache(device, writable).choose(shape, is_offered, [&] { return fastest; });
  }

  std::filesystem::path file() const { return *std::filesystem::directory_iterator(cache / "tandem/kernels"); }

  test::TempFolder cache;
  test::ScopedEnvironment home{"XDG_CACHE_HOME", cache.path()};
};

TEST_F(TuningCacheTest, MeasuresEachShapeOnceForEachDevice) {
  EXPECT_EQ(run("card", "64x64", "ours"), "ours");
  EXPECT_EQ(run("card", "64x64", "theirs"), "ours");
  EXPECT_EQ(run("card", "64x128", "theirs"), "theirs");
  EXPECT_EQ(run("another card", "64x64", "theirs"), "theirs");
}

TEST_F(TuningCacheTest, KeepsNothingWhenToldNotTo) {
  run("card", "64x64", "ours", false);
  EXPECT_EQ(run("card", "64x64", "theirs"), "theirs");
}

TEST_F(TuningCacheTest, MeasuresAgainAfterATornLine) {
  run("card", "64x64", "ours");
  run("card", "64x128", "ours");
  std::filesystem::resize_file(file(), std::filesystem::file_size(file()) - 3);

  EXPECT_EQ(run("card", "64x64", "theirs"), "ours");
  EXPECT_EQ(run("card", "64x128", "theirs"), "theirs");
}

TEST_F(TuningCacheTest, WorksWithoutAFolderToWriteIn) {
  test::write_file(cache / "tandem", "a file in the folder's way");
  EXPECT_EQ(run("card", "64x64", "ours"), "ours");
  EXPECT_EQ(run("card", "64x64", "theirs"), "theirs");
}

}  // namespace
}  // namespace tandem::cuda
