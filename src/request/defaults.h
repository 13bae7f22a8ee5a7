// A model's own defaults, as its NAME.tandem.json gives them. Turbo and Lightning are no use without theirs.
#pragma once

#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

/// A JSON object of those fields that a request can leave to the model. `source` names it in errors.
Request parse_defaults(std::string_view json, const std::string& source);

/// Sets each field that `request` leaves open and `defaults` does not. A picture's shape outranks a default size.
Request fill_defaults(Request request, const Request& defaults);

/// Returns the request without the fields that a model may have defaults for.
Request without_open_fields(Request request);

}  // namespace tandem
