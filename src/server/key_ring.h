// The named keys as they are now. It looks at their file for each question, and reads it when it has changed.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "jobs/key_file.h"

namespace tandem {

/// Thread-safe.
class KeyRing {
 public:
  struct State {
    /// Whether there has been a file since the server started. Losing it must not open the server to everyone.
    bool is_in_use = false;
    /// The file cannot be read, and no named key works.
    bool is_damaged = false;
    std::map<std::string, ApiKey> by_hash;
    /// By name, the time before which jobs are to be cancelled.
    std::map<std::string, double> removals;
  };

  /// Throws an InputError if the file cannot be read.
  explicit KeyRing(const DataLayout& folder);

  std::shared_ptr<const State> now();

 private:
  KeyFile file_;
  std::mutex mutex_;
  /// Of the file that was read last, or why it could not be opened.
  std::string identity_;
  std::shared_ptr<const State> state_ = std::make_shared<State>();
};

}  // namespace tandem
