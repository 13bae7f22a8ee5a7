#include "text/tokenizer_text.h"

#include <utf8proc.h>

#include "text/characters.h"
#include "text/word_pattern.h"

namespace tandem {
namespace {

// The name of a start or end token, where it was not already taken as that token, makes three words: the groups.
// \s would also match U+180E, which has not been white space since Unicode 6.3.
constexpr std::string_view kWord =
    R"((<\|)(startoftext|endoftext)(\|>)|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\p{White_Space}\p{L}\p{N}]+)";

void append_lower_case(std::string& text, int32_t code) {
  // The one letter whose lower case is two characters. A final sigma is not special here, as it is not in transformers.
  constexpr int32_t kCapitalIWithDot = 0x130;
  if (code == kCapitalIWithDot) {
    text += "i\u0307";
    return;
  }
  append_character(text, utf8proc_tolower(code));
}

}  // namespace

std::string normalize_text(std::string_view text) {
  require_utf8(text);
  const std::string composed = to_nfc(text);
  std::string lowered;
  for (std::string_view rest = composed; !rest.empty();) {
    const Character next = first_character(rest);
    append_lower_case(lowered, next.code);
    rest.remove_prefix(next.bytes);
  }
  return lowered;
}

std::vector<std::string_view> split_words(std::string_view text) {
  static const WordPattern pattern(kWord);
  return pattern.find_all(text);
}

}  // namespace tandem
