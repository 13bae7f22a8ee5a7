#include "text/word_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "base/handle.h"

namespace tandem {
namespace {

const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

}  // namespace

WordPattern::WordPattern(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(bytes_of(pattern), pattern.size(), PCRE2_UTF, &error, &offset, nullptr), pcre2_code_free);
  if (!code_) throw Error("pcre2_compile failed with error {}; Tandem needs PCRE2 10.40 with Unicode", error);
}

std::vector<std::string_view> WordPattern::find_all(std::string_view text) const {
  const Handle<pcre2_match_data*, pcre2_match_data_free> match(
      pcre2_match_data_create_from_pattern(code_.get(), nullptr));
  std::vector<std::string_view> words;
  for (size_t at = 0; at < text.size();) {
    // Checking the encoding again at each word would take quadratic time.
    const int spans =
        pcre2_match(code_.get(), bytes_of(text), text.size(), at, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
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
