// The orders that a worker holds, and what it has yet to report of them. The engine sees a queue. It never waits for
// Valkey, which other threads speak to.
#pragma once

#include <condition_variable>
#include <deque>

#include "cluster/streams.h"
#include "jobs/board.h"
#include "jobs/work_source.h"

namespace tandem {

/// Thread-safe. A ticket's id is its order's.
class Hand final : public WorkSource {
 public:
  explicit Hand(const Board& board) : board_(board) {}

  // For whoever takes orders.

  /// Whether the engine could use another.
  bool wait_for_room(std::chrono::milliseconds patience);
  /// Those that it has lately found it cannot make.
  std::set<std::string> refused();
  /// From here on its lease is renewed, until it has been reported on.
  void hold(const std::string& id);
  void offer(Claim claim);
  void refuse(const std::string& id, const Fault& fault);
  /// How many more images there are for each worker.
  void set_backlog(int images);

  // For whoever reports.

  /// The oldest, until it is `sent`.
  std::shared_ptr<const Message> next_report(std::chrono::milliseconds patience);
  void sent();
  std::vector<std::string> held();
  /// For an order that the server has withdrawn.
  void drop(const std::string& id);
  /// Gives up the order that the engine has not taken, if there is one.
  void return_offer();

  // For the engine.

  std::optional<Claim> claim(bool idle) override;
  void begin(const Ticket& ticket) override;
  void complete(const Ticket& ticket, std::string_view content, Json details) override;
  /// Whatever may be this worker's own shortcoming is a refusal, and another may try.
  void fail(const Ticket& ticket, const Fault& fault) override;
  void report_crash(const Ticket& ticket, std::string_view how) override;
  bool is_wanted(const Ticket& ticket) override;
  int waiting() override;
  int64_t revision() const override { return revision_; }

 private:
  struct Held {
    bool started = false;
    bool suspect = false;
  };

  // These are called under the mutex.
  bool has_room() const;
  void report(const std::string& id, std::string_view type, Message message);
  void note_change();

  const Board& board_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Held> held_;
  std::optional<Claim> offer_;
  std::map<std::string, Stopwatch> refused_;
  std::deque<std::shared_ptr<const Message>> reports_;
  int backlog_ = 0;
  std::atomic<int64_t> revision_ = 0;
};

}  // namespace tandem
