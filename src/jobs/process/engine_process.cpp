#include "jobs/process/engine_process.h"

#include <sys/prctl.h>

#include <csignal>
#include <thread>

#include "base/log.h"
#include "engine/engine.h"
#include "engine/loading/path_redactor.h"
#include "engine/plan_summary.h"
#include "jobs/process/channel.h"
#include "request/a1111/parameters.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {
namespace {

constexpr int kPreviewQuality = 80;
constexpr double kSecondsBetweenSigns = 0.25;

/// Always reading, so that the server never waits to send, and so that this process does not outlive it.
class Inbox {
 public:
  void fill_from(Channel& channel) {
    try {
      for (;;) {
        std::optional<Json> message = channel.receive(std::chrono::hours(1));
        const std::scoped_lock lock(mutex_);
        if (message) messages_.push_back(std::move(*message));
      }
    } catch (const std::exception&) {
      _exit(1);
    }
  }

  std::vector<Json> take_all() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(messages_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Json> messages_;
};

/// Tells the watchdog that a download or a load is moving. Thread-safe.
class Heartbeat {
 public:
  explicit Heartbeat(Channel& channel) : channel_(channel) {}

  void beat() {
    const std::scoped_lock lock(mutex_);
    if (last_.seconds() < kSecondsBetweenSigns) return;
    last_ = {};
    channel_.send("alive");
  }

 private:
  Channel& channel_;
  std::mutex mutex_;
  Stopwatch last_;
};

std::string encode(ImageResult& picture, Encoding encoding) {
  try {
    return encode_image(picture.image, encoding.format, a1111_parameters(picture.request, picture.model),
                        encoding.quality);
  } catch (const InputError& error) {
    // The longest prompts do not fit in a JPEG. The job has them all the same.
    picture.notes.warnings.push_back(formatted("the file goes without its settings: {}", error.what()));
    return encode_image(picture.image, encoding.format, "", encoding.quality);
  }
}

class EngineServer : public Feed, public Observer {
 public:
  EngineServer(Engine& engine, const EngineOptions& options, Channel& channel, Inbox& inbox, Heartbeat& heartbeat)
      : engine_(engine),
        placement_(options.placement),
        redact_(options),
        channel_(channel),
        inbox_(inbox),
        pulse_(heartbeat) {}

  /// {"plan": JSON as text} or {"error": ...}
  Json plan_for(const Request& request, const ResolvedFiles& files = {}) {
    try {
      const Deployment deployment = engine_.plan(expand(request), {}, files);
      return {{"plan", plan_as_json(deployment, engine_.hardware().profiles(), request.count)}};
    } catch (const DoesNotFit& refusal) {
      return {{"plan", refusal_as_json(refusal)}};
    } catch (const Error&) {
      return {{"error", to_json(api_error_of(std::current_exception()))}};
    }
  }

  std::optional<Order> take() override {
    if (!order_ && !std::exchange(asked_, true)) channel_.send("want");
    return std::exchange(order_, std::nullopt);
  }
  int waiting() override { return waiting_; }
  bool closed() override { return closing_ && !order_; }
  std::vector<int> cancelled() override {
    for (const Json& message : inbox_.take_all()) obey(message.at("type"), message);
    return std::exchange(cancelled_, {});
  }

  void on_progress(const Progress& progress) override {
    if (std::exchange(loaded_bytes_, progress.loaded_bytes) != progress.loaded_bytes) pulse_.beat();
  }
  void on_plan(const Deployment& deployment, int images) override {
    channel_.send("plan", {{"plan", plan_as_json(deployment, engine_.hardware().profiles(), images)}});
  }
  void on_start(const ImageStarted& start) override {
    channel_.send(
        "start",
        {{"index", start.index}, {"steps", start.steps}, {"devices", start.devices}, {"bytes", start.planned_bytes}});
  }
  void on_steps(const ImageProgress& steps) override {
    const std::string preview =
        steps.preview ? encode_image(*steps.preview, ImageFormat::Jpeg, "", kPreviewQuality) : "";
    channel_.send("steps", {{"index", steps.index}, {"done", steps.done}, {"preview", to_binary(preview)}});
  }
  void on_picture(ImageResult picture) override {
    const auto [encoding, model] = wishes_.extract(picture.index).mapped();
    if (!model.empty()) picture.model = model;
    std::string content;
    try {
      content = encode(picture, encoding);
    } catch (const Error&) {
      // An edited photo may be larger than its format allows.
      return on_failure({picture.index, std::current_exception()});
    }
    for (std::string& warning : picture.notes.warnings) warning = redact_(warning);
    Json details = {{"seed", *picture.request.seed},
                    {"size", to_string(Size{picture.image.width, picture.image.height})},
                    {"model", picture.model},
                    {"devices", picture.devices},
                    {"seconds", picture.seconds},
                    {"request", to_json(picture.request)},
                    {"warnings", picture.notes.warnings},
                    {"revisions", picture.notes.revisions}};
    channel_.send("picture",
                  {{"index", picture.index}, {"content", to_binary(content)}, {"details", std::move(details)}});
  }
  void on_failure(const ImageError& failure) override {
    wishes_.erase(failure.index);
    channel_.send("failure",
                  {{"index", failure.index}, {"error", to_json(redacted(api_error_of(failure.error), redact_))}});
  }

