// One call of a pipeline, as its thread and the engine's both see it. It knows nothing of Python, which waits on a
// descriptor: so the engine never needs the GIL, and a waiting thread is as easy to interrupt as any other.
#pragma once

#include <mutex>
#include <variant>
#include <vector>

#include "engine/engine.h"
#include "formats/file.h"

namespace tandem::python {

/// Thread-safe.
class Call {
 public:
  using Event = std::variant<ImageStarted, ImageProgress, ImageResult>;

  Call();
  static std::shared_ptr<Call> submit(Engine& engine, BatchRequest request);

  /// Readable while there is something to collect.
  int descriptor() const { return event_descriptor_.get(); }
  /// What has happened since the last time. Once that is nothing, it throws the error that the call failed with.
  std::vector<Event> collect();
  /// Throws that error now, however much is still to collect.
  void check();

  void cancel();

 private:
  /// An image's progress replaces any of its own that has not been collected, so a slow reader costs no memory.
  void post(Event event);
  void fail(std::exception_ptr error);

  Descriptor event_descriptor_;
  std::shared_ptr<BatchHandle> batch_;
  std::mutex mutex_;
  std::vector<Event> events_;
  std::exception_ptr error_;
};

}  // namespace tandem::python
