// Keeps an engine's process running for as long as one is wanted: it starts it, ends it when it hangs or idles, and
// starts it again without the devices that no longer work.
#pragma once

#include "jobs/session.h"

namespace tandem {

struct SupervisorOptions {
  /// Runs `run_engine_process`. It may be given `--without ID,...` and `--probe` too.
  std::vector<std::string> command;
  /// How long an image may go without progress. Zero is chosen by the kind of device.
  double watchdog_seconds = 0;
  /// Zero is never.
  double idle_unload_seconds = 0;
  /// Whether to give up at the start if the default model cannot be opened.
  bool needs_default_model = true;
};

/// One thread calls `run`, and any may call the rest.
class Supervisor {
 public:
  Supervisor(SupervisorOptions options, Queue& queue, Board& board);

  /// Once `should_stop` says so, it finishes the images in hand and returns. It throws only if no engine has ever been
  /// ready, since the options are then to blame.
  void run(const std::function<bool()>& should_stop);
  bool is_draining() const { return draining_; }
  bool has_stopped() const { return stopped_; }

  /// Starts the engine if it is unloaded.
  std::future<std::string> plan(Request request);
  /// Holds from the next image on, and through restarts of the engine.
  void set_mode(std::string mode);
  /// Ends the engine's process once its images in hand are made, which gives back all its memory.
  void unload() { unload_ = true; }
  void load() { load_ = true; }

 private:
  void start_if_wanted();
  void attend();
  void become_ready();
  void pass_on_wishes();
  void bury();
  void recover(const Fault& fault);
  bool passes_probe(int device, const std::vector<int>& all) const;
  std::vector<std::string> command_without(const std::vector<int>& devices) const;
  void set_state(EngineState state, std::string error = "");
  void refuse_questions(const std::string& reason);

  SupervisorOptions options_;
  Queue& queue_;
  Board& board_;

  std::optional<Session> session_;
  bool announced_ = false;
  bool ever_ready_ = false;
  std::vector<int> broken_;
  std::string mode_told_;
  /// Before the next start. It doubles while starts fail.
  double pause_seconds_ = 0;
  Stopwatch since_death_;
  Stopwatch since_work_;
  std::optional<int64_t> idle_revision_;

  std::atomic<bool> load_ = true;
  std::atomic<bool> unload_ = false;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::vector<Question> questions_;
  std::string mode_;
};

}  // namespace tandem
