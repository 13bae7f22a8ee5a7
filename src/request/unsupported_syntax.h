// Other programs' prompt syntax that Tandem does not follow, and so must not draw as words.
#pragma once

#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

/// For models whose prompts have A1111's syntax. Unless the request is literal, throws Unsupported for the first such
/// syntax in either prompt, and an InputError for a weight past the limit. A backslash makes the next character plain.
void check_prompt_syntax(const Request& request);

/// A prompt of version 0.1.0, with as many backslashes as make plain words of such syntax, and of editing, alternation
/// and wildcards.
std::string escape_later_syntax(std::string prompt, bool is_negative);

/// Returns the prompt without A1111's comments, which run from a "#" to the end of its line.
std::string without_comments(std::string_view prompt);

}  // namespace tandem
