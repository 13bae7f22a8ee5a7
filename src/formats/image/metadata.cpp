#include "formats/image/metadata.h"

#include <utf8proc.h>

#include "base/unicode.h"

namespace tandem {
namespace {

constexpr int32_t kReplacement = 0xfffd;
constexpr int32_t kHighSurrogates = 0xd800;
constexpr int32_t kLowSurrogates = 0xdc00;
constexpr int32_t kFirstPair = 0x10000;

void append_utf8(std::string& text, int32_t code) {
  uint8_t bytes[4];
  text.append(bytes, bytes + utf8proc_encode_char(utf8proc_codepoint_valid(code) ? code : kReplacement, bytes));
}

int32_t take_utf8(std::string_view& bytes) {
  int32_t code = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes), &code);
  bytes.remove_prefix(length > 0 ? length : 1);
  return length > 0 ? code : kReplacement;
}

}  // namespace

uint32_t number_at(std::string_view bytes, uint64_t offset, int size, std::endian order) {
  const std::string_view digits = bytes_at(bytes, offset, size);
  if (std::ssize(digits) < size) return 0;
  uint32_t number = 0;
  for (int i = 0; i < size; ++i) {
    number = number << 8 | static_cast<uint8_t>(digits[order == std::endian::big ? i : size - 1 - i]);
  }
  return number;
}

std::string decode_latin1(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) append_utf8(text, static_cast<uint8_t>(byte));
  return text;
}

std::string decode_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) append_utf8(text, take_utf8(bytes));
  return text;
}

std::string decode_utf16(std::string_view bytes, std::endian order) {
  const std::string_view whole_units = bytes.substr(0, bytes.size() / 2 * 2);
  return decode_utf8(utf8_from_utf16(whole_units, order));
}

std::string encode_utf16(std::string_view utf8) {
  std::string bytes;
  const auto append = [&](int32_t unit) { bytes += {static_cast<char>(unit >> 8), static_cast<char>(unit)}; };
  while (!utf8.empty()) {
    const int32_t code = take_utf8(utf8);
    if (code >= kFirstPair) append(kHighSurrogates + ((code - kFirstPair) >> 10));
    append(code >= kFirstPair ? kLowSurrogates + (code & 0x3ff) : code);
  }
  return bytes;
}

}  // namespace tandem
