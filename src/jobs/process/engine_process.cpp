#include "jobs/process/engine_process.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>

#include "base/log.h"
#include "engine/engine.h"
#include "engine/loading/model_loader.h"
#include "engine/loading/path_redactor.h"
#include "jobs/process/channel.h"
#include "request/a1111/parameters.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {
namespace {

constexpr int kPreviewQuality = 80;
constexpr double kSecondsBetweenHeartbeats = 0.25;
/// Planning for a query yields the processor to the threads that feed devices. On Linux each thread has its own value.
constexpr int kQueryNiceness = 10;

/// Tells the watchdog that a download or a load is moving. Thread-safe.
class Heartbeat {
 public:
  explicit Heartbeat(Channel& channel) : channel_(channel) {}

  void beat() {
    const std::scoped_lock lock(mutex_);
    if (last_.seconds() < kSecondsBetweenHeartbeats) return;
    last_ = {};
    channel_.send("alive");
  }

 private:
  Channel& channel_;
  std::mutex mutex_;
  Stopwatch last_;
};

std::string encode(ImageResult& result, ImageEncoding encoding) {
  try {
    return encode_image(result.image, encoding.format, result.parameters(), encoding.quality);
  } catch (const InputError& error) {
    // The longest prompts do not fit in a JPEG. The job has them all the same.
    result.notes.warnings.push_back(formatted("the file goes without its settings: {}", error.what()));
    return encode_image(result.image, encoding.format, "", encoding.quality);
  }
}

/// What shows whether the default model works. A transformer may need the parts that the command line names.
Request first_request(const EngineOptions& options) {
  Request request;
  try {
    ModelLoader loader(options);
    const ModelTraits model = loader.traits("");
    if (model.is_sdxl()) return request;
    if (model.lacks_type) request.model_type = loader.model_defaults(request).model_type.value_or(ModelType::Distilled);
    for (const auto& [key, path] : options.aliases.value_or(Aliases())) {
      const auto& [kind, name] = key;
      if (kind == ModelKind::Vae && loader.fits(kind, name, model)) request.vae = name;
      if (kind == ModelKind::TextEncoder && loader.fits(kind, name, model)) request.text_encoders.push_back({name});
    }
  } catch (const InputError& error) {
    log::debug("{}", error.what());  // Planning says it again.
  }
  return request;
}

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
  if (!placement.device_map.empty() || placement.group_size > 0) {
    log::warn("--device-map and --group-size are set aside while a device is missing");
  }
  return {.mode = placement.mode, .no_split = placement.no_split, .balance = placement.balance};
}

/// It is never destroyed: after a fault, freeing a device's memory may hang.
class EngineServer {
 public:
  EngineServer(EngineOptions options, bool only_probe) : options_(std::move(options)) {
    post(control_thread_, [this, only_probe] { start(only_probe); });
    post(query_thread_, [] { setpriority(PRIO_PROCESS, 0, kQueryNiceness); });
  }

  /// Always reading, so that the server never waits to send, and so that this process does not outlive it.
  [[noreturn]] void read_messages() {
    try {
      for (;;) {
        std::optional<Json> message = channel_.receive(std::chrono::hours(1));
        if (message) post(control_thread_, [this, received = std::move(*message)] { handle(received); });
      }
    } catch (const std::exception&) {
      _exit(1);
    }
  }

 private:
  void post(SerialQueue& thread, std::function<void()> work) {
    thread.post([this, work = std::move(work)] {
      try {
        work();
      } catch (const std::exception&) {
        exit_with(std::current_exception());
      }
    });
  }

  [[noreturn]] void exit_with(const std::exception_ptr& fault) {
    try {
      channel_.send("fatal", {{"error", to_json(api_error_of(fault))}});
    } catch (const ChannelClosed&) {
      log::debug("the server has gone");
    }
    _exit(1);
  }

  void start(bool only_probe) {
    options_.checkpoint.on_download = [this, show = options_.checkpoint.on_download](const auto&... figures) {
      heartbeat_.beat();
      if (show) show(figures...);
    };
    if (!options_.hardware.without.empty()) {
      options_.placement = only_probe ? PlacementOptions() : without_fixed_places(options_.placement);
    }
    Hardware& hardware = engine_.emplace(options_).hardware();
    redact_.emplace(options_, roots_around_aliases(options_));
    channel_.send("hello", {{"devices", describe(hardware)}});
    if (only_probe) hardware.forget_rates();
    hardware.profiles();  // A device that cannot be opened is no one image's fault.
    channel_.send("ready", only_probe ? Json::object() : plan_for(first_request(options_), {}));
    if (only_probe) _exit(0);
  }

  void handle(const Json& message) {
    const std::string type = message.at("type");
    if (message.contains("waiting")) engine_->set_backlog(message.at("waiting"));
    if (type == "image") {
      submit(message);
    } else if (type == "cancel") {
      if (const auto batch = batches_.find(message.at("index")); batch != batches_.end()) batch->second->cancel();
    } else if (type == "mode") {
      set_mode(message.at("mode"));
    } else if (type == "query") {
      post(query_thread_, [this, request = request_in(message), files = files_in(message)] { answer(request, files); });
    } else if (type == "close") {
      // After the answer to any question.
      post(query_thread_, [this] { post(control_thread_, [this] { close(); }); });
    }
  }

