// The "parameters" text that A1111 puts in its images, and that galleries and other programs read.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

/// `resolved` is the request for one image, with every default filled in, as a Picture has it.
std::string a1111_parameters(const Request& resolved, std::string_view model_name);

/// The settings of such a text, in A1111's words: "Prompt", "Negative prompt", "Steps", "CFG scale" and so on.
std::map<std::string, std::string> split_parameters(std::string_view text);

/// As much of it as Tandem can use. The rest is passed over, because other programs write it too.
Request read_parameters(std::string_view text);

}  // namespace tandem
