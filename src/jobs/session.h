// One life of the engine's process, as its parent sees it: it feeds it images from the source, records what comes back,
// and notices when it hangs. Starting another is the supervisor's business.
#pragma once

#include <future>

#include "jobs/board.h"
#include "jobs/child.h"
#include "jobs/work_source.h"

namespace tandem {

/// How a request would be placed. The answer is JSON.
struct Question {
  Request request;
  GivenFiles files;
  std::promise<std::string> answer;
};

/// For one thread. Its functions throw ChannelClosed once the process has gone.
class Session {
 public:
  /// A `watchdog_seconds` of zero is chosen by the kind of device.
  Session(const std::vector<std::string>& command, double watchdog_seconds, WorkSource& source, Board& board);

  /// Handles what has come, waiting a moment for it, and sends what is due.
  void pump();
  void ask(Question question);
  void set_mode(const std::string& mode);
  /// The process finishes what it has in hand, and exits.
  void close();

  bool is_ready() const { return ready_; }
  bool is_closing() const { return closing_; }
  bool has_work() const { return !in_hand_.empty() || !questions_.empty(); }
  bool is_hung() const;
  /// Why it could not open the default model, once it is ready.
  const std::optional<Fault>& model_fault() const { return model_fault_; }

  /// Ends the process, and gives back all that it had in hand. Returns why, unless it only closed as it was told to.
  std::optional<Fault> end();

 private:
  struct InHand {
    Ticket ticket;
    bool started = false;
    bool cancelled = false;
    Stopwatch silence;
  };

  void hear(const std::string& type, Json& message);
  void hear_of_image(const std::string& type, Json& message);
  void meet(const Json& devices);
  void begin(int order, const Json& message);
  void follow_the_source();
  void send_order(const Claim& claim);

  Child child_;
  double watchdog_seconds_;
  WorkSource& source_;
  Board& board_;

  bool ready_ = false;
  bool closing_ = false;
  bool wants_ = false;
  bool has_gpu_ = false;
  /// The source's, when it was last looked at. Anything else that calls for a look resets it.
  std::optional<int64_t> revision_;
  int next_number_ = 0;
  std::map<int, InHand> in_hand_;
  std::map<int, std::promise<std::string>> questions_;
  Stopwatch silence_;
  std::optional<Fault> model_fault_;
  std::optional<Fault> last_words_;
};

}  // namespace tandem
