// One call of a pipeline, as its thread and the engine's both see it. It knows nothing of Python, which waits on a
// descriptor: so the engine never needs the GIL, and a waiting thread is as easy to interrupt as any other.
#pragma once

#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include "engine/events.h"
#include "formats/file.h"

namespace tandem::python {

/// Thread-safe.
class Call {
 public:
  /// An index is an image's place in this call, and a string is a plan's JSON.
  using Event = std::variant<ImageStarted, ImageProgress, ImageResult, std::string>;

  Call();

  /// Readable while there is something to collect.
  int descriptor() const { return bell_.get(); }
  /// What has happened since the last time. Once that is nothing, it throws the error that the call failed with.
  std::vector<Event> collect();
  /// Throws that error now, however much is still to collect.
  void check();

  /// An image's steps replace those of it that have not been collected, so a slow reader costs no memory.
  void post(Event event);
  void fail(std::exception_ptr error);
  /// The engine drops the images of a call that is over.
  bool has_failed();

 private:
  Descriptor bell_;
  std::mutex mutex_;
  std::vector<Event> events_;
  std::exception_ptr error_;
};

}  // namespace tandem::python
