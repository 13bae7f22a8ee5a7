// A bound on something that calls use, such as memory or threads, shared fairly between API keys.
#pragma once

#include <chrono>
#include <condition_variable>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace tandem {

/// Thread-safe.
class Quota {
 public:
  struct Limits {
    int64_t total = 0;
    int64_t per_key = total;
    /// This much more is kept for keys that would hold no more than `small`, so that none is shut out by the others.
    int64_t reserve = 0;
    int64_t small = 0;
    int shares_per_key = std::numeric_limits<int>::max();
  };

  /// Gives its amount back when it is destroyed.
  class Share {
   public:
    Share(Quota& quota, std::string key, int64_t amount) : quota_(quota), key_(std::move(key)), amount_(amount) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    int64_t amount() const { return amount_; }
    /// Gives back all but `kept`.
    void shrink(int64_t kept);

   private:
    friend class Quota;
    Quota& quota_;
    std::string key_;
    int64_t amount_;
    bool is_granted_ = false;
    bool is_small_ = false;
    std::condition_variable granted_;
  };

  /// `what` completes "the limit of ...".
  Quota(Limits limits, std::string what) : limits_(limits), what_(std::move(what)) {}

  /// Keys that wait take turns. Once `timeout` is up, it throws an ApiError with the code TooManyConnections. An amount
  /// past the limit for a key counts as that limit.
  std::shared_ptr<Share> take(const std::string& key, int64_t amount = 1, std::chrono::milliseconds timeout = {});

 private:
  struct Usage {
    int64_t amount = 0;
    int shares = 0;
  };

  // These are called under the mutex.
  void grant_waiting();
  Share* next_to_grant();
  void count(const Share& share, int64_t amount, int shares);

  Limits limits_;
  std::string what_;
  std::mutex mutex_;
  std::list<Share*> waiting_;
  std::map<std::string, Usage> by_key_;
  int64_t used_ = 0;
  int64_t used_by_small_ = 0;
};

}  // namespace tandem
