#include "cluster/worker.h"

#include <list>

#include "base/text.h"
#include "cluster/hand.h"
#include "cluster/outage.h"
#include "cluster/packer.h"
#include "cluster/pulse.h"
#include "engine/path_redactor.h"
#include "jobs/data_folder.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// How soon it notices a letter, a withdrawal, or an order that has been handed back.
constexpr auto kTick = 100ms;
/// Between pulses, while there is news and while there is none.
constexpr double kBusyPulseSeconds = 0.2;
constexpr double kIdlePulseSeconds = 1;

class Worker {
 public:
  explicit Worker(const WorkerOptions& options)
      : address_(options.valkey.value()),
        name_(options.name),
        id_(formatted("{}-{}", name_, DataFolder::new_id())),
        packer_(options.engine),
        redact_(options.engine),
        board_(bulletin_, options.engine.placement),
        supervisor_(options.supervisor, hand_, board_) {}

  void run(const Condition& should_stop, const std::function<void()>& on_drained) {
    Streams(address_).check_admission();
    log::info("Working for the queue at {}.", address_.endpoint);
    const std::jthread reporter([&](const std::stop_token& stop) { keep_reporting(stop); });
    const std::jthread taker([&] { keep_taking(); });
    supervisor_.run(should_stop);
    on_drained();
  }

 private:
  void keep_taking() {
    Streams streams(address_);
    Outage outage;
    while (!supervisor_.is_draining()) {
      if (!hand_.wait_for_room(kTick) || supervisor_.is_draining()) continue;
      try {
        const std::optional<Message> order = streams.take(name_, hand_.refused(), kTick);
        order ? consider(*order) : hand_.set_backlog(0);
        outage.end();
      } catch (const ValkeyObjection& objection) {
        outage.note(objection);
      } catch (const std::exception&) {
        std::this_thread::sleep_for(kTick);  // The other thread says why.
      }
    }
  }

  void consider(const Message& order) {
    hand_.hold(order.id);
    try {
      const Json& head = order.head;
      auto [request, files] = packer_.unpack(order);
      supervisor_.set_mode(head.at("mode"));
      hand_.set_backlog(head.at("backlog"));
      hand_.offer(
          {{head.at("job"), head.at("position"), head.at("suspect"), order.id, /*client=*/"", head.at("private")},
           std::move(request),
           {parse_image_format(head.at("format").get<std::string>()), head.at("quality")},
           std::move(files)});
    } catch (const std::exception&) {
      hand_.refuse(order.id, redacted(fault_of(std::current_exception()), redact_));
    }
  }

  void keep_reporting(const std::stop_token& stop) {
    Streams streams(address_);
    Outage outage;
    for (std::optional<Stopwatch> since_stop; !since_stop || since_stop->seconds() < kLeaseSeconds;) {
      if (!since_stop && stop.stop_requested()) since_stop.emplace();
      if (supervisor_.is_draining() || !board_.read().error.empty()) hand_.return_offer();
      try {
        if (!send_report(streams) && since_stop) return send(streams, {{{"type", "farewell"}}});
        if (since_tick_.seconds() >= std::chrono::duration<double>(kTick).count()) tick(streams);
        outage.end();
      } catch (const std::exception& error) {
        if (since_stop && !hand_.next_report(0ms)) return;
        outage.note(error);
      }
    }
  }

  void send(Streams& streams, Message report) const {
    report.head.update({{"worker", id_}, {"name", name_}});
    streams.send(kServersBox, report);
  }

  bool send_report(Streams& streams) {
    const std::shared_ptr<const Message> report = hand_.next_report(kTick);
    if (!report) return false;
    send(streams, *report);
    // On the thread that renews, so that no renewal can undo it.
    if (report->head.at("type") == "refusal") streams.hand_back(report->head.at("order"));
    hand_.sent();
    return true;
  }

  void tick(Streams& streams) {
    since_tick_ = {};
    const std::vector<std::string> held = hand_.held();
    const std::set<std::string> kept = streams.renew(name_, held);
    for (const std::string& id : held) {
      if (!kept.contains(id)) hand_.drop(id);
    }

    const Message pulse = to_pulse(board_.read());
    if (since_pulse_.seconds() > (pulse.head == last_pulse_ ? kIdlePulseSeconds : kBusyPulseSeconds)) {
      send(streams, pulse);
      last_pulse_ = pulse.head;
      since_pulse_ = {};
    }

    const std::vector<Message> letters = streams.read(id_, kMostOrders);
    streams.discard(id_, letters);
    answers_.remove_if([](const auto& answer) { return answer.wait_for(0s) == std::future_status::ready; });
    for (const Message& letter : letters) {
      const std::string type = letter.head.at("type");
      if (type == "load") supervisor_.load();
      if (type == "unload") supervisor_.unload();
      if (type == "question") answers_.push_back(std::async(std::launch::async, &Worker::answer, this, letter));
    }
  }

  void answer(const Message& question) {
    Message reply;
    try {
      auto [request, files] = packer_.unpack(question);
      supervisor_.set_mode(question.head.at("mode"));
      reply.head["plan"] = supervisor_.plan(std::move(request), files, [] { return false; });
    } catch (const std::exception&) {
      const Fault fault = redacted(fault_of(std::current_exception()), redact_);
      reply.head = {{"error", to_json(Fault(fault.code, "worker {} says: {}", quote(name_), fault.what()))}};
    }
    Streams(address_).send(question.head.at("reply_to").get<std::string>(), reply);
  }

  ValkeyAddress address_;
  std::string name_;
  /// New at each start.
  std::string id_;
  Packer packer_;
  PathRedactor redact_;
  Bulletin bulletin_;
  Board board_;
  Hand hand_{board_};
  Supervisor supervisor_;

  // For the thread that reports.
  Stopwatch since_tick_;
  Stopwatch since_pulse_;
  Json last_pulse_;
  std::list<std::future<void>> answers_;
};

}  // namespace

void run_worker(const WorkerOptions& options, const Condition& should_stop, const std::function<void()>& on_drained) {
  Worker(options).run(should_stop, on_drained);
}

}  // namespace tandem
