#include "jobs/process/supervisor.h"

#include <thread>

#include "base/log.h"
#include "base/text.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr auto kMaxProbe = 60s;
constexpr double kMaxPauseSeconds = 60;
/// A query may wait for the engine to start, and behind other queries.
constexpr double kMaxAnswerSeconds = 300;

/// Keeps the meaning of the error, for the exit status.
[[noreturn]] void give_up(const ApiError& fault) {
  if (is_bad_input(fault.code)) throw InputError("{}", fault.what());
  throw Error("the engine cannot start: {}", fault.what());
}

}  // namespace

Supervisor::Supervisor(SupervisorOptions options, JobSource& source, StatusStore& status_store)
    : options_(std::move(options)), source_(source), status_store_(status_store) {}

void Supervisor::run(const Condition& should_stop) {
  const std::shared_ptr<void> on_return(nullptr, [&](void*) {
    draining_ = stopped_ = true;
    refuse_queries("the server is stopping");
  });
  while (client_ || !draining_) {
    if (should_stop()) draining_ = true;
    try {
      client_ ? poll() : start_if_wanted();
      status_store_.sample();
    } catch (const std::exception& error) {
      if (!ever_ready_) throw;
      // The database cannot be written, or no process can be started. Either may pass.
      log::warn("{}", error.what());
      if (draining_) return;
      std::this_thread::sleep_for(1s);
    }
  }
}

void Supervisor::start_if_wanted() {
  unload_ = false;
  const int64_t revision = source_.revision();
  if (std::exchange(idle_revision_, revision) != revision && source_.waiting() > 0) load_ = true;
  if (const std::scoped_lock lock(mutex_); !queries_.empty()) load_ = true;
  if (draining_ || !load_ || since_death_.seconds() < pause_seconds_) return std::this_thread::sleep_for(20ms);
  if (status_store_.read().state == EngineState::Unloaded) set_state(EngineState::Starting);
  client_.emplace(command_without(broken_), options_.watchdog_seconds, source_, status_store_);
  was_ready_ = false;
  sent_mode_.clear();
}

void Supervisor::poll() {
  try {
    if (client_->is_hung()) return on_exit();
    if (draining_ && !client_->is_ready()) return client_.reset();
    forward_commands();
    client_->pump();
    if (client_->is_ready() && !std::exchange(was_ready_, true)) become_ready();
  } catch (const ChannelClosed&) {
    on_exit();
  }
}

void Supervisor::become_ready() {
  if (const std::optional<ApiError>& fault = client_->model_fault()) {
    if (!ever_ready_ && options_.needs_default_model) give_up(*fault);
    log::warn("the default model cannot be used: {}", fault->what());
  }
  ever_ready_ = true;
  pause_seconds_ = 0;
  since_work_ = {};
  set_state(EngineState::Ready);
}

void Supervisor::forward_commands() {
  if (client_->is_closing()) return;
  std::unique_lock lock(mutex_);
  const std::string mode = mode_;
  auto query =
      queries_.empty() || !client_->can_ask() ? decltype(queries_)::node_type() : queries_.extract(queries_.begin());
  load_ = false;
  lock.unlock();
  if (std::exchange(sent_mode_, mode) != mode) client_->set_mode(mode);
  if (query) client_->ask(std::move(query.mapped()));

  if (client_->has_work() || !was_ready_) since_work_ = {};
  const bool idle = options_.idle_unload_seconds > 0 && since_work_.seconds() > options_.idle_unload_seconds;
  if (was_ready_ && (draining_ || unload_ || idle)) client_->close();
}

void Supervisor::on_exit() {
  const std::optional<ApiError> fault = client_->end();
  client_.reset();
  idle_revision_.reset();
  if (draining_) return;
  if (fault) return recover(*fault);
  log::info("The engine is unloaded until the next job.");
  set_state(EngineState::Unloaded);
}

