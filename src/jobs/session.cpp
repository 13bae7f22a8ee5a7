#include "jobs/session.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 10ms;
constexpr double kGpuWatchdogSeconds = 120;
/// One step of a large image can take a CPU many minutes.
constexpr double kCpuWatchdogSeconds = 3600;
/// However short the watchdog, opening and measuring devices takes what it takes.
constexpr double kStartingSeconds = 120;
/// A question outlives a caller who hangs up, and the engine answers none while it downloads.
constexpr size_t kMostQuestions = 256;

}  // namespace

Session::Session(const std::vector<std::string>& command, double watchdog_seconds, WorkSource& source, Board& board)
    : child_(command), watchdog_seconds_(watchdog_seconds), source_(source), board_(board) {}

void Session::pump() {
  if (std::optional<Json> message = child_.channel().receive(kPoll)) hear(message->at("type"), *message);
  const int64_t revision = source_.revision();
  if (!ready_ || revision == revision_) return;
  follow_the_source();
  revision_ = revision;
}

void Session::hear(const std::string& type, Json& message) {
  silence_ = {};
  if (type == "hello") {
    meet(message.at("devices"));
  } else if (type == "ready" || type == "plan") {
    ready_ = true;
    if (message.contains("error")) model_fault_ = fault_from(message.at("error"));
    board_.change([&](EngineStatus& status) { status.plan = message.value("plan", "null"); });
  } else if (type == "want") {
    wants_ = true;
    revision_.reset();
  } else if (type == "alive") {
    for (auto& [order, image] : in_hand_) image.silence = {};
  } else if (type == "answer") {
    std::promise<std::string> answer = std::move(questions_.extract(message.at("index").get<int>()).mapped());
    message.contains("plan") ? answer.set_value(message.at("plan"))
                             : answer.set_exception(std::make_exception_ptr(fault_from(message.at("error"))));
  } else if (type == "fatal") {
    last_words_ = fault_from(message.at("error"));
  } else {
    hear_of_image(type, message);
  }
}

void Session::meet(const Json& devices) {
  board_.change([&](EngineStatus& status) {
    for (const Json& facts : devices) {
      status.devices[facts.at("id")].facts = facts;
      has_gpu_ |= facts.at("kind") == "cuda";
    }
  });
}

void Session::hear_of_image(const std::string& type, Json& message) {
  const int order = message.at("index");
  InHand& image = in_hand_.at(order);
  image.silence = {};
  if (type == "start") return begin(order, message);
  if (type == "steps") return board_.note_steps(order, message.at("done"), bytes_of(message.at("preview")));

  board_.change([&](EngineStatus& status) { status.drawings.erase(order); });
  try {
    type == "picture"
        ? source_.complete(image.ticket, bytes_of(message.at("content")), std::move(message.at("details")))
        : source_.fail(image.ticket, fault_from(message.at("error")));
  } catch (const Fault& unrecorded) {
    // Ending the session is the one way by which an image returns to the queue.
    last_words_ = unrecorded;
    throw ChannelClosed();
  }
  in_hand_.erase(order);
  revision_.reset();
}

void Session::begin(int order, const Json& message) {
  InHand& image = in_hand_.at(order);
  image.started = true;
  const std::vector<int> devices = message.at("devices");
  board_.change([&](EngineStatus& status) {
    status.drawings[order] = {image.ticket.job, image.ticket.position, devices, message.at("steps")};
    status.drawings[order].is_private = image.ticket.is_private;
    for (size_t i = 0; i < devices.size(); ++i) status.devices.at(devices[i]).used_bytes = message.at("bytes").at(i);
  });
  source_.begin(image.ticket);
  board_.note_steps(order, 0, "");
}

void Session::follow_the_source() {
  bool alone = false;
  for (auto& [order, image] : in_hand_) {
    alone |= image.ticket.suspect;
    if (image.cancelled || source_.is_wanted(image.ticket)) continue;
    image.cancelled = true;
    child_.channel().send("cancel", {{"index", order}});
  }
  if (closing_) return;
  if (const auto claim = wants_ && !alone ? source_.claim(in_hand_.empty()) : std::nullopt) return send_order(*claim);
  child_.channel().send("backlog", {{"waiting", source_.waiting()}});
}

void Session::send_order(const Claim& claim) {
  if (!has_work()) silence_ = {};
  wants_ = false;
  const int order = next_number_++;
  in_hand_[order] = {claim.ticket};
  Json message = pack(claim.request, claim.files);
  message.update({{"index", order},
                  {"format", claim.encoding.format},
                  {"quality", claim.encoding.quality},
                  {"waiting", source_.waiting()}});
  child_.channel().send("order", std::move(message));
}

void Session::ask(Question question) {
  if (questions_.size() >= kMostQuestions) {
    const Fault busy(Code::Unavailable, "the engine has {} plans still to make; try again later", kMostQuestions);
    return question.answer.set_exception(std::make_exception_ptr(busy));
  }
  if (!has_work()) silence_ = {};
  Json message = pack(std::move(question.request), question.files);
  message["index"] = next_number_;
  questions_[next_number_++] = std::move(question.answer);
  child_.channel().send("question", std::move(message));
}

void Session::set_mode(const std::string& mode) { child_.channel().send("mode", {{"mode", mode}}); }

void Session::close() {
  if (std::exchange(closing_, true)) return;
  if (!has_work()) silence_ = {};
  child_.channel().send("close");
}

// Each started image has its own clock, because one device may hang while the others go on.
bool Session::is_hung() const {
  if (!ready_) return silence_.seconds() > std::max(kStartingSeconds, watchdog_seconds_);
  const double limit = watchdog_seconds_ > 0 ? watchdog_seconds_ : has_gpu_ ? kGpuWatchdogSeconds : kCpuWatchdogSeconds;
  if ((has_work() || closing_) && silence_.seconds() > limit) return true;
  return std::ranges::any_of(
      in_hand_, [&](const auto& entry) { return entry.second.started && entry.second.silence.seconds() > limit; });
}

std::optional<Fault> Session::end() {
  const std::string how = child_.end(is_hung() || !ready_ ? 50ms : 2000ms);
  board_.change([](EngineStatus& status) {
    status.drawings.clear();
    for (auto& [id, device] : status.devices) device.used_bytes = 0;
  });
  if (closing_ && !has_work() && !last_words_) return std::nullopt;

  Fault fault = last_words_.value_or(Fault(Code::EngineCrashed, "{}", how));
  for (auto& [number, answer] : std::exchange(questions_, {})) {
    answer.set_exception(std::make_exception_ptr(Fault(Code::Unavailable, "the engine died: {}", fault.what())));
  }
  for (; !in_hand_.empty(); in_hand_.erase(in_hand_.begin()))
    source_.report_crash(in_hand_.begin()->second.ticket, fault.what());
  return fault;
}

}  // namespace tandem
