// Whatever makes a server's images: its own engine, or a cluster's workers. What they are doing is on the StatusStore.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "request/request.h"

namespace tandem {

using Condition = std::function<bool()>;

/// One thread calls `run`, and any may call the rest.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Once `should_stop` says so, it finishes the images in flight and returns.
  virtual void run(const Condition& should_stop) = 0;
  bool is_draining() const { return draining_; }
  bool has_stopped() const { return stopped_; }

  /// How a request would be placed, as JSON. It starts an engine that is unloaded, and waits for it.
  virtual std::string plan(Request request, const Condition& is_abandoned) = 0;
  /// Holds from the next image on, and through restarts of an engine.
  virtual void set_mode(std::string mode) = 0;
  /// Ends each engine's process once its images in flight are made, which gives back all its memory.
  virtual void unload() = 0;
  virtual void load() = 0;

 protected:
  std::atomic<bool> draining_ = false;
  std::atomic<bool> stopped_ = false;
};

}  // namespace tandem
