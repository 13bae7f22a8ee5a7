// Reading the numbers and the text of an image's metadata. Any offset, length and byte may be wrong.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace tandem {

/// As much of that range as `bytes` has.
inline std::string_view bytes_at(std::string_view bytes, uint64_t offset, uint64_t count = std::string_view::npos) {
  return offset < bytes.size() ? bytes.substr(offset, count) : std::string_view();
}

/// An unsigned number of up to 4 bytes, or 0 where `bytes` ends first.
uint32_t number_at(std::string_view bytes, uint64_t offset, int size, std::endian order);

/// Each of these gives valid UTF-8, with U+FFFD for what it cannot read.
std::string decode_latin1(std::string_view bytes);
std::string decode_utf8(std::string_view bytes);
std::string decode_utf16(std::string_view bytes, std::endian order);

/// Big-endian, with no byte-order mark.
std::string encode_utf16(std::string_view utf8);

}  // namespace tandem
