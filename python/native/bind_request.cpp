// A Request, set through its table of fields.
#include <algorithm>

#include "base/error.h"
#include "native/bindings.h"
#include "request/fields.h"
#include "request/values.h"

namespace tandem::python {
namespace {

const Field& field_named(std::string_view name) {
  const Field* found = find_field(name);
  if (found == nullptr) throw Error("a request has no field {}", name);
  return *found;
}

}  // namespace

void bind_request(nb::module_& module) {
  nb::class_<Request>(module, "Request")
      .def(nb::init<>())
      .def(nb::init<const Request&>())
      .def("assign", [](Request& request, std::string_view field, const nb::bytes& text,
                        size_t index) { field_named(field).assign(request, view_of(text), index); })
      .def("attach",
           [](Request& request, std::string_view field, std::string name, const nb::bytes& content, size_t index) {
             field_named(field).attachment(request, index) = {std::move(name),
                                                              std::make_shared<std::string>(view_of(content))};
           })
      .def_ro("count", &Request::count)
      .def_ro("seed", &Request::seed)
      .def_rw("as_diffusers", &Request::as_diffusers)
      .def_rw("scheduler_config", &Request::scheduler_config)
      .def_rw("embedded_guidance", &Request::embedded_guidance)
      .def_rw("prompt_tokens", &Request::prompt_tokens)
      .def_rw("instantid_controlnet", &Request::instantid_controlnet);

  nb::dict fields;
  for (const Field& field : request_fields()) fields[nb::cast(field.name)] = field.kind == Field::Kind::File;
  module.attr("takes_a_file") = fields;
  module.attr("most_images") = kMaxImages;
  module.attr("control_types") = std::vector(kControlTypes.begin(), kControlTypes.end());
}

}  // namespace tandem::python
