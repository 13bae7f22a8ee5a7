// Small string helpers for options and messages. Case folding here is ASCII only.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.h"

namespace tandem {

std::string to_lower(std::string_view text);
std::string_view trim(std::string_view text);
/// The trimmed pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);
/// The whole of the trimmed text as a decimal integer.
std::optional<int64_t> parse_integer(std::string_view text);

/// Two lower-case digits for each byte.
std::string to_hex(std::span<const unsigned char> bytes);

/// Someone's text, made safe for a message: in quotes, shortened, and with control characters escaped.
std::string quote(std::string_view text);

/// The candidate that `word` is most likely a slip for, if any is close.
std::optional<std::string> closest(std::string_view word, std::span<const std::string> candidates);
/// "; did you mean 'x'?", or nothing where no candidate is close.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += formatted("{}{}", first ? "" : separator, item);
    first = false;
  }
  return text;
}

}  // namespace tandem
