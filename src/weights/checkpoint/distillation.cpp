#include "weights/checkpoint/distillation.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/text.h"

namespace tandem {
namespace {

using Words = std::vector<std::string>;

/// In lower case. Only letters count, and with `at_capitals` "myKleinBase" has three words.
Words words_of(std::string_view text, bool at_capitals) {
  Words words;
  unsigned char previous = ' ';
  for (const unsigned char letter : text) {
    const bool follows = std::isalpha(previous) != 0;
    const bool is_hump = at_capitals && std::islower(previous) != 0 && std::isupper(letter) != 0;
    if (std::isalpha(letter) != 0) {
      if (!follows || is_hump) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(letter));
    }
    previous = letter;
  }
  return words;
}

/// A text that has words for both says nothing.
std::optional<bool> distilled_by_words(std::string_view text) {
  bool distilled = false;
  bool base = false;
  for (const bool at_capitals : {false, true}) {
    std::string_view previous;
    for (const std::string& word : words_of(text, at_capitals)) {
      const size_t place = std::min(word.find("turbo"), word.find("distil"));
      const std::string_view before = place == 0 ? previous : std::string_view(word).substr(0, place);
      const bool is_undone = before == "de" || before == "un" || before == "non";
      if (place != std::string::npos && is_undone) return false;
      // ZIT and ZIB are what people call Z-Image Turbo and Z-Image base.
      distilled |= (place != std::string::npos && (place == 0 || at_capitals)) || word == "zit";
      base |= word == "base" || word == "zib" || word.ends_with("imagebase") || word.ends_with("kleinbase");
      previous = word;
    }
  }
  return distilled == base ? std::nullopt : std::optional(distilled);
}

/// The letters of "4b", "fp8_e4m3fn", "Q4_K_M" and their like.
bool names_a_format(const std::string& word) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"aio", "b", "bf", "convrot", "e", "f", "fn", "fp", "int", "iq", "k", "l", "m",
                                       "mixed", "nl", "q", "s", "scaled", "xs"});
  return std::ranges::find(kWords, word) != kWords.end();
}

}  // namespace

std::optional<bool> distilled_by_metadata(const std::map<std::string, std::string>& metadata) {
  for (const char* key : {"modelspec.architecture", "modelspec.title", "general.finetune", "general.name"}) {
    const auto found = metadata.find(key);
    if (const auto distilled = found != metadata.end() ? distilled_by_words(found->second) : std::nullopt) {
      return distilled;
    }
  }
  return std::nullopt;
}

std::optional<bool> distilled_by_name(Architecture architecture, std::string_view name) {
  if (const auto distilled = distilled_by_words(name)) return distilled;
  Words words = words_of(name, /*at_capitals=*/false);
  std::erase_if(words, names_a_format);
  const std::string rest = join(words, "");
  if (architecture == Architecture::Flux2Klein && rest == "fluxklein") return true;
  if (architecture == Architecture::ZImage && rest == "zimage") return false;
  return std::nullopt;
}

}  // namespace tandem
