// What an Engine tells its caller while it works, and how that crosses from the devices' threads to the caller's.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "formats/image.h"
#include "request/request.h"

namespace tandem {

struct Picture {
  /// Its place among the requests.
  int index = 0;
  /// With the model's defaults filled in.
  Request request;
  Image image;
  std::vector<int> devices;
  double seconds = 0;
};

struct Progress {
  int64_t loaded_bytes = 0;
  int64_t bytes_to_load = 0;
  /// The first plan has been loaded.
  bool drawing = false;
  /// Through all the images.
  int64_t steps_done = 0;
  int64_t steps = 0;
};

/// Its functions are called on the thread that called the engine. Either may throw, Cancelled for one, to stop it.
class Observer {
 public:
  virtual ~Observer() = default;
  /// About twenty times a second.
  virtual void on_progress(const Progress& /*progress*/) {}
  virtual void on_picture(Picture picture) = 0;
};

/// Thread-safe.
class Mailbox {
 public:
  std::atomic<int64_t> loaded_bytes = 0;
  std::atomic<int64_t> steps_done = 0;

  /// Blocks while several pictures are waiting, so that a slow disk cannot fill the memory.
  void post(Picture picture);
  /// Waits a moment for a picture.
  std::optional<Picture> collect(std::chrono::milliseconds patience);

  void expect_senders(int count);
  void sign_off();
  /// Whether every sender has signed off, and every picture has been collected.
  bool finished();

  /// After this, `check` throws Cancelled and `post` no longer blocks.
  void stop();
  void check() const;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Picture> pictures_;
  int senders_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace tandem
