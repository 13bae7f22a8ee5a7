// The memory that calls may take, all together and for each API key: their bodies, their replies, and the work between.
//
// It is in two parts, because a caller decides how long a body or a reply takes, and only the processor how long work
// does. A call never waits for memory while it holds any for work, so whatever work waits for is soon given back.
#pragma once

#include "base/bytes.h"
#include "server/quota.h"

namespace tandem {

/// Each connection may hold this much uncounted.
constexpr int64_t kFreeBytes = 64 * kKiB;
/// The most that one piece of work may take. The largest picture needs nine bytes a pixel.
constexpr int64_t kMaxWorkBytes = 576 * kMiB;

/// Thread-safe.
class Budget {
 public:
  Budget();

 private:
  friend class CallBudget;
  Quota calls_;
  Quota transfers_;
  Quota light_work_;
  Quota heavy_work_;
};

/// One call's part. What cannot be had in time is an ApiError with the code TooManyConnections.
class CallBudget {
 public:
  /// It counts as one of the key's calls in hand.
  CallBudget(Budget& budget, std::string key);

  /// Before the call takes in a body or builds a reply of this size. To grow, it first gives back all that it has.
  void hold(int64_t bytes);
  /// The same without waiting.
  void hold_at_once(int64_t bytes);
  /// Before work that takes this much memory. It replaces the amount for earlier work, which must have been freed.
  void work(int64_t bytes = 0);
  /// Before the call waits or sends. It gives back all but `kept_bytes` of what it holds.
  void rest(int64_t kept_bytes = std::numeric_limits<int64_t>::max());

  /// Large work lowers its thread's priority, so that the engine and other calls come first. That cannot be undone, so
  /// the thread should then take no other call.
  bool has_lowered_priority() const { return has_lowered_priority_; }

 private:
  void hold(int64_t bytes, std::chrono::milliseconds timeout);

  Budget& budget_;
  std::string key_;
  std::shared_ptr<Quota::Share> call_;
  std::shared_ptr<Quota::Share> held_;
  std::shared_ptr<Quota::Share> work_;
  bool has_lowered_priority_ = false;
};

}  // namespace tandem
