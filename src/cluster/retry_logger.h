// Logs a repeated failure once, and logs once more when it has ended.
#pragma once

#include <exception>
#include <string>
#include <thread>

#include "base/log.h"

namespace tandem {

class RetryLogger {
 public:
  /// Also waits a moment, before the caller tries again.
  void log_and_wait(const std::exception& error) {
    if (std::exchange(reason_, error.what()) != error.what()) log::warn("{}; trying again", reason_);
    std::this_thread::sleep_for(kRetryPause);
  }

  void end() {
    if (!std::exchange(reason_, "").empty()) log::info("The queue works again.");
  }

 private:
  static constexpr std::chrono::milliseconds kRetryPause{250};

  std::string reason_;
};

}  // namespace tandem
