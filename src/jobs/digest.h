// Hashes, as hexadecimal digits.
#pragma once

#include <string>
#include <string_view>

namespace tandem {

/// HMAC-SHA-256. With an empty key it is a plain digest.
std::string keyed_digest(std::string_view key, std::string_view content);

}  // namespace tandem
