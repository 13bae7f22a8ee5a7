#include "cli/run_batch.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "cli/interrupt.h"

namespace tandem::cli {
namespace {

constexpr std::chrono::milliseconds kInterruptPoll(50);

/// Only the engine's callbacks touch it, until the batch has ended.
class BatchTracker {
 public:
  BatchTracker(ProgressBar& bar, bool explains) : bar_(bar), explains_(explains) {}

  Callbacks callbacks(const std::function<void(const ImageResult&)>& on_result) {
    return {.on_accept = [this](int64_t steps) { steps_ = steps; },
            .on_plan = [this](const PlanSummary& plan) { on_plan(plan); },
            .on_start = [this](const ImageStarted& start) { on_start(start); },
            .on_load = [this](const LoadProgress& load) { on_load(load); },
            .on_progress = [this](const ImageProgress& progress) { on_progress(progress); },
            .on_result =
                [this, &on_result](const ImageResult& result) {
                  on_result(result);
                  record(result);
                }};
  }

  BatchReport report() {
    const double ready = std::reduce(ready_seconds_.begin(), ready_seconds_.end());
    report_.load_seconds = ready_seconds_.empty() ? 0 : ready / static_cast<double>(ready_seconds_.size());
    report_.seconds -= report_.load_seconds;
    for (const auto& [index, seconds] : predictions_) report_.predicted_seconds += seconds;
    return report_;
  }

 private:
  void on_plan(const PlanSummary& plan) {
    // Replicas that go from one size to another have nothing new to say.
    if (plan.is_for_a_changing_queue && !report_.devices.empty()) return;
    bar_.erase();
    for (const std::string& reason : plan.reasons) {
      if (explains_) log::info("{}", reason);
    }
    if (!report_.devices.empty()) return;
    for (const DevicePlan& device : plan.devices) report_.devices.push_back({{.profile = device.profile}});
  }

  void on_start(const ImageStarted& start) {
    if (predictions_.empty()) watch_ = {};
    predictions_[start.index] = start.amortized_seconds;
    const bool is_first = used_devices_.insert(start.devices.front()).second;
    if (is_first && report_.seconds == 0) first_images_.insert(start.index);
  }

  void on_load(const LoadProgress& load) {
    if (load.is_ready && first_images_.contains(load.index)) ready_seconds_.push_back(watch_.seconds());
    if (steps_done_ > 0) return;
    loads_[load.index] = load;
    LoadProgress all;
    for (const auto& [index, each] : loads_) {
      all.bytes += each.bytes;
      all.total_bytes += each.total_bytes;
    }
    bar_.update("loading", all.bytes, all.total_bytes, ProgressBar::Unit::Bytes);
  }

  void on_progress(const ImageProgress& progress) {
    steps_done_ += progress.done - std::exchange(done_[progress.index], progress.done);
    bar_.update("drawing", steps_done_, steps_, ProgressBar::Unit::Steps);
  }

  void record(const ImageResult& result) {
    report_.seconds = watch_.seconds();
    for (const Usage& used : result.usage) {
      for (Usage& most : report_.devices) {
        if (most.planned.profile.id != used.planned.profile.id) continue;
        if (std::tie(used.peak_bytes, used.planned.arena_bytes) > std::tie(most.peak_bytes, most.planned.arena_bytes))
          std::tie(most.planned, most.peak_bytes) = std::tie(used.planned, used.peak_bytes);
        most.kernels.insert(used.kernels.begin(), used.kernels.end());
      }
    }
  }

  ProgressBar& bar_;
  bool explains_;
  BatchReport report_;
  Stopwatch watch_;
  /// The first image of each replica that began with the batch, and when each such replica was ready.
  std::set<int> used_devices_;
  std::set<int> first_images_;
  std::vector<double> ready_seconds_;
  int64_t steps_ = 0;
  int64_t steps_done_ = 0;
  // By image.
  std::map<int, double> predictions_;
  std::map<int, LoadProgress> loads_;
  std::map<int, int> done_;
};

}  // namespace

BatchReport run_batch(Engine& engine, BatchRequest request, ProgressBar& bar,
                      const std::function<void(const ImageResult&)>& on_result, bool explains) {
  BatchTracker tracker(bar, explains);
  const std::shared_ptr<BatchHandle> batch = engine.submit(std::move(request), tracker.callbacks(on_result));
  while (!batch->wait_for(kInterruptPoll)) {
    if (interrupted()) batch->cancel();
  }
  bar.erase();
  batch->wait();
  return tracker.report();
}

}  // namespace tandem::cli
