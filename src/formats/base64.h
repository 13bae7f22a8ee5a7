// Base64, as HTTP clients send it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tandem {

std::string encode_base64(std::string_view bytes);

/// It takes a data URL's prefix, line breaks, the URL-safe alphabet and missing padding. Empty for anything else.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace tandem
