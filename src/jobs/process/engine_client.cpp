#include "jobs/process/engine_client.h"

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
constexpr size_t kMaxQuestions = 256;

}  // namespace

EngineClient::EngineClient(const std::vector<std::string>& command, double watchdog_seconds, JobSource& source,
                           StatusStore& status_store)
    : child_(command), watchdog_seconds_(watchdog_seconds), source_(source), status_store_(status_store) {}

void EngineClient::pump() {
  if (std::optional<Json> message = child_.channel().receive(kPoll)) on_message(message->at("type"), *message);
  const int64_t revision = source_.revision();
  if (!ready_ || revision == revision_) return;
  follow_the_source();
  revision_ = revision;
}

void EngineClient::on_message(const std::string& type, Json& message) {
  silence_ = {};
  if (type == "hello") {
    on_hello(message.at("devices"));
  } else if (type == "ready" || type == "plan") {
    ready_ = true;
    if (message.contains("error")) model_fault_ = api_error_from(message.at("error"));
    status_store_.change([&](EngineStatus& status) { status.plan = message.value("plan", "null"); });
  } else if (type == "want") {
    wants_ = true;
    revision_.reset();
  } else if (type == "alive") {
    for (auto& [order, image] : in_hand_) image.silence = {};
  } else if (type == "answer") {
    std::promise<std::string> answer = std::move(queries_.extract(message.at("index").get<int>()).mapped());
    message.contains("plan") ? answer.set_value(message.at("plan"))
                             : answer.set_exception(std::make_exception_ptr(api_error_from(message.at("error"))));
  } else if (type == "fatal") {
    fatal_error_ = api_error_from(message.at("error"));
  } else {
    hear_of_image(type, message);
  }
}

void EngineClient::on_hello(const Json& devices) {
  status_store_.change([&](EngineStatus& status) {
    for (const Json& info : devices) {
      status.devices[info.at("id")].info = info;
      has_gpu_ |= info.at("kind") == "cuda";
    }
  });
}

void EngineClient::hear_of_image(const std::string& type, Json& message) {
  const int order = message.at("index");
  InHand& image = in_hand_.at(order);
  image.silence = {};
  if (type == "start") return begin(order, message);
  if (type == "steps") return status_store_.note_steps(order, message.at("done"), bytes_of(message.at("preview")));

  status_store_.change([&](EngineStatus& status) { status.running_images.erase(order); });
  try {
    type == "picture" ? source_.complete(image.lease, bytes_of(message.at("content")), std::move(message.at("details")))
                      : source_.fail(image.lease, api_error_from(message.at("error")));
  } catch (const ApiError& unrecorded) {
    // Ending the session is the one way by which an image returns to the queue.
    fatal_error_ = unrecorded;
    throw ChannelClosed();
  }
  in_hand_.erase(order);
  revision_.reset();
}

void EngineClient::begin(int order, const Json& message) {
  InHand& image = in_hand_.at(order);
  image.started = true;
  const std::vector<int> devices = message.at("devices");
  status_store_.change([&](EngineStatus& status) {
    status.running_images[order] = {image.lease.job, image.lease.position, devices, message.at("steps")};
    status.running_images[order].is_private = image.lease.is_private;
    for (size_t i = 0; i < devices.size(); ++i) status.devices.at(devices[i]).used_bytes = message.at("bytes").at(i);
  });
  source_.begin(image.lease);
  status_store_.note_steps(order, 0, "");
}

void EngineClient::follow_the_source() {
  bool alone = false;
  for (auto& [order, image] : in_hand_) {
    alone |= image.lease.run_alone;
    if (image.cancelled || source_.is_wanted(image.lease)) continue;
    image.cancelled = true;
    child_.channel().send("cancel", {{"index", order}});
  }
  if (closing_) return;
  if (const auto claim = wants_ && !alone ? source_.claim(in_hand_.empty()) : std::nullopt) return send_order(*claim);
  child_.channel().send("backlog", {{"waiting", source_.waiting()}});
}

void EngineClient::send_order(const LeasedImage& claim) {
  if (!has_work()) silence_ = {};
  wants_ = false;
  const int order = next_number_++;
  in_hand_[order] = {claim.lease};
  Json message = pack(claim.request, claim.files);
  message.update({{"index", order},
                  {"format", claim.encoding.format},
                  {"quality", claim.encoding.quality},
                  {"waiting", source_.waiting()}});
  child_.channel().send("order", std::move(message));
}

void EngineClient::ask(PlanQuery query) {
  if (queries_.size() >= kMaxQuestions) {
    const ApiError busy(ErrorCode::Unavailable, "the engine has {} plans still to make; try again later",
                        kMaxQuestions);
    return query.answer.set_exception(std::make_exception_ptr(busy));
  }
  if (!has_work()) silence_ = {};
  Json message = pack(std::move(query.request), query.files);
  message["index"] = next_number_;
  queries_[next_number_++] = std::move(query.answer);
  child_.channel().send("question", std::move(message));
}

void EngineClient::set_mode(const std::string& mode) { child_.channel().send("mode", {{"mode", mode}}); }

void EngineClient::close() {
  if (std::exchange(closing_, true)) return;
  if (!has_work()) silence_ = {};
  child_.channel().send("close");
}

// Each started image has its own clock, because one device may hang while the others go on.
bool EngineClient::is_hung() const {
  if (!ready_) return silence_.seconds() > std::max(kStartingSeconds, watchdog_seconds_);
  const double limit = watchdog_seconds_ > 0 ? watchdog_seconds_ : has_gpu_ ? kGpuWatchdogSeconds : kCpuWatchdogSeconds;
  if ((has_work() || closing_) && silence_.seconds() > limit) return true;
  return std::ranges::any_of(
      in_hand_, [&](const auto& entry) { return entry.second.started && entry.second.silence.seconds() > limit; });
}

std::optional<ApiError> EngineClient::end() {
  const std::string how = child_.end(is_hung() || !ready_ ? 50ms : 2000ms);
  status_store_.change([](EngineStatus& status) {
    status.running_images.clear();
    for (auto& [id, device] : status.devices) device.used_bytes = 0;
  });
  if (closing_ && !has_work() && !fatal_error_) return std::nullopt;

  ApiError fault = fatal_error_.value_or(ApiError(ErrorCode::EngineCrashed, "{}", how));
  for (auto& [number, answer] : std::exchange(queries_, {})) {
    answer.set_exception(
        std::make_exception_ptr(ApiError(ErrorCode::Unavailable, "the engine died: {}", fault.what())));
  }
  for (; !in_hand_.empty(); in_hand_.erase(in_hand_.begin()))
    source_.report_crash(in_hand_.begin()->second.lease, fault.what());
  return fault;
}

}  // namespace tandem