  void close() {
    is_closing_ = true;
    if (batches_.empty()) _exit(0);
  }

  /// {"plan": JSON as text} or {"error": ...}
  Json plan_for(const Request& request, const ResolvedFiles& files) {
    try {
      return {{"plan", plan_as_json(engine_->plan({.requests = {request}, .files = files}))}};
    } catch (const DoesNotFit& refusal) {
      return {{"plan", refusal_as_json(refusal)}};
    } catch (const Error&) {
      return {{"error", to_json(api_error_of(std::current_exception()))}};
    }
  }

  void answer(const Request& request, const ResolvedFiles& files) {
    Json reply = plan_for(request, files);
    if (reply.contains("error")) reply["error"] = to_json(redacted(api_error_from(reply["error"]), *redact_));
    channel_.send("answer", std::move(reply));
  }

  void submit(const Json& message) {
    const int index = message.at("index");
    BatchRequest batch{.requests = {request_in(message)}, .files = files_in(message), .previews = true};
    const ImageEncoding encoding{message.at("format"), message.at("quality")};
    // What the server calls the model, where its file here may have another name.
    const std::string model = batch.files ? std::filesystem::path(batch.requests.front().model).filename() : "";
    const auto is_sent = std::make_shared<bool>(false);
    Callbacks callbacks;
    callbacks.on_plan = [this](const PlanSummary& plan) { channel_.send("plan", {{"plan", plan_as_json(plan)}}); };
    callbacks.on_start = [this, index](const ImageStarted& start) {
      channel_.send("start", {{"index", index},
                              {"steps", start.steps},
                              {"devices", start.devices},
                              {"bytes", start.planned_bytes},
                              {"seconds", start.predicted_seconds}});
    };
    callbacks.on_load = [this](const LoadProgress&) { heartbeat_.beat(); };
    callbacks.on_progress = [this, index](const ImageProgress& progress) {
      const std::string preview =
          progress.preview ? encode_image(*progress.preview, ImageFormat::Jpeg, "", kPreviewQuality) : "";
      channel_.send("steps", {{"index", index}, {"done", progress.done}, {"preview", to_binary(preview)}});
    };
    callbacks.on_result = [this, index, encoding, model, is_sent](ImageResult result) {
      if (!model.empty() && !result.model.empty()) result.model = model;
      send_picture(index, std::move(result), encoding);
      *is_sent = true;
    };
    callbacks.on_end = [this, index, is_sent](const std::exception_ptr& error) {
      on_end(index, *is_sent ? nullptr : error);
    };
    batches_[index] = engine_->submit(std::move(batch), std::move(callbacks));
  }

  void send_picture(int index, ImageResult result, ImageEncoding encoding) {
    const std::string content = encode(result, encoding);
    for (std::string& warning : result.notes.warnings) warning = (*redact_)(warning);
    Json details = {{"seed", *result.request.seed},
                    {"size", to_string(Size{result.image.width, result.image.height})},
                    {"model", result.model},
                    {"devices", result.devices},
                    {"seconds", result.seconds},
                    {"request", to_json(result.request)},
                    {"warnings", result.notes.warnings},
                    {"revisions", result.notes.revisions}};
    channel_.send("picture",
                  {{"index", index}, {"blobs", Json::array({to_binary(content)})}, {"details", std::move(details)}});
  }

  void on_end(int index, const std::exception_ptr& error) {
    if (const std::exception_ptr fault = engine_->fault()) exit_with(fault);
    if (error)
      channel_.send("failure", {{"index", index}, {"error", to_json(redacted(api_error_of(error), *redact_))}});
    post(control_thread_, [this, index] {
      batches_.erase(index);
      if (is_closing_) close();
    });
  }

  /// The engine knows a photo by its address. Given the same one again, it does not decode it or find its face anew.
  Request request_in(const Json& message) {
    Request request = unpack(message);
    std::erase_if(attachments_, [](const auto& content) { return content.expired(); });
    for (const auto& [field, file] : attachments_of(request)) {
      for (const auto& known : attachments_) {
        const auto content = known.lock();
        if (content && *content == *file->content) file->content = content;
      }
      if (file->content.use_count() == 1) attachments_.push_back(file->content);
    }
    return request;
  }

  /// An empty one brings back the placement that it was started with.
  void set_mode(const std::string& mode) {
    PlacementOptions placement = options_.placement;
    if (!mode.empty()) {
      placement.mode = mode;
      placement.device_map.clear();
    }
    engine_->set_placement(placement);
  }

  EngineOptions options_;
  Channel channel_{Descriptor(kEngineDescriptor)};
  Heartbeat heartbeat_{channel_};
  std::optional<Engine> engine_;
  std::optional<PathRedactor> redact_;
  // Only the control thread touches these.
  std::map<int, std::shared_ptr<BatchHandle>> batches_;
  std::vector<std::weak_ptr<const std::string>> attachments_;
  bool is_closing_ = false;

  SerialQueue control_thread_;
  SerialQueue query_thread_;
};

}  // namespace

void run_engine_process(EngineOptions options, bool only_probe) {
  // Ctrl-C and service managers signal the whole group, and it is for the server to say when to stop.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  prctl(PR_SET_NAME, "tandem-engine");
  EngineServer(std::move(options), only_probe).read_messages();
}

}  // namespace tandem
