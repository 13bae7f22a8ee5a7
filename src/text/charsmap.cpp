#include "text/charsmap.h"

#include <cstring>

#include "base/error.h"
#include "base/unicode.h"
#include "formats/base64.h"
#include "text/characters.h"

namespace tandem {
namespace {

/// The tokenizers library looks up a longer grapheme one character at a time.
constexpr size_t kMaxGraphemeBytes = 5;
/// NFKC's longest has 33.
constexpr size_t kMaxReplacementBytes = 64;

constexpr uint32_t kValueBit = 1U << 31;
constexpr uint32_t kHasLeafBit = 1U << 8;
constexpr uint32_t kFarOffsetBit = 1U << 9;

uint32_t label_of(uint32_t unit) { return unit & (kValueBit | 0xff); }
uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & kFarOffsetBit) != 0 ? 8 : 0); }

}  // namespace

Charsmap::Charsmap(std::string_view base64, std::string source) : source_(std::move(source)) {
  // The size of the trie, the trie, and then the replacements.
  const std::string bytes = decode_base64(base64).value_or("");
  uint32_t trie_bytes = 0;
  if (bytes.size() < sizeof trie_bytes) refuse();
  std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 || trie_bytes > bytes.size() - sizeof trie_bytes) refuse();
  units_.resize(trie_bytes / sizeof(uint32_t));
  std::memcpy(units_.data(), bytes.data() + sizeof trie_bytes, trie_bytes);
  replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
  if (!replacements_.ends_with('\0') || !is_utf8(replacements_)) refuse();
}

std::string Charsmap::normalize(std::string_view text) const {
  std::string normalized;
  for (std::string_view grapheme : graphemes(text)) {
    if (const auto whole = grapheme.size() <= kMaxGraphemeBytes ? find(grapheme) : std::nullopt) {
      normalized += *whole;
      continue;
    }
    while (!grapheme.empty()) {
      const std::string_view character = grapheme.substr(0, first_character(grapheme).bytes);
      normalized += find(character).value_or(character);
      grapheme.remove_prefix(character.size());
    }
  }
  return normalized;
}

std::optional<std::string_view> Charsmap::find(std::string_view text) const {
  size_t node = offset_of(unit_at(0));
  for (const uint8_t byte : text.substr(0, text.find('\0'))) {
    node ^= byte;
    const uint32_t unit = unit_at(node);
    if (label_of(unit) != byte) break;
    node ^= offset_of(unit);
    if ((unit & kHasLeafBit) == 0) continue;
    const size_t start = unit_at(node) & ~kValueBit;
    if (start >= replacements_.size() || is_continuation_byte(replacements_[start])) refuse();
    const std::string_view replacement = replacements_.c_str() + start;
    if (replacement.size() > kMaxReplacementBytes) refuse();
    return replacement;
  }
  return std::nullopt;
}

uint32_t Charsmap::unit_at(size_t index) const {
  if (index >= units_.size()) refuse();
  return units_[index];
}

void Charsmap::refuse() const {
  throw InputError("{}: 'precompiled_charsmap' is damaged; download the file again", source_);
}

}  // namespace tandem
