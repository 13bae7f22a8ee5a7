#include "text/tokenizer_text.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <cstdlib>

#include "base/error.h"
#include "base/handle.h"

namespace tandem {
namespace {

// The name of a start or end token, where it was not already taken as that token, makes three words: the groups.
// \s would also match U+180E, which has not been white space since Unicode 6.3.
constexpr std::string_view kWord =
    R"((<\|)(startoftext|endoftext)(\|>)|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\p{White_Space}\p{L}\p{N}]+)";

using Pattern = Handle<pcre2_code*, pcre2_code_free>;

const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

Pattern compile(std::string_view source) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Pattern pattern(pcre2_compile(bytes_of(source), source.size(), PCRE2_UTF, &error, &offset, nullptr));
  if (!pattern) throw Error("pcre2_compile failed with error {}; Tandem needs PCRE2 10.40 with Unicode", error);
  return pattern;
}

void append_lower_case(std::string& text, int32_t code) {
  // The one letter whose lower case is two characters. A final sigma is not special here, as it is not in transformers.
  constexpr int32_t kCapitalIWithDot = 0x130;
  if (code == kCapitalIWithDot) {
    text += "i\u0307";
    return;
  }
  uint8_t bytes[4];
  text.append(bytes, bytes + utf8proc_encode_char(utf8proc_tolower(code), bytes));
}

}  // namespace

std::string normalize_text(std::string_view text) {
  Handle<uint8_t*, std::free> composed;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  const utf8proc_ssize_t length = utf8proc_map(bytes_of(text), std::ssize(text), composed.out(), options);
  if (length < 0) throw InputError("cannot tokenize the text: {}", utf8proc_errmsg(length));

  std::string lowered;
  for (utf8proc_ssize_t at = 0; at < length;) {
    int32_t code = 0;
    at += utf8proc_iterate(composed.get() + at, length - at, &code);
    append_lower_case(lowered, code);
  }
  return lowered;
}

std::vector<std::string_view> split_words(std::string_view text) {
  static const Pattern pattern = compile(kWord);
  const Handle<pcre2_match_data*, pcre2_match_data_free> match(
      pcre2_match_data_create_from_pattern(pattern.get(), nullptr));
  std::vector<std::string_view> words;
  for (size_t at = 0; at < text.size();) {
    // Checking the encoding again at each word would take quadratic time.
    const int spans =
        pcre2_match(pattern.get(), bytes_of(text), text.size(), at, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (spans == PCRE2_ERROR_NOMATCH) break;
    if (spans < 0) throw Error("pcre2_match failed with error {}", spans);
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    for (int i = spans > 1 ? 1 : 0; i < spans; ++i) {
      words.push_back(text.substr(ends[2 * i], ends[2 * i + 1] - ends[2 * i]));
    }
    at = ends[1];
  }
  return words;
}

}  // namespace tandem
