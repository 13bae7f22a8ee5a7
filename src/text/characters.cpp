#include "text/characters.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "base/unicode.h"

namespace tandem {
namespace {

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

}  // namespace

void require_utf8(std::string_view text) {
  if (!is_utf8(text)) throw InputError("cannot tokenize the text: it is not valid UTF-8; convert it to UTF-8");
}

Character first_character(std::string_view text) {
  int32_t code = 0;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  if (bytes <= 0) throw Error("utf8proc_iterate found no character");
  return {code, static_cast<size_t>(bytes)};
}

void append_character(std::string& text, int32_t code) {
  uint8_t bytes[4];
  text.append(bytes, bytes + utf8proc_encode_char(code, bytes));
}

bool is_white_space(int32_t code) {
  constexpr int32_t kNextLine = 0x85;
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == kNextLine || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::string_view strip_left(std::string_view text) {
  while (!text.empty()) {
    const Character first = first_character(text);
    if (!is_white_space(first.code)) break;
    text.remove_prefix(first.bytes);
  }
  return text;
}

std::string_view strip_right(std::string_view text) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (is_continuation_byte(text[last])) --last;
    if (!is_white_space(first_character(text.substr(last)).code)) break;
    text = text.substr(0, last);
  }
  return text;
}

std::vector<std::string_view> graphemes(std::string_view text) {
  std::vector<std::string_view> clusters;
  int32_t state = 0;
  int32_t previous = 0;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const Character next = first_character(text.substr(at));
    if (at > 0 && utf8proc_grapheme_break_stateful(previous, next.code, &state)) {
      clusters.push_back(text.substr(start, at - start));
      start = at;
    }
    previous = next.code;
    at += next.bytes;
  }
  if (!text.empty()) clusters.push_back(text.substr(start));
  return clusters;
}

// utf8proc_map does the same, but it orders a run of combining marks in quadratic time.
std::string to_nfc(std::string_view text) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  // Unicode promises that no canonical decomposition is longer.
  constexpr int kMaxParts = 4;
  std::vector<int32_t> codes;
  while (!text.empty()) {
    const Character next = first_character(text);
    int32_t parts[kMaxParts];
    const auto count = utf8proc_decompose_char(next.code, parts, kMaxParts, kOptions, nullptr);
    if (count < 0 || count > kMaxParts) throw Error("utf8proc_decompose_char gave {} for U+{:04X}", count, next.code);
    codes.insert(codes.end(), parts, parts + count);
    text.remove_prefix(next.bytes);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto starter = std::ranges::find(marks, codes.end(), 0, combining_class);
    if (starter - marks > 1) std::ranges::stable_sort(marks, starter, {}, combining_class);
    marks = std::ranges::find_if(starter, codes.end(), combining_class);
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions));

  std::string composed;
  for (const int32_t code : codes) append_character(composed, code);
  return composed;
}

}  // namespace tandem
