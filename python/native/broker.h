// An engine on a thread of its own, which serves the calls of any number of other threads. They take turns, an image
// each, so a long call does not hold up a short one.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <thread>

#include "engine/engine.h"
#include "native/call.h"

namespace tandem::python {

/// Its public functions are thread-safe, and only `close` blocks.
class Broker : Feed, Observer {
 public:
  /// The devices are opened on its thread, and the calls are told if that fails. Tests may give their own back end.
  explicit Broker(EngineOptions options, std::unique_ptr<Backend> backend = nullptr);
  Broker(const Broker&) = delete;
  Broker& operator=(const Broker&) = delete;
  ~Broker() override { close(); }

  std::shared_ptr<Call> draw(const std::vector<Request>& requests, bool previews);
  /// Its one event is the plan.
  std::shared_ptr<Call> plan(const Request& request);

  /// Fails every call, and returns once the devices have been given up.
  void close();
  /// Whether it has been closed, or a device has failed.
  bool has_ended();

 private:
  struct Wish {
    std::shared_ptr<Call> call;
    /// Its index is its place in the call.
    Order order;
  };

  void run(EngineOptions options, std::unique_ptr<Backend> backend);
  void serve(const PlacementOptions& placement);
  void answer_questions();
  void end(const std::exception_ptr& reason);
  void forward(auto news);

  std::optional<Order> take() override;
  int waiting() override;
  std::vector<int> cancelled() override;
  /// Closing does not wait for the images in hand: `cancelled` throws.
  bool closed() override { return false; }
  void on_start(const ImageStarted& start) override;
  void on_steps(const ImageProgress& steps) override;
  void on_picture(ImageResult picture) override;
  void on_failure(const ImageError& failure) override;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// The images that each call has still to begin.
  std::deque<std::deque<Wish>> turns_;
  std::deque<Wish> questions_;
  std::exception_ptr ended_;

  // Only its own thread touches these.
  Engine* engine_ = nullptr;
  std::map<int, Wish> in_hand_;
  int last_index_ = 0;

  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace tandem::python
