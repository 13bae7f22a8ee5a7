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
/// An image may be silent for so many times its whole predicted time, if that is longer.
constexpr double kPredictionMargin = 4;
/// The supervisor checks about every `kPoll`. A gap this long means that the host slept, and the engine with it.
constexpr double kSleepSeconds = 5;

}  // namespace

EngineClient::EngineClient(const std::vector<std::string>& command, double watchdog_seconds, JobSource& source,
                           StatusStore& status_store)
    : child_(command), watchdog_seconds_(watchdog_seconds), source_(source), status_store_(status_store) {}

void EngineClient::pump() {
  if (std::optional<Json> message = child_.channel().receive(kPoll)) on_message(message->at("type"), *message);
  const int64_t revision = source_.revision();
  if (!ready_ || revision == revision_) return;
  sync_with_source();
  revision_ = revision;
}

void EngineClient::on_message(const std::string& type, Json& message) {
  // Queries have a thread of their own, so an answer says nothing of the images.
  if (type != "answer" || images_.empty()) silence_ = {};
  if (type == "hello") {
    on_hello(message.at("devices"));
  } else if (type == "ready" || type == "plan") {
    ready_ = true;
    if (message.contains("error")) model_fault_ = api_error_from(message.at("error"));
    status_store_.change([&](EngineStatus& status) { status.plan = message.value("plan", "null"); });
  } else if (type == "alive") {
    for (auto& [index, image] : images_) image.silence = {};
  } else if (type == "answer") {
    std::promise<std::string> answer = std::exchange(answer_, std::nullopt).value();
    if (message.contains("plan")) return answer.set_value(message.at("plan"));
    answer.set_exception(std::make_exception_ptr(api_error_from(message.at("error"))));
  } else if (type == "fatal") {
    fatal_error_ = api_error_from(message.at("error"));
  } else {
    on_image_message(type, message);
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

void EngineClient::on_image_message(const std::string& type, Json& message) {
  const int index = message.at("index");
  SentImage& image = images_.at(index);
  image.silence = {};
  if (type == "start") return on_start(index, message);
  if (type == "steps") {
    // An image that needs no device, such as one that Lanczos enlarges, ends without a start.
    if (image.started) status_store_.note_steps(index, message.at("done"), bytes_of(message.at("preview")));
    return;
  }

  status_store_.change([&](EngineStatus& status) { status.running_images.erase(index); });
  try {
    if (type == "picture") {
      source_.complete(image.lease, bytes_of(message.at("blobs").at(0)), std::move(message.at("details")));
    } else {
      source_.fail(image.lease, api_error_from(message.at("error")));
    }
  } catch (const ApiError& unrecorded) {
    // Ending the process is the one way by which an image returns to the queue.
    fatal_error_ = unrecorded;
    throw ChannelClosed();
  }
  images_.erase(index);
  revision_.reset();
}

void EngineClient::on_start(int index, const Json& message) {
  SentImage& image = images_.at(index);
  const bool is_first = !std::exchange(image.started, true);
  image.predicted_seconds = message.at("seconds");
  revision_.reset();
  const std::vector<int> devices = message.at("devices");
  // Each later pass and tile of an image starts too, and its progress goes on.
  status_store_.change([&](EngineStatus& status) {
    const RunningImage first{.job = image.lease.job,
                             .position = image.lease.position,
                             .steps = message.at("steps"),
                             .is_private = image.lease.is_private,
                             .owner = image.lease.owner};
    status.running_images.try_emplace(index, first).first->second.devices = devices;
    for (size_t i = 0; i < devices.size(); ++i) status.devices.at(devices[i]).used_bytes = message.at("bytes").at(i);
  });
  source_.begin(image.lease);
  if (is_first) status_store_.note_steps(index, 0, "");
}

void EngineClient::sync_with_source() {
  // The engine gets one image beyond those that it is making, so that no device waits for the next.
  bool wants_more = true;
  for (auto& [index, image] : images_) {
    if (image.lease.run_alone || !image.started) wants_more = false;
    if (image.cancelled || source_.is_wanted(image.lease)) continue;
    image.cancelled = true;
    child_.channel().send("cancel", {{"index", index}});
  }
  if (closing_) return;
  if (const auto claim = wants_more ? source_.claim(images_.empty()) : std::nullopt) return send_image(*claim);
  child_.channel().send("backlog", {{"waiting", source_.waiting()}});
}

void EngineClient::send_image(const LeasedImage& claim) {
  if (!has_work()) silence_ = {};
  const int index = next_index_++;
  images_[index] = {claim.lease};
  Json message = pack(claim.request, claim.files);
  message.update({{"index", index},
                  {"format", claim.encoding.format},
                  {"quality", claim.encoding.quality},
                  {"waiting", source_.waiting()}});
  child_.channel().send("image", std::move(message));
}

void EngineClient::ask(PlanQuery query) {
  if (!has_work()) silence_ = {};
  answer_ = std::move(query.answer);
  child_.channel().send("query", pack(std::move(query.request), query.files));
}

void EngineClient::set_mode(const std::string& mode) { child_.channel().send("mode", {{"mode", mode}}); }

void EngineClient::close() {
  if (std::exchange(closing_, true)) return;
  if (!has_work()) silence_ = {};
  child_.channel().send("close");
}

// Each started image has its own clock, because one device may hang while the others go on.
bool EngineClient::is_hung() {
  if (std::exchange(since_check_, {}).seconds() > kSleepSeconds) {
    silence_ = {};
    for (auto& [index, image] : images_) image.silence = {};
  }
  if (!ready_) return silence_.seconds() > std::max(kStartingSeconds, watchdog_seconds_);
  double limit = has_gpu_ ? kGpuWatchdogSeconds : kCpuWatchdogSeconds;
  for (const auto& [index, image] : images_) limit = std::max(limit, kPredictionMargin * image.predicted_seconds);
  if (watchdog_seconds_ > 0) limit = watchdog_seconds_;
  if ((has_work() || closing_) && silence_.seconds() > limit) return true;
  return std::ranges::any_of(
      images_, [&](const auto& entry) { return entry.second.started && entry.second.silence.seconds() > limit; });
}

std::optional<ApiError> EngineClient::end() {
  const std::string how = child_.end(is_hung() || !ready_ ? 50ms : 2000ms);
  status_store_.change([](EngineStatus& status) {
    status.running_images.clear();
    for (auto& [id, device] : status.devices) device.used_bytes = 0;
  });
  if (closing_ && !has_work() && !fatal_error_) return std::nullopt;

  ApiError fault = fatal_error_.value_or(ApiError(ErrorCode::EngineCrashed, "{}", how));
  if (auto answer = std::exchange(answer_, std::nullopt)) {
    answer->set_exception(
        std::make_exception_ptr(ApiError(ErrorCode::Unavailable, "the engine died: {}", fault.what())));
  }
  for (; !images_.empty(); images_.erase(images_.begin()))
    source_.report_crash(images_.begin()->second.lease, fault.what());
  return fault;
}

}  // namespace tandem
