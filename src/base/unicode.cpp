#include "base/unicode.h"

#include "base/text.h"

#include <cstdint>
#include <locale>

namespace tandem {
namespace {

constexpr char32_t kHighSurrogates = 0xd800;
constexpr char32_t kLowSurrogates = 0xdc00;

/// Whether `code` is in the block of 1024 that starts at `first`.
bool among(char32_t code, char32_t first) { return (code & ~0x3ffU) == first; }

int utf8_length(char32_t code) { return code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4; }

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
  constexpr char kInvalid = '\xff';
  constexpr size_t kMaxBytesPerUnit = 3;

  std::u16string units(bytes.size() / 2, u'\0');
  bytes.copy(reinterpret_cast<char*>(units.data()), 2 * units.size());
  if (order != std::endian::native) {
    for (char16_t& unit : units) unit = __builtin_bswap16(unit);
  }

  // The standard library's converter does not depend on the locale, or on iconv modules that a container may lack.
  const auto& converter = std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::u8string converted(kMaxBytesPerUnit * units.size(), u8'\0');
  const char16_t* from = units.data();
  const char16_t* const from_end = from + units.size();
  char8_t* to = converted.data();
  while (from != from_end) {
    std::mbstate_t state{};
    converter.out(state, from, from_end, from, to, converted.data() + converted.size(), to);
    if (from == from_end) break;
    // The converter has stopped at an unpaired surrogate.
    *to++ = static_cast<char8_t>(kInvalid);
    ++from;
  }

  std::string text(converted.data(), to);
  if (bytes.size() % 2 != 0) text += kInvalid;
  return text;
}

std::string utf8_of_text_file(std::string_view content) {
  const bool little = content.starts_with("\xff\xfe");
  if (!little && !content.starts_with("\xfe\xff")) return std::string(content);
  return utf8_from_utf16(content, little ? std::endian::little : std::endian::big);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  // Files that were joined have a mark on later lines too.
  return trim(without_byte_order_mark(line));
}

}  // namespace tandem
