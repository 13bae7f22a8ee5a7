// Images that were submitted together. The first failure among them ends them all.
#pragma once

#include <atomic>
#include <future>

#include "engine/events.h"
#include "engine/serial_queue.h"

namespace tandem {

/// The caller's side. It is thread-safe, and may be dropped early or outlive the engine.
class BatchHandle {
 public:
  /// Ends the batch with Cancelled, within two steps.
  void cancel();
  /// Ends it with this error, unless it has one.
  void fail(std::exception_ptr error);
  /// Returns after `on_end`, and throws the batch's error.
  void wait() const { ended_.get(); }
  /// Whether it has ended by then.
  bool wait_for(std::chrono::milliseconds timeout) const {
    return ended_.wait_for(timeout) == std::future_status::ready;
  }

 private:
  friend class Batch;

  /// On the callbacks' thread.
  void call(const std::function<void(Callbacks&)>& event);
  void end();

  Callbacks callbacks_;
  std::mutex mutex_;
  std::exception_ptr error_;
  std::function<void()> on_failure_;
  std::promise<void> outcome_;
  std::shared_future<void> ended_ = outcome_.get_future().share();
};

/// The engine's side. Each image that is queued or running shares it, so the batch ends when the last of them lets go.
class Batch {
 public:
  /// Devices wait once the callbacks are this far behind, so that a slow disk cannot fill the memory.
  static constexpr int kMaxQueuedEvents = 256;
  /// A picture counts as this many events.
  static constexpr int kResultCost = 32;

  /// `closing` cancels it. `on_failure` is called from any thread, and never after the destructor.
  Batch(Callbacks callbacks, SerialQueue& callback_thread, const std::atomic<bool>& closing,
        std::function<void()> on_failure);
  /// A part of `parent`, which fails with it.
  Batch(Callbacks callbacks, SerialQueue& callback_thread, std::shared_ptr<Batch> parent,
        std::function<void()> on_failure);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch();

  const std::shared_ptr<BatchHandle>& handle() const { return handle_; }
  void fail(std::exception_ptr error) { handle_->fail(std::move(error)); }
  bool has_failed() const;
  /// Throws Cancelled if it has failed.
  void check() const;

  /// Runs `event` on the callbacks' thread.
  void post(std::function<void(Callbacks&)> event, int cost = 1);

  template <class Callback, class Event>
  void notify(Callback Callbacks::* callback, Event event) {
    post([callback, event = std::move(event)](Callbacks& callbacks) {
      if (callbacks.*callback) (callbacks.*callback)(event);
    });
  }

 private:
  std::shared_ptr<BatchHandle> handle_ = std::make_shared<BatchHandle>();
  SerialQueue& callback_thread_;
  const std::atomic<bool>& closing_;
  std::shared_ptr<Batch> parent_;
};

}  // namespace tandem
