// What the tokenizers ask of Unicode's tables. All text here must be valid UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

/// An InputError for text that is not UTF-8.
void require_utf8(std::string_view text);

inline bool is_continuation_byte(char byte) { return (byte & 0xc0) == 0x80; }

struct Character {
  int32_t code = 0;
  size_t bytes = 0;
};

/// `text` must not be empty.
Character first_character(std::string_view text);
void append_character(std::string& text, int32_t code);

/// Unicode's White_Space.
bool is_white_space(int32_t code);
std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

/// Extended grapheme clusters.
std::vector<std::string_view> graphemes(std::string_view text);

std::string to_nfc(std::string_view text);

}  // namespace tandem
