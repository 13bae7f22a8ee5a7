// The encodings that text arrives in. It knows nothing of characters' properties.
#pragma once

#include <bit>
#include <string>
#include <string_view>

namespace tandem {

/// Overlong forms, surrogates and anything past U+10FFFF are not valid.
bool is_utf8(std::string_view text);

std::string_view without_byte_order_mark(std::string_view utf8);

/// Each unpaired surrogate, and an odd last byte, becomes the byte 0xff in its place, which `is_utf8` refuses.
std::string utf8_from_utf16(std::string_view bytes, std::endian order);

/// A file that begins with UTF-16's mark is converted, and any other is taken as it is.
std::string utf8_of_text_file(std::string_view content);

/// Takes the first line off `text`, and trims it. It ends at LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

}  // namespace tandem
