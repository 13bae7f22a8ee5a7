// The "parameters" text that A1111 puts in its images, and that galleries and other programs read.
#pragma once

#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

/// `resolved` is the request for one image, with every default filled in, as a Picture has it.
std::string a1111_parameters(const Request& resolved, std::string_view model_name);

}  // namespace tandem
