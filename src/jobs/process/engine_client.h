// One life of the engine's process, as its parent sees it: it feeds it images from the source, records what comes back,
// and notices when it hangs. Starting another is the supervisor's business.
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
  void ask(PlanQuery query);
  void set_mode(const std::string& mode);
  /// The process finishes what it has in hand, and exits.
  void close();

  bool is_ready() const { return ready_; }
  bool is_closing() const { return closing_; }
  bool has_work() const { return !in_hand_.empty() || !queries_.empty(); }
  bool is_hung() const;
  /// Why it could not open the default model, once it is ready.
  const std::optional<ApiError>& model_fault() const { return model_fault_; }

  /// Ends the process, and gives back all that it had in hand. Returns why, unless it only closed as it was told to.
  std::optional<ApiError> end();

 private:
  struct InHand {
    Lease lease;
    bool started = false;
    bool cancelled = false;
    Stopwatch silence;
  };

  void on_message(const std::string& type, Json& message);
  void hear_of_image(const std::string& type, Json& message);
  void on_hello(const Json& devices);
  void begin(int order, const Json& message);
  void follow_the_source();
  void send_order(const LeasedImage& claim);

  Child child_;
  double watchdog_seconds_;
  JobSource& source_;
  StatusStore& status_store_;

  bool ready_ = false;
  bool closing_ = false;
  bool wants_ = false;
  bool has_gpu_ = false;
  /// The source's, when it was last looked at. Anything else that calls for a look resets it.
  std::optional<int64_t> revision_;
  int next_number_ = 0;
  std::map<int, InHand> in_hand_;
  std::map<int, std::promise<std::string>> queries_;
  Stopwatch silence_;
  std::optional<ApiError> model_fault_;
  std::optional<ApiError> fatal_error_;
};

}  // namespace tandem
