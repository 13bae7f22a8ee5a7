// What an Engine tells its caller while it works, and how that crosses from the devices' threads to the caller's.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <variant>
#include <vector>

#include "formats/image/image.h"
#include "request/request.h"

namespace tandem {

struct Deployment;

// An `index` is an image's place among the requests, or the number that its Order gave it.

/// Devices have taken an image. They may still have to load its weights.
struct ImageStarted {
  int index = 0;
  /// With every default filled in, as in a ImageResult.
  Request request;
  /// Those that will run: fewer than the request's for img2img, and more with a hires pass.
  int steps = 0;
  std::vector<int> devices;
  /// On each of them.
  std::vector<int64_t> planned_bytes;
};

struct ImageProgress {
  int index = 0;
  int done = 0;
  int steps = 0;
  /// A small, rough picture from the latents, where previews were asked for.
  std::optional<Image> preview;
};

/// What a user should know of an image beside its request.
struct Notes {
  std::vector<std::string> warnings;
  /// The commit of each model or network that came from the hub, by its repository.
  std::map<std::string, std::string> revisions;
};

struct ImageResult {
  int index = 0;
  Request request;
  /// Its short name.
  std::string model;
  Image image;
  std::vector<int> devices;
  double seconds = 0;
  Notes notes;
};

/// One image will not be made, and the engine is none the worse.
struct ImageError {
  int index = 0;
  /// An InputError, a DoesNotFit, a Cancelled, or another Error such as an overflow or a failed download.
  std::exception_ptr error;
};

using EngineEvent = std::variant<ImageStarted, ImageProgress, ImageResult, ImageError>;

struct Progress {
  int64_t loaded_bytes = 0;
  int64_t bytes_to_load = 0;
  /// The first plan has been loaded.
  bool drawing = false;
  /// Through all the images.
  int64_t steps_done = 0;
  int64_t steps = 0;
};

/// Its functions are called on the thread that called the engine. Any may throw, Cancelled for one, to stop it.
class Observer {
 public:
  virtual ~Observer() = default;
  /// At least twenty times a second. While serving, it has only `loaded_bytes`.
  virtual void on_progress(const Progress& /*progress*/) {}
  /// While serving, whenever the devices are arranged anew. `images` is how many that was planned for.
  virtual void on_plan(const Deployment& /*deployment*/, int /*images*/) {}
  virtual void on_start(const ImageStarted& /*start*/) {}
  virtual void on_steps(const ImageProgress& /*steps*/) {}
  virtual void on_picture(ImageResult picture) = 0;
  virtual void on_failure(const ImageError& failure) { std::rethrow_exception(failure.error); }

  /// Calls whichever of those fits.
  void tell(EngineEvent news);
};

/// Thread-safe.
class EventQueue {
 public:
  std::atomic<int64_t> loaded_bytes = 0;
  std::atomic<int64_t> steps_done = 0;

  /// Blocks while several pictures are waiting, so that a slow disk cannot fill the memory.
  void post(EngineEvent news);
  /// Waits a moment for news.
  std::optional<EngineEvent> collect(std::chrono::milliseconds timeout);

  void expect_senders(int count);
  void sign_off();
  /// Whether every sender has signed off, and all their news has been collected.
  bool finished();

  /// Asks whoever makes this image to drop it. The wish is forgotten once the image's end has been collected.
  void cancel(int index);
  bool is_cancelled(int index);

  /// After this, `check` throws Cancelled and `post` no longer blocks.
  void stop();
  void check() const;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<EngineEvent> news_;
  std::set<int> cancelled_;
  int senders_ = 0;
  std::atomic<bool> stopped_ = false;
};

/// The image that this is the end of, if it is.
std::optional<int> ended_by(const EngineEvent& news);

}  // namespace tandem
