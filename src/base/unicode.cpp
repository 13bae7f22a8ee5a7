#include "base/unicode.h"

#include <cstdint>

namespace tandem {
namespace {

constexpr char32_t kHighSurrogates = 0xd800;
constexpr char32_t kLowSurrogates = 0xdc00;

/// Whether `code` is in the block of 1024 that starts at `first`.
bool among(char32_t code, char32_t first) { return (code & ~0x3ffU) == first; }

int utf8_length(char32_t code) { return code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4; }

void append_utf8(std::string& text, char32_t code) {
  constexpr uint8_t kLeads[] = {0x00, 0xc0, 0xe0, 0xf0};
  int following = utf8_length(code) - 1;
  text += static_cast<char>(kLeads[following] | code >> 6 * following);
  while (following-- > 0) text += static_cast<char>(0x80 | (code >> 6 * following & 0x3f));
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text.front());
    const int ones = std::countl_one(lead);
    const int length = ones == 0 ? 1 : ones;
    if (ones == 1 || ones > 4 || text.size() < static_cast<size_t>(length)) return false;
    char32_t code = lead & 0x7f >> ones;
    for (const char byte : text.substr(1, length - 1)) {
      if ((byte & 0xc0) != 0x80) return false;
      code = code << 6 | (byte & 0x3f);
    }
    if (utf8_length(code) != length || code > 0x10ffff) return false;
    if (among(code, kHighSurrogates) || among(code, kLowSurrogates)) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string_view without_byte_order_mark(std::string_view utf8) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return utf8.starts_with(kMark) ? utf8.substr(kMark.size()) : utf8;
}

std::string utf8_from_utf16(std::string_view bytes, std::endian order) {
  const size_t units = bytes.size() / 2;
  const size_t high = order == std::endian::little ? 1 : 0;
  const auto unit = [&](size_t i) -> char32_t {
    return static_cast<uint8_t>(bytes[2 * i + high]) << 8 | static_cast<uint8_t>(bytes[2 * i + 1 - high]);
  };
  std::string text;
  for (size_t i = 0; i < units; ++i) {
    char32_t code = unit(i);
    if (among(code, kHighSurrogates) && i + 1 < units && among(unit(i + 1), kLowSurrogates)) {
      code = 0x10000 + ((code - kHighSurrogates) << 10) + (unit(++i) - kLowSurrogates);
    }
    append_utf8(text, code);
  }
  if (bytes.size() % 2 != 0) text += '\xff';
  return text;
}

}  // namespace tandem