 private:
  struct Wish {
    Encoding encoding;
    /// What the server calls the model, where its file here may have another name.
    std::string model;
  };

  void obey(const std::string& type, const Json& message) {
    if (type == "order") {
      order_ = Order{message.at("index"), request_in(message), /*previews=*/true, files_in(message)};
      wishes_[order_->index] = {{message.at("format"), message.at("quality")},
                                order_->files ? std::filesystem::path(order_->request.model).filename() : ""};
      asked_ = false;
    } else if (type == "cancel" && order_ && order_->index == message.at("index")) {
      on_failure({std::exchange(order_, std::nullopt)->index, std::make_exception_ptr(Cancelled())});
    } else if (type == "cancel") {
      cancelled_.push_back(message.at("index"));
    } else if (type == "mode") {
      set_mode(message.at("mode"));
    } else if (type == "question") {
      Json answer = plan_for(request_in(message), files_in(message));
      if (answer.contains("error")) answer["error"] = to_json(redacted(api_error_from(answer["error"]), redact_));
      answer["index"] = message.at("index");
      channel_.send("answer", std::move(answer));
    } else if (type == "close") {
      closing_ = true;
    }
    waiting_ = message.value("waiting", waiting_);
  }

  /// The engine knows a photo by its address. Given the same one again, it does not decode it or find its face anew.
  Request request_in(const Json& message) {
    Request request = unpack(message);
    std::erase_if(contents_, [](const auto& content) { return content.expired(); });
    for (const auto& [field, file] : attachments_of(request)) {
      const auto known = std::ranges::find_if(contents_, [&, &wanted = *file->content](const auto& other) {
        const auto content = other.lock();
        return content && *content == wanted;
      });
      const auto shared = known == contents_.end() ? nullptr : known->lock();
      if (shared) file->content = shared;
      if (!shared) contents_.push_back(file->content);
    }
    return request;
  }

  /// An empty one brings back the placement that it was started with.
  void set_mode(const std::string& mode) {
    PlacementOptions placement = placement_;
    if (!mode.empty()) {
      placement.mode = mode;
      placement.device_map.clear();
    }
    engine_.set_placement(placement);
  }

  Engine& engine_;
  PlacementOptions placement_;
  PathRedactor redact_;
  Channel& channel_;
  Inbox& inbox_;
  Heartbeat& pulse_;

  std::optional<Order> order_;
  bool asked_ = false;
  bool closing_ = false;
  int waiting_ = 0;
  int64_t loaded_bytes_ = 0;
  std::vector<int> cancelled_;
  std::map<int, Wish> wishes_;
  std::vector<std::weak_ptr<const std::string>> contents_;
};

Json describe(Hardware& hardware) {
  Json devices = Json::array();
  for (const DeviceInfo& device : hardware.devices()) {
    devices.push_back({{"id", device.id},
                       {"name", device.name},
                       {"kind", device.is_gpu ? "cuda" : "cpu"},
                       {"total_bytes", device.total_bytes},
                       {"limit_bytes", hardware.limit_bytes(device.id)}});
  }
  return devices;
}

/// A map, or a size of group, may be impossible without a device.
PlacementOptions without_fixed_places(const PlacementOptions& placement) {
  if (!placement.device_map.empty() || placement.group_size > 0)
    log::warn("--device-map and --group-size are set aside while a device is missing");
  return {.mode = placement.mode, .no_split = placement.no_split, .balance = placement.balance};
}

[[noreturn]] void serve(EngineOptions options, bool only_probe, Channel& channel, Inbox& inbox) {
  Heartbeat heartbeat(channel);
  options.checkpoint.on_download = [&heartbeat, shown = options.checkpoint.on_download](const auto&... figures) {
    heartbeat.beat();
    if (shown) shown(figures...);
  };
  if (!options.hardware.without.empty())
    options.placement = only_probe ? PlacementOptions() : without_fixed_places(options.placement);
  // Static, so that no exception destroys it: after a fault, freeing a device's memory may hang.
  static Engine engine(options);
  channel.send("hello", {{"devices", describe(engine.hardware())}});
  if (only_probe) engine.hardware().forget_rates();
  engine.hardware().profiles();

  EngineServer relay(engine, options, channel, inbox, heartbeat);
  channel.send("ready", only_probe ? Json::object() : relay.plan_for({}));
  if (!only_probe) engine.serve(relay, relay);
  _exit(0);
}

}  // namespace

void run_engine_process(EngineOptions options, bool only_probe) {
  // Ctrl-C and service managers signal the whole group, and it is for the server to say when to stop.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  prctl(PR_SET_NAME, "tandem-engine");
  Channel channel{Descriptor(kEngineDescriptor)};
  Inbox inbox;
  std::thread([&] { inbox.fill_from(channel); }).detach();
  try {
    serve(std::move(options), only_probe, channel, inbox);
  } catch (const std::exception&) {
    try {
      channel.send("fatal", {{"error", to_json(api_error_of(std::current_exception()))}});
    } catch (const ChannelClosed&) {
      log::debug("the server has gone");
    }
  }
  _exit(1);
}

}  // namespace tandem
