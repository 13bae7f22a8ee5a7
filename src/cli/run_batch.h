// Makes one batch while the user watches: a progress bar, the reasons for the placement, and Ctrl-C.
#pragma once

#include "cli/progress_bar.h"
#include "engine/engine.h"

namespace tandem::cli {

struct BatchReport {
  /// Every device, with the largest plan that it ran. An idle one has an empty arena.
  std::vector<Usage> devices;
  /// Sizing arenas, compiling and loading, until the first image starts. Of several replicas, it is the mean.
  double load_seconds = 0;
  /// From then until the last picture has been handed over.
  double seconds = 0;
  double predicted_seconds = 0;
};

/// `on_result` is called on another thread. If this throws, the pictures that were finished have been handed over.
BatchReport run_batch(Engine& engine, BatchRequest request, ProgressBar& bar,
                      const std::function<void(const ImageResult&)>& on_result, bool explains = true);

}  // namespace tandem::cli
