#include "cluster/cluster.h"

#include "base/text.h"
#include "cluster/heartbeat.h"
#include "cluster/retry_logger.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollInterval = 20ms;
constexpr auto kAnswerPollInterval = 250ms;
constexpr size_t kReportBatchSize = 32;
/// The timeout for a plan query. Valkey may lose the query, and a worker may have to read a model first.
constexpr double kMaxAnswerSeconds = 120;

}  // namespace

Cluster::Cluster(WorkerOptions options, bool has_devices, const std::filesystem::path& data_folder, Queue& queue,
                 StatusStore& status_store)
    : options_(std::move(options)),
      has_devices_(has_devices),
      name_(formatted("{}:{}", host_name(), std::filesystem::canonical(data_folder).string())),
      status_store_(status_store),
      codec_(options_.engine),
      registry_(status_store),
      valkey_(options_.valkey.value()),
      lease_table_(queue, valkey_, codec_, registry_),
      mode_(options_.engine.placement.mode.empty() ? "" : status_store.read().mode) {
  if (const std::string& model = options_.engine.checkpoint.model; !has_devices && !model.empty()) codec_.check(model);
  if (queue.waiting() > 0) registry_.assume_recent_departure();
  valkey_.check_auth();
  try {
    if (const auto conflict = server_conflict()) throw InputError("--queue: {}", *conflict);
  } catch (const ValkeyError& error) {
    registry_.remove_all(error.what());
  }
}

std::optional<std::string> Cluster::server_conflict() {
  const std::string holder = valkey_.server().value_or(name_);
  if (holder == name_) return std::nullopt;
  return formatted("the server {} is using it; stop that one and wait {} s, or choose another database, such as /1",
                   quote(holder), kLeaseSeconds);
}

void Cluster::run(const Condition& should_stop) {
  std::future<void> own_worker;
  if (has_devices_) own_worker = std::async(std::launch::async, [&] { run_worker(options_, should_stop, [] {}); });
  RetryLogger retries;
  for (bool has_work = true; has_work;) {
    draining_ = should_stop() || (own_worker.valid() && own_worker.wait_for(0s) == std::future_status::ready);
    try {
      has_work = poll();
      retries.end();
    } catch (const std::exception& error) {
      const bool is_full = dynamic_cast<const ValkeyFull*>(&error) != nullptr;
      if (dynamic_cast<const ValkeyError*>(&error) != nullptr && !is_full) registry_.remove_all(error.what());
      retries.log_and_wait(error);
      has_work = !draining_;
    }
  }
  stopped_ = true;
  lease_table_.release_all();
  if (own_worker.valid()) own_worker.get();
}

// Reads the workers' reports first, since storing and deleting them is what frees memory in a full Valkey.
bool Cluster::poll() {
  if (const auto conflict = server_conflict()) throw ValkeyError("--queue: {}", *conflict);
  const std::vector<Message> reports = valkey_.read(kServerInbox, kReportBatchSize, kPollInterval);
  for (const Message& report : reports) on_message(report);
  valkey_.discard(kServerInbox, reports);
  valkey_.renew_server(name_);
  // A full batch means that more reports are waiting. Until they are read, new orders would only fill Valkey with
  // images, and a worker that seems silent may not be.
  if (reports.size() == kReportBatchSize) return true;

  has_caught_up_ = true;
  registry_.refresh();
  lease_table_.reconcile();
  if (draining_) return lease_table_.release_unstarted();
  lease_table_.post(mode());
  return true;
}

void Cluster::on_message(const Message& report) {
  try {
    const std::string type = report.head.at("type");
    if (type == "farewell") return registry_.remove(report.head.at("worker"));
    if (type != "pulse") return lease_table_.on_message(report);
    if (!has_caught_up_) return;  // An old heartbeat may be from a worker that has gone.
    EngineStatus status = from_heartbeat(report);
    for (auto& [number, image] : status.running_images) lease_table_.note_start(image);
    registry_.on_message(report.head.at("worker"), report.head.at("name"), std::move(status));
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    log::warn("a worker's report cannot be read: {}", error.what());
  }
}

std::string Cluster::plan(Request request, const Condition& is_abandoned) {
  Message query = codec_.pack(std::move(request));
  query.head.update({{"type", "question"}, {"mode", mode()}});
  ValkeyQueue valkey(*options_.valkey);
  std::optional<std::string> too_large;
  ApiError error(ErrorCode::Unavailable, "no worker is ready to say how it would be placed");
  for (const std::string& worker : registry_.serving()) {
    const std::optional<Json> answer = ask(valkey, worker, query, is_abandoned);
    if (answer && answer->contains("error")) error = api_error_from(answer->at("error"));
    if (!answer || answer->contains("error")) continue;
    std::string plan = answer->at("plan");
    if (Json::parse(plan).at("fits")) return plan;
    if (!too_large) too_large = plan;
  }
  return too_large ? *too_large : throw error;
}

std::optional<Json> Cluster::ask(ValkeyQueue& valkey, const std::string& worker, Message query,
                                 const Condition& is_abandoned) {
  const std::string inbox = DataFolder::new_id();
  query.head["reply_to"] = inbox;
  valkey.send(worker, query);
  for (const Stopwatch watch;
       watch.seconds() < kMaxAnswerSeconds && std::ranges::count(registry_.serving(), worker) > 0;) {
    if (is_abandoned() || stopped_) throw ApiError(ErrorCode::Unavailable, "the server is stopping");
    const std::vector<Message> answers = valkey.read(inbox, 1, kAnswerPollInterval);
    valkey.discard(inbox, answers);
    if (!answers.empty()) return answers[0].head;
  }
  return std::nullopt;
}

void Cluster::set_mode(std::string mode) {
  const std::scoped_lock lock(mutex_);
  mode_ = std::move(mode);
  status_store_.change([&](EngineStatus& status) { status.mode = mode_; });
}

std::string Cluster::mode() {
  const std::scoped_lock lock(mutex_);
  return mode_;
}

void Cluster::broadcast(std::string_view type) {
  ValkeyQueue valkey(*options_.valkey);
  for (const std::string& worker : registry_.serving()) valkey.send(worker, {{{"type", type}}});
}

}  // namespace tandem
