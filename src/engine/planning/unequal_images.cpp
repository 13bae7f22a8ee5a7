#include "engine/planning/unequal_images.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace tandem {
namespace {

/// The order that was asked for stays, unless another takes less than this share of its time.
constexpr double kWorthwhile = 0.98;

int64_t images_in_tail(const Deployment& deployment) {
  int64_t images = 0;
  for (const Wave& wave : deployment.waves | std::views::drop(1)) images += wave.images;
  return images;
}

/// In arbitrary units. Each image of the first wave goes to the group that is free first.
double time_for(std::span<const ImageTask> images, const Deployment& deployment) {
  const Wave& first = deployment.waves.front();
  const int64_t tail = images_in_tail(deployment);
  std::vector<double> busy(first.groups.size());
  for (const ImageTask& image : images.first(images.size() - tail)) {
    const auto group = std::ranges::min_element(busy);
    *group += length_of(*image.task) / first.groups[group - busy.begin()].images_per_second();
  }
  double time = std::ranges::max(busy);
  for (const ImageTask& image : images.last(tail))
    time += length_of(*image.task) * (deployment.seconds() - first.seconds) / static_cast<double>(tail);
  return time;
}

}  // namespace

int length_of(const Task& task) { return std::reduce(task.model_calls.begin(), task.model_calls.end(), 1); }

Task mean_task(std::span<const ImageTask> images) {
  Task mean = *images.front().task;
  auto alike = images | std::views::filter([&](const ImageTask& image) { return image.task->key == mean.key; });
  const int64_t count = std::ranges::distance(alike);
  for (size_t pass = 0; pass < mean.model_calls.size(); ++pass) {
    int64_t calls = 0;
    for (const ImageTask& image : alike) calls += image.task->model_calls.at(pass);
    mean.model_calls[pass] = static_cast<int>((calls + count / 2) / count);
  }
  return mean;
}

void order_by_length(std::span<ImageTask> images, const Deployment& deployment) {
  const auto has_other_weights = [&](const ImageTask& image) {
    return image.task->weights != images.back().task->weights;
  };
  images = {std::ranges::find_if(std::views::reverse(images), has_other_weights).base(), images.end()};
  const int64_t tail = images_in_tail(deployment);
  if (std::ssize(images) <= tail) return;

  std::vector<ImageTask> other(images.begin(), images.end());
  const auto take_if_sooner = [&] {
    if (time_for(other, deployment) < kWorthwhile * time_for(images, deployment))
      std::ranges::copy(other, images.begin());
  };
  std::ranges::stable_sort(other, std::greater(), [](const ImageTask& image) { return length_of(*image.task); });
  take_if_sooner();
  std::ranges::rotate(other, other.begin() + tail);
  take_if_sooner();
}

}  // namespace tandem
