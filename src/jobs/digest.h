// Hashes, as hexadecimal digits.
#pragma once

#include <string>
#include <string_view>

namespace tandem {

/// HMAC-SHA-256. An empty key serves where there is no secret.
std::string keyed_digest(std::string_view key, std::string_view content);

}  // namespace tandem
