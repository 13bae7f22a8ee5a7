// Progress on stderr, with speed and time left: a bar on a terminal, and elsewhere a line every few seconds.
#pragma once

#include <mutex>
#include <string>
#include <string_view>

#include "base/system.h"
#include "engine/options.h"

namespace tandem::cli {

/// Thread-safe.
class ProgressBar {
 public:
  enum class Unit : uint8_t { Bytes, Steps };

  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  /// A new label starts a new bar. `total` is 0 where it is unknown.
  void update(std::string_view label, int64_t done, int64_t total, Unit unit);
  /// Frees the line for other output.
  void erase();

  /// The options, with downloads shown on this bar and stopped by Ctrl-C.
  EngineOptions showing_downloads(EngineOptions options);

 private:
  std::mutex mutex_;
  std::string label_;
  int64_t first_done_ = 0;
  Stopwatch since_start_;
  Stopwatch since_drawn_;
  bool visible_ = false;
};

}  // namespace tandem::cli
