// One engine process, as its parent sees it. The client sends it images from the source, records what comes back, and
// notices when it hangs. Starting another is the supervisor's business.
#pragma once

#include <future>

#include "jobs/job_source.h"
#include "jobs/process/child.h"
#include "jobs/status_store.h"

namespace tandem {

/// How a request would be placed. The answer is JSON.
struct PlanQuery {
  Request request;
  ResolvedFiles files;
  std::promise<std::string> answer;
};

/// For one thread. Its functions throw ChannelClosed once the process has gone.
class EngineClient {
 public:
  /// A `watchdog_seconds` of zero is chosen by the kind of device.
  EngineClient(const std::vector<std::string>& command, double watchdog_seconds, JobSource& source,
               StatusStore& status_store);

  /// Handles what has come, waiting a moment for it, and sends what is due.
  void pump();
  /// One at a time, so that a query whose caller has hung up is never sent.
  bool can_ask() const { return !answer_; }
  void ask(PlanQuery query);
  void set_mode(const std::string& mode);
  /// The process finishes what it has in flight, and exits.
  void close();

  bool is_ready() const { return ready_; }
  bool is_closing() const { return closing_; }
  bool has_work() const { return !images_.empty() || answer_; }
  /// Call it often: a long gap between calls is taken as time in which the host slept.
  bool is_hung();
  /// Why it could not open the default model, once it is ready.
  const std::optional<ApiError>& model_fault() const { return model_fault_; }

  /// Ends the process, and gives back all that it had in flight. Returns why, unless it only closed as it was told to.
  std::optional<ApiError> end();

 private:
  struct SentImage {
    Lease lease;
    bool started = false;
    bool cancelled = false;
    Stopwatch silence;
    double predicted_seconds = 0;
  };

  void on_message(const std::string& type, Json& message);
  void on_image_message(const std::string& type, Json& message);
  void on_hello(const Json& devices);
  void on_start(int index, const Json& message);
  void sync_with_source();
  void send_image(const LeasedImage& image);

  Child child_;
  double watchdog_seconds_;
  JobSource& source_;
  StatusStore& status_store_;

  bool ready_ = false;
  bool closing_ = false;
  bool has_gpu_ = false;
  /// The source's, when it was last looked at. Anything else that calls for a look resets it.
  std::optional<int64_t> revision_;
  int next_index_ = 0;
  std::map<int, SentImage> images_;
  std::optional<std::promise<std::string>> answer_;
  Stopwatch since_check_;
  Stopwatch silence_;
  std::optional<ApiError> model_fault_;
  std::optional<ApiError> fatal_error_;
};

}  // namespace tandem
