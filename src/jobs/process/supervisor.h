// Keeps an engine's process running for as long as one is wanted: it starts it, ends it when it hangs or idles, and
// starts it again without the devices that no longer work.
#pragma once

#include "jobs/executor.h"
#include "jobs/process/engine_client.h"

namespace tandem {

struct SupervisorOptions {
  /// Runs `run_engine_process`. It may be given `--without ID,...` and `--probe` too.
  std::vector<std::string> command;
  /// How long an image may go without progress. Zero is chosen by the kind of device and the prediction.
  double watchdog_seconds = 0;
  /// Zero is never.
  double idle_unload_seconds = 0;
  /// Whether to give up at the start if the default model cannot be opened.
  bool needs_default_model = true;
};

class Supervisor final : public Executor {
 public:
  Supervisor(SupervisorOptions options, JobSource& source, StatusStore& status_store);

  /// It throws only if no engine has ever been ready, since the options are then to blame.
  void run(const Condition& should_stop) override;

  std::string plan(Request request, const ResolvedFiles& files, const Condition& is_abandoned);
  std::string plan(Request request, const Condition& is_abandoned) override {
    return plan(std::move(request), {}, is_abandoned);
  }
  void set_mode(std::string mode) override;
  void unload() override { unload_ = true; }
  void load() override { load_ = true; }

 private:
  void start_if_wanted();
  void poll();
  void become_ready();
  void forward_commands();
  void on_exit();
  void recover(const ApiError& fault);
  bool passes_probe(int device, const std::vector<int>& all) const;
  std::vector<std::string> command_without(const std::vector<int>& devices) const;
  void set_state(EngineState state, std::string error = "");
  void refuse_queries(const std::string& reason);

  SupervisorOptions options_;
  JobSource& source_;
  StatusStore& status_store_;

  std::optional<EngineClient> client_;
  bool was_ready_ = false;
  bool ever_ready_ = false;
  std::vector<int> broken_;
  std::string sent_mode_;
  /// Before the next start. It doubles while starts fail.
  double pause_seconds_ = 0;
  Stopwatch since_death_;
  Stopwatch since_work_;
  std::optional<int64_t> idle_revision_;

  std::atomic<bool> load_ = true;
  std::atomic<bool> unload_ = false;
  std::mutex mutex_;
  /// Oldest first. Each caller takes its own away if it gives up.
  std::map<int64_t, PlanQuery> queries_;
  int64_t queries_asked_ = 0;
  std::string mode_;
};

}  // namespace tandem
