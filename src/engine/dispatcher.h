// Hands out a batch's images, by number, to the groups that make them. It knows nothing else of either.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "plan/search/planner.h"

namespace tandem {

/// Thread-safe.
class Dispatcher {
 public:
  /// Hands out the images from `first` up to `end`. `speeds` are each group's images a second. Each group's first image
  /// is set aside for it, so that none sits idle for having loaded more slowly.
  Dispatcher(int first, int end, std::vector<double> speeds, Balance balance);

  /// The group's next image, if there is one and `suits` accepts it.
  std::optional<int> take(int group, const std::function<bool(int image)>& suits);

 private:
  bool better_left_to_others(int group) const;

  std::vector<double> speeds_;
  Balance balance_;
  std::mutex mutex_;
  std::vector<std::deque<int>> own_;
  std::deque<int> common_;
};

}  // namespace tandem
