#include "base/system.h"
#include "engine/planning/refusal.h"
#include "native/bindings.h"
#include "native/interrupts.h"

namespace tandem::python {
namespace {

template <class... Details>
void raise(const char* kind, const Error& error, const Details&... details) {
  const nb::object made =
      nb::module_::import_("tandem.errors").attr(kind).attr("from_engine")(nb::bytes(error.what()), details...);
  PyErr_SetObject(made.type().ptr(), made.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const DoesNotFit& error) {
    raise("DoesNotFit", error, error.minimum_bytes);
  } catch (const MemoryError& error) {
    raise("DoesNotFit", error);
  } catch (const InputError& error) {
    raise("InputError", error);
  } catch (const Cancelled& error) {
    raise("Cancelled", error);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

}  // namespace

void with_downloads(EngineOptions options, nb::handle on_download,
                    const std::function<void(const EngineOptions&)>& work) {
  std::exception_ptr raised;
  options.checkpoint.on_download = [&](std::string_view file, int64_t done, int64_t total) {
    with_gil([&] {
      try {
        on_download(file, done, total);
      } catch (const nb::python_error&) {
        raised = std::current_exception();
        throw Cancelled();
      }
    });
  };
  try {
    const WithoutGil no_gil;
    work(options);
  } catch (const Cancelled&) {
    if (raised) std::rethrow_exception(raised);
    throw;
  }
}

}  // namespace tandem::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace tandem::python;
  nb::set_leak_warnings(false);  // A daemon thread may rightly hold a call at exit.
  nb::register_exception_translator(translate);
  module.attr("version") = tandem::version();
  module.def("count_interrupts", count_interrupts).def("interrupts", interrupts);
  bind_request(module);
  bind_model(module);
  bind_files(module);
  bind_engine(module);
}
