// {a|b} and __name__ in a prompt, as the extension Dynamic Prompts has them. It reads no file.
#pragma once

#include <functional>
#include <span>

#include "request/request.h"

namespace tandem {

constexpr int kMaxWildcardDepth = 32;
/// In one prompt.
constexpr int kMaxWildcardChoices = 2000;

/// From a wildcard's name to its lines, of which there is at least one. It may throw.
using FindWildcard = std::function<std::span<const std::string>(const std::string& name)>;

/// Replaces each in the request's prompts by what its seed chooses, unless they are literal. Past a limit, and for a
/// kind of choice that Tandem lacks, it throws an InputError. Returns whether there was any.
bool expand_wildcards(Request& request, const FindWildcard& find);

/// The lines of a wildcard's file, less blank ones and comments. `name` is for errors.
std::vector<std::string> parse_wildcard_file(std::string_view content, std::string_view name);

}  // namespace tandem
