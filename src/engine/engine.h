// The engine owns the devices and the models, plans, and makes images. It writes no file and draws no progress.
// The command line, Python and the server's engine process all make images through `submit`.
#pragma once

#include <memory>

#include "engine/planning/plan_summary.h"
#include "engine/scheduling/scheduler.h"

namespace tandem {

/// Thread-safe. A batch passes through the loading thread, the scheduler's, a replica's and the callbacks'.
class Engine {
 public:
  /// Checks the options and the devices. A model is opened when a request needs it. Tests may give their own back end.
  explicit Engine(const EngineOptions& options, std::unique_ptr<Backend> backend = nullptr);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  /// Cancels every batch, and returns when each has had its `on_end`.
  ~Engine() { closing_ = true; }

  /// Returns at once. Every request is checked before the first image starts.
  std::shared_ptr<BatchHandle> submit(BatchRequest request, Callbacks callbacks);

  /// Throws what `submit` would fail with. It runs on the caller's thread, and holds up no image.
  PlanSummary plan(BatchRequest request);
  /// The largest square that would fit for this request, whatever its own size.
  std::optional<Size> largest_square(const Request& request);

  /// Takes effect from the next image that is prepared.
  void set_placement(const PlacementOptions& options);
  /// How many images the caller has yet to submit. With few, idle devices join in on one image.
  void set_backlog(int images) { scheduler_.set_backlog(images); }
  /// The first failure of a device or the host, if there has been one. A GPU may then work only in a new process.
  std::exception_ptr fault() { return scheduler_.fault(); }
  Hardware& hardware() { return hardware_; }

 private:
  Policy policy();
  void load(const std::shared_ptr<Batch>& batch, BatchRequest request);

  std::atomic<bool> closing_ = false;
  std::mutex policy_mutex_;
  Policy policy_;
  Hardware hardware_;
  /// The batch on the loading thread. Its failure stops a download.
  Batch* loading_ = nullptr;
  ModelCache models_;
  /// Plan queries have a cache of their own, so that they neither wait for batches nor evict their models.
  std::mutex query_mutex_;
  ModelCache query_models_;
  // Each of these posts to those above it, and so ends before them.
  SerialQueue callback_thread_{Batch::kMaxQueuedEvents};
  SerialQueue pass_callback_thread_{Batch::kMaxQueuedEvents};
  Scheduler scheduler_;
  /// A thread for each batch that is postprocessed. Only the loading thread touches the list.
  std::list<std::future<void>> postprocessors_;
  SerialQueue loading_thread_;
};

}  // namespace tandem
