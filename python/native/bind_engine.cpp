// An engine's options, its devices and plans, and the calls that it serves.
#include <unistd.h>

#include <shared_mutex>

#include "base/log.h"
#include "engine/loading/precisions.h"
#include "engine/planning/policy.h"
#include "native/bindings.h"
#include "native/call.h"
#include "request/a1111/parameters.h"

namespace tandem::python {
namespace {

void make_options(EngineOptions* place, const nb::kwargs& given) {
  const auto text = [&](const char* name) { return nb::cast<std::string>(given[name]); };
  EngineOptions options{
      .checkpoint = {.model = text("model"), .variant = text("variant")},
      .precision = text("precision"),
      .hardware = {text("devices"), text("slices"), text("link_limit"), text("max_memory"), text("hardware")},
      .placement = {text("mode"), text("device_map"), nb::cast<int>(given["group_size"]),
                    nb::cast<std::vector<std::string>>(given["no_split"])},
      .offload_folder = text("offload_folder")};
  parse_precision(options.precision);
  parse_policy(options.placement);
  const MemoryCaps checked(options.hardware.max_memory);
  new (place) EngineOptions(std::move(options));
}

/// It also checks the options against them, and takes no memory on any.
nb::list devices(const EngineOptions& options) {
  Engine engine(options);
  nb::list found;
  for (const DeviceInfo& device : engine.hardware().devices()) {
    found.append(nb::make_tuple(device.id, device.name, device.is_gpu ? "cuda" : "cpu", device.nvidia_smi_index,
                                device.total_bytes, device.free_bytes));
  }
  return found;
}

/// PyTorch emulates bf16 on the cards that lack it, so a script that asks for it must run there too.
EngineOptions with_usable_precision(EngineOptions options) {
  if (parse_precision(options.precision) != DType::BF16) return options;
  Engine engine(options);
  const bool on_cpu = engine.hardware().first_without(DType::F16) != nullptr;
  if (const DeviceProfile* old = on_cpu ? nullptr : engine.hardware().first_without(DType::BF16)) {
    log::warn("device {} ({}) has no bf16, so the model runs in fp16", old->id, old->name);
    options.precision = name_of(DType::F16);
  }
  return options;
}

std::string plan(EngineOptions given, const Request& request, nb::handle on_download) {
  given.checkpoint.need_weights = false;
  std::string json;
  with_downloads(std::move(given), on_download, [&](const EngineOptions& options) {
    json = plan_as_json(Engine(with_usable_precision(options)).plan({{request}}));
  });
  return json;
}

/// An engine that any thread may close. A child of `fork` has none of its threads, so there it can only be abandoned.
class PythonEngine {
 public:
  explicit PythonEngine(EngineOptions options) {
    options.shares_host_weights = true;
    const WithoutGil no_gil;
    engine_ = std::make_unique<Engine>(with_usable_precision(std::move(options)));
  }
  PythonEngine(const PythonEngine&) = delete;
  PythonEngine& operator=(const PythonEngine&) = delete;
  ~PythonEngine() {
    if (getpid() != owner_) std::ignore = engine_.release();
  }

  std::shared_ptr<Call> submit(const std::vector<Request>& requests, bool previews) {
    const std::shared_lock lock = lock_open();
    return Call::submit(*engine_, {.requests = requests, .previews = previews});
  }

  std::string plan(const Request& request) {
    const std::shared_lock lock = lock_open();
    return plan_as_json(engine_->plan({{request}}));
  }

  /// Whether it has been closed, or a device has failed.
  bool has_ended() {
    check_owner();
    const std::shared_lock lock(mutex_);
    return !engine_ || engine_->fault();
  }

  /// Cancels every call, and returns once the devices have been given up.
  void close() {
    if (getpid() != owner_) return;
    const std::scoped_lock lock(mutex_);
    engine_.reset();
  }

 private:
  void check_owner() const {
    if (getpid() == owner_) return;
    throw Error("a pipeline that was used before a fork cannot be used after it; use threads, or the spawn method");
  }

  std::shared_lock<std::shared_mutex> lock_open() {
    check_owner();
    std::shared_lock lock(mutex_);
    if (!engine_) throw Cancelled();
    return lock;
  }

  pid_t owner_ = getpid();
  std::shared_mutex mutex_;
  std::unique_ptr<Engine> engine_;
};

void bind_events(nb::module_& module) {
  nb::class_<ImageStarted>(module, "Start").def_ro("request", &ImageStarted::request);
  nb::class_<ImageProgress>(module, "Steps")
      .def_ro("index", &ImageProgress::index)
      .def_ro("done", &ImageProgress::done)
      .def_prop_ro("preview", [](const ImageProgress& steps) -> nb::object {
        if (!steps.preview) return nb::none();
        return to_python(*steps.preview);
      });
  nb::class_<ImageResult>(module, "Picture")
      .def_ro("index", &ImageResult::index)
      .def_ro("request", &ImageResult::request)
      .def_ro("devices", &ImageResult::devices)
      .def_prop_ro("warnings", [](const ImageResult& picture) { return picture.notes.warnings; })
      .def_prop_ro("image", [](const ImageResult& picture) { return to_python(picture.image); })
      .def_prop_ro("parameters", [](const ImageResult& picture) { return picture.parameters(); });
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<EngineOptions>(module, "Options").def("__init__", make_options);
  module.def("devices", devices).def("plan", plan);
  bind_events(module);
  nb::class_<Call>(module, "Call")
      .def("fileno", &Call::descriptor)
      .def("check", &Call::check)
      .def("collect", &Call::collect)
      .def("cancel", &Call::cancel);
  const nb::call_guard<WithoutGil> no_gil;
  nb::class_<PythonEngine>(module, "Engine")
      .def(nb::init<EngineOptions>())
      .def("submit", &PythonEngine::submit, no_gil)
      .def("plan", &PythonEngine::plan, no_gil)
      .def("has_ended", &PythonEngine::has_ended, no_gil)
      .def("close", &PythonEngine::close, no_gil);
}

}  // namespace tandem::python
