#include "cluster/cluster.h"

#include "base/text.h"
#include "cluster/outage.h"
#include "cluster/pulse.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 20ms;
constexpr size_t kReportsAtOnce = 32;
/// Valkey may lose a question, and a worker may have a model to read first.
constexpr double kLongestAnswerSeconds = 120;

}  // namespace

Cluster::Cluster(WorkerOptions options, bool has_devices, const std::filesystem::path& data_folder, Queue& queue,
                 Board& board)
    : options_(std::move(options)),
      has_devices_(has_devices),
      name_(formatted("{}:{}", host_name(), std::filesystem::canonical(data_folder).string())),
      board_(board),
      packer_(options_.engine),
      roster_(board),
      streams_(options_.valkey.value()),
      ledger_(queue, streams_, packer_, roster_),
      mode_(options_.engine.placement.mode.empty() ? "" : board.read().mode) {
  if (const std::string& model = options_.engine.checkpoint.model; !has_devices && !model.empty()) packer_.check(model);
  if (queue.waiting() > 0) roster_.expect_others();
  streams_.check_admission();
  try {
    if (const auto complaint = rival()) throw InputError("--queue: {}", *complaint);
  } catch (const ValkeyError& error) {
    roster_.lose_all(error.what());
  }
}

std::optional<std::string> Cluster::rival() {
  const std::string holder = streams_.server().value_or(name_);
  if (holder == name_) return std::nullopt;
  return formatted("the server {} is using it; stop that one and wait {} s, or choose another database, such as /1",
                   quote(holder), kLeaseSeconds);
}

void Cluster::run(const Condition& should_stop) {
  std::future<void> own_worker;
  if (has_devices_) own_worker = std::async(std::launch::async, [&] { run_worker(options_, should_stop, [] {}); });
  Outage outage;
  for (bool has_work = true; has_work;) {
    draining_ = should_stop() || (own_worker.valid() && own_worker.wait_for(0s) == std::future_status::ready);
    try {
      has_work = attend();
      outage.end();
    } catch (const std::exception& error) {
      const bool is_full = dynamic_cast<const ValkeyFull*>(&error) != nullptr;
      if (dynamic_cast<const ValkeyError*>(&error) != nullptr && !is_full) roster_.lose_all(error.what());
      outage.note(error);
      has_work = !draining_;
    }
  }
  stopped_ = true;
  ledger_.abandon();
  if (own_worker.valid()) own_worker.get();
}

// Reports come first: storing them is what frees a Valkey that is full.
bool Cluster::attend() {
  if (const auto complaint = rival()) throw ValkeyError("--queue: {}", *complaint);
  const std::vector<Message> reports = streams_.read(kServersBox, kReportsAtOnce, kPoll);
  for (const Message& report : reports) hear(report);
  streams_.discard(kServersBox, reports);
  streams_.renew_server(name_);
  // While it is behind, new orders would only fill Valkey with pictures, and a silence may be a report not yet read.
  if (reports.size() == kReportsAtOnce) return true;

  has_caught_up_ = true;
  roster_.refresh();
  ledger_.audit();
  if (draining_) return ledger_.wind_down();
  ledger_.post(mode());
  return true;
}

void Cluster::hear(const Message& report) {
  try {
    const std::string type = report.head.at("type");
    if (type == "farewell") return roster_.remove(report.head.at("worker"));
    if (type != "pulse") return ledger_.hear(report);
    if (!has_caught_up_) return;  // It may be from a worker that is long gone.
    EngineStatus status = from_pulse(report);
    for (const auto& [number, drawing] : status.drawings) ledger_.note_start(drawing);
    roster_.hear(report.head.at("worker"), report.head.at("name"), std::move(status));
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    log::warn("a worker's report cannot be read: {}", error.what());
  }
}

std::string Cluster::plan(Request request, const Condition& is_abandoned) {
  Message question = packer_.pack(std::move(request));
  question.head.update({{"type", "question"}, {"mode", mode()}});
  Streams streams(*options_.valkey);
  std::optional<std::string> too_large;
  Fault fault(Code::Unavailable, "no worker is ready to say how it would be placed");
  for (const std::string& worker : roster_.serving()) {
    const std::optional<Json> answer = ask(streams, worker, question, is_abandoned);
    if (answer && answer->contains("error")) fault = fault_from(answer->at("error"));
    if (!answer || answer->contains("error")) continue;
    std::string plan = answer->at("plan");
    if (Json::parse(plan).at("fits")) return plan;
    if (!too_large) too_large = plan;
  }
  return too_large ? *too_large : throw fault;
}

std::optional<Json> Cluster::ask(Streams& streams, const std::string& worker, Message question,
                                 const Condition& is_abandoned) {
  const std::string box = DataFolder::new_id();
  question.head["reply_to"] = box;
  streams.send(worker, question);
  for (const Stopwatch watch;
       watch.seconds() < kLongestAnswerSeconds && std::ranges::count(roster_.serving(), worker) > 0;) {
    if (is_abandoned() || stopped_) throw Fault(Code::Unavailable, "the server is stopping");
    const std::vector<Message> answers = streams.read(box, 1, 250ms);
    streams.discard(box, answers);
    if (!answers.empty()) return answers[0].head;
  }
  return std::nullopt;
}

void Cluster::set_mode(std::string mode) {
  const std::scoped_lock lock(mutex_);
  mode_ = std::move(mode);
  board_.change([&](EngineStatus& status) { status.mode = mode_; });
}

std::string Cluster::mode() {
  const std::scoped_lock lock(mutex_);
  return mode_;
}

void Cluster::tell_all(std::string_view type) {
  Streams streams(*options_.valkey);
  for (const std::string& worker : roster_.serving()) streams.send(worker, {{{"type", type}}});
}

}  // namespace tandem
