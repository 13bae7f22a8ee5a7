// The content of a --prompts file, as requests. It opens no file.
#pragma once

#include <string_view>
#include <vector>

#include "request/request.h"

namespace tandem {

/// One checked request for each image, as from `expand`, and at most kMaxImages in all.
///
/// A line is a "# comment", a prompt, or a JSON object whose fields override `defaults`. It is JSON if it opens like
/// `{"key":`, or if `file_name` ends in .jsonl, .ndjson or .json. With a default seed N, image i of the file has seed
/// N+i unless its line gives one. The content is UTF-8, or UTF-16 with a byte-order mark. Errors name the file and the
/// line, and `origins` gets the same for each image.
std::vector<Request> parse_prompts(std::string_view content, std::string_view file_name, const Request& defaults,
                                   std::vector<std::string>* origins = nullptr);

}  // namespace tandem
