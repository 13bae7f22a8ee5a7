#include "jobs/supervisor.h"

#include <thread>

#include "base/log.h"
#include "base/text.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestProbe = 60s;
constexpr double kLongestPauseSeconds = 60;

/// Keeps the meaning of the error, for the exit status.
[[noreturn]] void give_up(const Fault& fault) {
  if (is_bad_input(fault.code)) throw InputError("{}", fault.what());
  throw Error("the engine cannot start: {}", fault.what());
}

}  // namespace

Supervisor::Supervisor(SupervisorOptions options, WorkSource& source, Board& board)
    : options_(std::move(options)), source_(source), board_(board) {}

void Supervisor::run(const Condition& should_stop) {
  const std::shared_ptr<void> on_return(nullptr, [&](void*) {
    draining_ = stopped_ = true;
    refuse_questions("the server is stopping");
  });
  while (session_ || !draining_) {
    if (should_stop()) draining_ = true;
    try {
      session_ ? attend() : start_if_wanted();
      board_.sample();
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
  if (draining_ || !load_ || since_death_.seconds() < pause_seconds_) return std::this_thread::sleep_for(20ms);
  if (board_.read().state == EngineState::Unloaded) set_state(EngineState::Starting);
  session_.emplace(command_without(broken_), options_.watchdog_seconds, source_, board_);
  announced_ = false;
  mode_told_.clear();
}

void Supervisor::attend() {
  try {
    if (session_->is_hung()) return bury();
    if (draining_ && !session_->is_ready()) return session_.reset();
    pass_on_wishes();
    session_->pump();
    if (session_->is_ready() && !std::exchange(announced_, true)) become_ready();
  } catch (const ChannelClosed&) {
    bury();
  }
}

void Supervisor::become_ready() {
  if (const std::optional<Fault>& fault = session_->model_fault()) {
    if (!ever_ready_ && options_.needs_default_model) give_up(*fault);
    log::warn("the default model cannot be used: {}", fault->what());
  }
  ever_ready_ = true;
  pause_seconds_ = 0;
  since_work_ = {};
  set_state(EngineState::Ready);
}

void Supervisor::pass_on_wishes() {
  if (session_->is_closing()) return;
  std::unique_lock lock(mutex_);
  const std::string mode = mode_;
  std::vector<Question> questions = std::exchange(questions_, {});
  load_ = false;
  lock.unlock();
  if (std::exchange(mode_told_, mode) != mode) session_->set_mode(mode);
  for (Question& question : questions) session_->ask(std::move(question));

  if (session_->has_work() || !announced_) since_work_ = {};
  const bool idle = options_.idle_unload_seconds > 0 && since_work_.seconds() > options_.idle_unload_seconds;
  if (announced_ && (draining_ || unload_ || idle)) session_->close();
}

void Supervisor::bury() {
  const std::optional<Fault> fault = session_->end();
  session_.reset();
  idle_revision_.reset();
  if (draining_) return;
  if (fault) return recover(*fault);
  log::info("The engine is unloaded until the next job.");
  set_state(EngineState::Unloaded);
}

void Supervisor::recover(const Fault& fault) {
  if (!ever_ready_ && fault.code != Code::Internal && fault.code != Code::EngineCrashed) give_up(fault);
  if (ever_ready_) log::warn("the engine died, and will be started again: {}", fault.what());
  set_state(EngineState::Starting, fault.what());

  std::vector<int> all;
  for (const auto& [id, device] : board_.read().devices) all.push_back(id);
  std::vector<int> broken;
  // A lone device's probe is the engine's own start.
  if (all.size() > 1)
    std::ranges::copy_if(all, std::back_inserter(broken), [&](int id) { return !passes_probe(id, all); });
  const bool hopeless = broken.size() == all.size() || (!announced_ && broken == broken_);
  if (hopeless && !ever_ready_) give_up(fault);
  if (broken.size() < all.size()) broken_ = broken;
  board_.change([&](EngineStatus& status) {
    ++status.restarts;
    for (auto& [id, device] : status.devices) device.available = std::ranges::count(broken, id) == 0;
  });

  load_ = true;
  since_death_ = {};
  if (!hopeless) return;
  pause_seconds_ = std::clamp(2 * pause_seconds_, 1.0, kLongestPauseSeconds);
  set_state(EngineState::Failed, fault.what());
  refuse_questions(formatted("the engine cannot start: {}", fault.what()));
}

bool Supervisor::passes_probe(int device, const std::vector<int>& all) const {
  std::vector<int> others = all;
  std::erase(others, device);
  std::vector<std::string> command = command_without(others);
  command.emplace_back("--probe");
  Child child(command);
  std::string reason;
  try {
    while (const std::optional<Json> message = child.channel().receive(kLongestProbe)) {
      if (message->at("type") == "ready") return true;
      if (message->at("type") == "fatal") reason = fault_from(message->at("error")).what();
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
  board_.change([&](EngineStatus& status) {
    status.state = state;
    status.error = std::move(error);
  });
}

std::string Supervisor::plan(Request request, const GivenFiles& files, const Condition& is_abandoned) {
  std::unique_lock lock(mutex_);
  if (draining_) throw Fault(Code::Unavailable, "the server is stopping");
  load_ = true;
  std::future<std::string> answer = questions_.emplace_back(std::move(request), files).answer.get_future();
  lock.unlock();
  while (answer.wait_for(250ms) != std::future_status::ready) {
    if (is_abandoned() || stopped_) throw Fault(Code::Unavailable, "the server is stopping");
  }
  return answer.get();
}

void Supervisor::refuse_questions(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  for (Question& question : std::exchange(questions_, {})) {
    question.answer.set_exception(std::make_exception_ptr(Fault(Code::Unavailable, "{}", reason)));
  }
}

void Supervisor::set_mode(std::string mode) {
  const std::scoped_lock lock(mutex_);
  mode_ = std::move(mode);
  board_.change([&](EngineStatus& status) { status.mode = mode_; });
}

}  // namespace tandem
