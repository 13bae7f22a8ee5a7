#include <algorithm>
#include <deque>

#include "server/job_text.h"
#include "server/routes.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr Quota::Limits kStreams{.total = 128, .reserve = 32, .small = 4};
/// Proxies close a stream that is silent for long.
constexpr double kSecondsBetweenComments = 15;
/// The pace at which a stream repeats large jobs while they run.
constexpr double kLargeJobBytesPerSecond = 256 * kKiB;

std::string event_text(std::string_view name, std::string_view data) {
  return formatted("event: {}\ndata: {}\n\n", name, data);
}

class EventStream {
 public:
  EventStream(JobService& service, EventLog& event_log, const HttpCall& call, std::shared_ptr<void> share)
      : service_(service), event_log_(event_log), call_(call), share_(std::move(share)) {}

  std::optional<std::string> next_piece() {
    if (service_.executor.has_stopped() || call_.is_abandoned()) return std::nullopt;
    if (sent_ == std::ssize(text_)) {
      std::string().swap(text_);
      call_.budget->rest(0);
      text_ = next_events();
      call_.budget->rest(std::ssize(text_));
      sent_ = 0;
    }
    std::string piece = text_.substr(sent_, kFreeBytes);
    sent_ += std::ssize(piece);
    if (piece.empty() && quiet_.seconds() > kSecondsBetweenComments) piece = ":\n\n";
    if (!piece.empty()) quiet_ = {};
    return piece;
  }

 private:
  struct LargeJob {
    std::string id;
    bool has_ended = false;
  };

  std::string next_events() {
    const bool is_due = since_large_job_.seconds() > pause_seconds_;
    const auto job = std::ranges::find_if(large_jobs_, [&](const LargeJob& each) { return is_due || each.has_ended; });
    if (job != large_jobs_.end()) {
      const std::string id = job->id;
      large_jobs_.erase(job);
      return large_job_event(id);
    }
    std::string text;
    for (const auto& [name, data] : event_log_.read(call_.owner(), position_, 250ms)) {
      if (name == kLargeJobEvent) {
        note_large_job(Json::parse(data));
      } else {
        text += event_text(name, data);
      }
    }
    return text;
  }

  void note_large_job(const Json& news) {
    const std::string id = news.at("id");
    const auto known = std::ranges::find(large_jobs_, id, &LargeJob::id);
    (known != large_jobs_.end() ? *known : large_jobs_.emplace_back(id)).has_ended = news.at("has_ended");
  }

  std::string large_job_event(const std::string& id) {
    try {
      std::string text = event_text("job", job_text(service_.queue.history(), call_, id));
      pause_seconds_ = static_cast<double>(text.size()) / kLargeJobBytesPerSecond;
      since_large_job_ = {};
      return text;
    } catch (const ApiError& error) {
      return error.code == ErrorCode::NotFound ? "" : event_text("resync", "{}");
    }
  }

  JobService& service_;
  EventLog& event_log_;
  const HttpCall& call_;
  std::shared_ptr<void> share_;
  /// Taken before the reply's head is sent, so that a client misses nothing that it causes afterwards.
  int64_t position_ = event_log_.end();
  std::string text_ = event_text("resync", "{}");
  int64_t sent_ = 0;
  Stopwatch quiet_;
  /// Those that have changed since they were sent.
  std::deque<LargeJob> large_jobs_;
  Stopwatch since_large_job_;
  double pause_seconds_ = 0;
};

}  // namespace

void add_event_routes(Router& router, JobService& service, EventLog& event_log) {
  const auto streams = std::make_shared<Quota>(kStreams, formatted("{} event streams", kStreams.total));
  router.get("/api/v1/events", [&, streams](const HttpCall& call) {
    const auto stream = std::make_shared<EventStream>(service, event_log, call, streams->take(call.owner()));
    return Reply{.type = "text/event-stream", .headers = {{"X-Accel-Buffering", "no"}}, .stream = [stream] {
                   return stream->next_piece();
                 }};
  });
}

}  // namespace tandem
