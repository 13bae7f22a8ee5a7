#include "base/text.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>

#include "base/format.h"

namespace tandem {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])}));
    }
  }
  return row.back();
}

}  // namespace

std::string to_lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    pieces.push_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  text = trim(text);
  int64_t value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && rest == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::string to_hex(std::span<const unsigned char> bytes) {
  std::string digits;
  for (const unsigned char byte : bytes) digits += formatted("{:02x}", byte);
  return digits;
}

std::string quote(std::string_view text) {
  constexpr size_t kMaxQuotedBytes = 120;
  size_t length = std::min(text.size(), kMaxQuotedBytes);
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;  // Not inside a character.
  std::string result = "'";
  for (const unsigned char c : text.substr(0, length)) {
    result += c < 0x20 || c == 0x7f ? formatted("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return result + (length < text.size() ? "...'" : "'");
}

std::optional<std::string> closest(std::string_view word, std::span<const std::string> candidates) {
  constexpr size_t kMaxWord = 200;
  if (word.size() > kMaxWord) return std::nullopt;
  const std::string lowered = to_lower(word);
  std::optional<std::string> best;
  size_t best_distance = std::max<size_t>(2, word.size() / 3) + 1;
  for (const std::string& candidate : candidates) {
    if (const size_t distance = edit_distance(lowered, to_lower(candidate)); distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string suggestion(std::string_view word, std::span<const std::string> candidates) {
  const auto best = closest(word, candidates);
  return best ? formatted("; did you mean {}?", quote(*best)) : "";
}

}  // namespace tandem
