#include "cluster/worker.h"

#include <list>

#include "base/text.h"
#include "cluster/heartbeat.h"
#include "cluster/request_codec.h"
#include "cluster/retry_logger.h"
#include "cluster/worker_queue.h"
#include "engine/loading/path_redactor.h"
#include "jobs/queue/data_folder.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// How often the worker checks for messages, withdrawn orders and orders that were handed back.
constexpr auto kTick = 100ms;
/// The time between heartbeats, while the status is changing and while it is not.
constexpr double kBusyHeartbeatSeconds = 0.2;
constexpr double kIdleHeartbeatSeconds = 1;

class Worker {
 public:
  explicit Worker(const WorkerOptions& options)
      : address_(options.valkey.value()),
        name_(options.name),
        id_(formatted("{}-{}", name_, DataFolder::new_id())),
        codec_(options.engine),
        redact_(options.engine, roots_around_aliases(options.engine)),
        status_store_(event_log_, options.engine.placement),
        supervisor_(options.supervisor, queue_, status_store_) {}

  void run(const Condition& should_stop, const std::function<void()>& on_drained) {
    ValkeyQueue(address_).check_auth();
    log::info("Working for the queue at {}.", address_.endpoint);
    const std::jthread reporter([&](const std::stop_token& stop) { report_loop(stop); });
    const std::jthread fetcher([&] { fetch_loop(); });
    supervisor_.run(should_stop);
    on_drained();
  }

 private:
  void fetch_loop() {
    ValkeyQueue valkey(address_);
    RetryLogger retries;
    while (!supervisor_.is_draining()) {
      if (!queue_.wait_for_room(kTick) || supervisor_.is_draining()) continue;
      try {
        const std::optional<Message> order = valkey.take(name_, queue_.refused(), kTick);
        if (order) {
          accept_order(*order);
        } else {
          queue_.set_backlog(0);
        }
        retries.end();
      } catch (const ValkeyCommandError& error) {
        retries.log_and_wait(error);
      } catch (const std::exception&) {
        std::this_thread::sleep_for(kTick);  // The reporting thread logs the reason.
      }
    }
  }

  void accept_order(const Message& order) {
    queue_.hold(order.id);
    try {
      const Json& head = order.head;
      auto [request, files] = codec_.unpack(order);
      supervisor_.set_mode(head.at("mode"));
      queue_.set_backlog(head.at("backlog"));
      queue_.offer(
          {{head.at("job"), head.at("position"), head.at("suspect"), order.id, /*client=*/"", head.at("private")},
           std::move(request),
           {parse_image_format(head.at("format").get<std::string>()), head.at("quality")},
           std::move(files)});
    } catch (const std::exception&) {
      queue_.refuse(order.id, redacted(api_error_of(std::current_exception()), redact_));
    }
  }

  void report_loop(const std::stop_token& stop) {
    ValkeyQueue valkey(address_);
    RetryLogger retries;
    for (std::optional<Stopwatch> since_stop; !since_stop || since_stop->seconds() < kLeaseSeconds;) {
      if (!since_stop && stop.stop_requested()) since_stop.emplace();
      if (supervisor_.is_draining() || !status_store_.read().error.empty()) queue_.return_offer();
      try {
        if (!send_report(valkey) && since_stop) return send(valkey, {{{"type", "farewell"}}});
        if (since_tick_.seconds() >= std::chrono::duration<double>(kTick).count()) tick(valkey);
        retries.end();
      } catch (const std::exception& error) {
        if (since_stop && !queue_.next_report(0ms)) return;
        retries.log_and_wait(error);
      }
    }
  }

  void send(ValkeyQueue& valkey, Message report) const {
    report.head.update({{"worker", id_}, {"name", name_}});
    valkey.send(kServerInbox, report);
  }

  bool send_report(ValkeyQueue& valkey) {
    const std::shared_ptr<const Message> report = queue_.next_report(kTick);
    if (!report) return false;
    send(valkey, *report);
    // Orders are handed back on the thread that renews leases, so that a renewal cannot undo it.
    if (report->head.at("type") == "refusal") valkey.hand_back(report->head.at("order"));
    queue_.sent();
    return true;
  }

  void tick(ValkeyQueue& valkey) {
    since_tick_ = {};
    const std::vector<std::string> held = queue_.held();
    const std::set<std::string> kept = valkey.renew(name_, held);
    for (const std::string& id : held) {
      if (!kept.contains(id)) queue_.drop(id);
    }

    const Message heartbeat = to_heartbeat(status_store_.read());
    if (since_heartbeat_.seconds() >
        (heartbeat.head == last_heartbeat_ ? kIdleHeartbeatSeconds : kBusyHeartbeatSeconds)) {
      send(valkey, heartbeat);
      last_heartbeat_ = heartbeat.head;
      since_heartbeat_ = {};
    }

    const std::vector<Message> messages = valkey.read(id_, kMaxOrders);
    valkey.discard(id_, messages);
    answers_.remove_if([](const auto& answer) { return answer.wait_for(0s) == std::future_status::ready; });
    for (const Message& message : messages) {
      const std::string type = message.head.at("type");
      if (type == "load") supervisor_.load();
      if (type == "unload") supervisor_.unload();
      if (type == "question") answers_.push_back(std::async(std::launch::async, &Worker::answer, this, message));
    }
  }

  void answer(const Message& query) {
    Message reply;
    try {
      auto [request, files] = codec_.unpack(query);
      supervisor_.set_mode(query.head.at("mode"));
      reply.head["plan"] = supervisor_.plan(std::move(request), files, [] { return false; });
    } catch (const std::exception&) {
      const ApiError error = redacted(api_error_of(std::current_exception()), redact_);
      reply.head = {{"error", to_json(ApiError(error.code, "worker {} says: {}", quote(name_), error.what()))}};
    }
    ValkeyQueue(address_).send(query.head.at("reply_to").get<std::string>(), reply);
  }

  ValkeyAddress address_;
  std::string name_;
  /// New at each start.
  std::string id_;
  RequestCodec codec_;
  PathRedactor redact_;
  EventLog event_log_;
  StatusStore status_store_;
  WorkerQueue queue_{status_store_};
  Supervisor supervisor_;

  // For the thread that reports.
  Stopwatch since_tick_;
  Stopwatch since_heartbeat_;
  Json last_heartbeat_;
  std::list<std::future<void>> answers_;
};

}  // namespace

void run_worker(const WorkerOptions& options, const Condition& should_stop, const std::function<void()>& on_drained) {
  Worker(options).run(should_stop, on_drained);
}

}  // namespace tandem
