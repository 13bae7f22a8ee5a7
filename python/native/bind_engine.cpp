// An engine's options, its devices and plans, and the calls that it serves.
#include <unistd.h>

#include "engine/loading/precisions.h"
#include "engine/plan_summary.h"
#include "native/bindings.h"
#include "native/broker.h"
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

std::string plan(EngineOptions given, const Request& request, nb::handle on_download) {
  given.checkpoint.need_weights = false;
  std::string json;
  with_downloads(std::move(given), on_download, [&](const EngineOptions& options) {
    Engine engine(options);
    const Deployment deployment = engine.plan(expand(request));
    json = plan_as_json(deployment, engine.hardware().profiles(), request.count);
  });
  return json;
}

/// A child of `fork` has none of the threads, so there it can only be abandoned.
class OwnedBroker {
 public:
  explicit OwnedBroker(const EngineOptions& options) : broker_(std::make_unique<Broker>(options)) {}
  OwnedBroker(const OwnedBroker&) = delete;
  OwnedBroker& operator=(const OwnedBroker&) = delete;
  ~OwnedBroker() {
    if (getpid() != owner_) std::ignore = broker_.release();
  }

  Broker* operator->() const {
    if (getpid() == owner_) return broker_.get();
    throw Error("a pipeline that was used before a fork cannot be used after it; use threads, or the spawn method");
  }
  void close() const {
    if (getpid() == owner_) broker_->close();
  }

 private:
  pid_t owner_ = getpid();
  std::unique_ptr<Broker> broker_;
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
      .def_prop_ro("parameters",
                   [](const ImageResult& picture) { return a1111_parameters(picture.request, picture.model); });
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
      .def("cancel", [](Call& call) { call.fail(std::make_exception_ptr(Cancelled())); });
  nb::class_<OwnedBroker>(module, "Broker")
      .def(nb::init<const EngineOptions&>())
      .def("draw", [](const OwnedBroker& broker, const std::vector<Request>& requests,
                      bool previews) { return broker->draw(requests, previews); })
      .def("plan", [](const OwnedBroker& broker, const Request& request) { return broker->plan(request); })
      .def("has_ended", [](const OwnedBroker& broker) { return broker->has_ended(); })
      .def("close", &OwnedBroker::close, nb::call_guard<WithoutGil>());
}

}  // namespace tandem::python