void Supervisor::recover(const ApiError& fault) {
  if (!ever_ready_ && fault.code != ErrorCode::Internal && fault.code != ErrorCode::EngineCrashed) give_up(fault);
  if (ever_ready_) log::warn("the engine died, and will be started again: {}", fault.what());
  set_state(EngineState::Starting, fault.what());

  std::vector<int> all;
  for (const auto& [id, device] : status_store_.read().devices) all.push_back(id);
  std::vector<int> broken;
  // A lone device's probe is the engine's own start.
  if (all.size() > 1)
    std::ranges::copy_if(all, std::back_inserter(broken), [&](int id) { return !passes_probe(id, all); });
  const bool cannot_start = broken.size() == all.size() || (!was_ready_ && broken == broken_);
  if (cannot_start && !ever_ready_) give_up(fault);
  if (broken.size() < all.size()) broken_ = broken;
  status_store_.change([&](EngineStatus& status) {
    ++status.restarts;
    for (auto& [id, device] : status.devices) device.available = std::ranges::count(broken, id) == 0;
  });

  load_ = true;
  since_death_ = {};
  if (!cannot_start) return;
  pause_seconds_ = std::clamp(2 * pause_seconds_, 1.0, kMaxPauseSeconds);
  set_state(EngineState::Failed, fault.what());
  refuse_queries(formatted("the engine cannot start: {}", fault.what()));
}

bool Supervisor::passes_probe(int device, const std::vector<int>& all) const {
  std::vector<int> others = all;
  std::erase(others, device);
  std::vector<std::string> command = command_without(others);
  command.emplace_back("--probe");
  Child child(command);
  std::string reason;
  try {
    while (const std::optional<Json> message = child.channel().receive(kMaxProbe)) {
      if (message->at("type") == "ready") return true;
      if (message->at("type") == "fatal") reason = api_error_from(message->at("error")).what();
    }
  } catch (const ChannelClosed&) {
    if (reason.empty()) reason = child.end(1s);
  }
  log::warn("device {} failed its probe, and is left out: {}", device, reason.empty() ? "it hung" : reason);
  return false;
}

std::vector<std::string> Supervisor::command_without(const std::vector<int>& devices) const {
  std::vector<std::string> command = options_.command;
  if (!devices.empty()) command.push_back("--without=" + join(devices, ","));
  return command;
}

void Supervisor::set_state(EngineState state, std::string error) {
  status_store_.change([&](EngineStatus& status) {
    status.state = state;
    status.error = std::move(error);
  });
}

std::string Supervisor::plan(Request request, const ResolvedFiles& files, const Condition& is_abandoned) {
  std::unique_lock lock(mutex_);
  if (draining_) throw ApiError(ErrorCode::Unavailable, "the server is stopping");
  const int64_t number = queries_asked_++;
  std::future<std::string> answer =
      queries_.emplace(number, PlanQuery{std::move(request), files}).first->second.answer.get_future();
  lock.unlock();
  for (const Stopwatch watch; answer.wait_for(250ms) != std::future_status::ready;) {
    const bool is_late = watch.seconds() > kMaxAnswerSeconds;
    if (!is_late && !is_abandoned() && !stopped_) continue;
    lock.lock();
    queries_.erase(number);
    throw ApiError(ErrorCode::Unavailable, "{}",
                   is_late ? "the engine has not answered in time; try again later" : "the server is stopping");
  }
  return answer.get();
}

void Supervisor::refuse_queries(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  for (auto& [number, query] : std::exchange(queries_, {})) {
    query.answer.set_exception(std::make_exception_ptr(ApiError(ErrorCode::Unavailable, "{}", reason)));
  }
}

void Supervisor::set_mode(std::string mode) {
  const std::scoped_lock lock(mutex_);
  mode_ = std::move(mode);
  status_store_.change([&](EngineStatus& status) { status.mode = mode_; });
}

}  // namespace tandem
