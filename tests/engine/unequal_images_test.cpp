// The order of images that differ in their steps. The expected orders are worked out by hand.
#include "engine/planning/unequal_images.h"

#include <gmock/gmock.h>

namespace tandem {
namespace {

using ::testing::ElementsAre;

std::vector<ImageTask> images_of(const std::vector<int>& steps) {
  std::vector<ImageTask> images;
  for (const int calls : steps) images.push_back({.task = std::make_shared<Task>(Task{.model_calls = {calls}})});
  return images;
}

/// Equal replicas, each of which takes a second for an image. With `shares_the_last`, they take half that for it.
Deployment replicas(int groups, int images, bool shares_the_last) {
  const int first = images - (shares_the_last ? 1 : 0);
  Deployment deployment{{{std::vector(groups, Group{.seconds = {1}}), first, 1.0 * first / groups}}};
  if (shares_the_last) deployment.waves.push_back({{Group{.seconds = {0.5}}}, 1, 0.5});
  return deployment;
}

std::vector<int> steps_of(const std::vector<ImageTask>& images) {
  std::vector<int> steps;
  for (const ImageTask& image : images) steps.push_back(image.task->model_calls.front());
  return steps;
}

std::vector<int> ordered(const std::vector<int>& steps, int groups, bool shares_the_last = false) {
  std::vector<ImageTask> images = images_of(steps);
  order_by_length(images, replicas(groups, static_cast<int>(steps.size()), shares_the_last));
  return steps_of(images);
}

TEST(UnequalImages, ReplicasTakeTheLongestFirst) {
  EXPECT_THAT(ordered({8, 12, 8, 12, 8, 12}, 2), ElementsAre(12, 12, 12, 8, 8, 8));
}

TEST(UnequalImages, KeepTheirOrderWhereNoneIsQuicker) {
  EXPECT_THAT(ordered({8, 12, 8, 12, 8, 12}, 1), ElementsAre(8, 12, 8, 12, 8, 12));
  EXPECT_THAT(ordered({8, 12, 12, 8}, 2), ElementsAre(8, 12, 12, 8));
  EXPECT_THAT(ordered({10, 20, 60}, 2, true), ElementsAre(10, 20, 60));
}

TEST(UnequalImages, DevicesShareTheLongestOrTheShortest) {
  EXPECT_THAT(ordered({60, 10, 20}, 2, true), ElementsAre(20, 10, 60));
  EXPECT_THAT(ordered({10, 60, 60}, 2, true), ElementsAre(60, 60, 10));
}

TEST(UnequalImages, StayWithTheirWeights) {
  std::vector<ImageTask> images = images_of({2, 8, 8, 16});
  const auto other = std::make_shared<WeightSet>(nullptr, "other");
  images.front().task = std::make_shared<Task>(Task{.model_calls = {2}, .weights = other});
  order_by_length(images, replicas(2, 4, false));
  EXPECT_THAT(steps_of(images), ElementsAre(2, 16, 8, 8));
}

TEST(UnequalImages, ArePlannedAsTheirMean) { EXPECT_THAT(mean_task(images_of({2, 100})).model_calls, ElementsAre(51)); }

}  // namespace
}  // namespace tandem
