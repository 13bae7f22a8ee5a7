// SentencePiece's precompiled table of replacements, applied as the tokenizers library applies it. SentencePiece
// itself takes the longest match at each place, which gives other text after some combining marks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

class Charsmap {
 public:
  /// `source` is for messages.
  Charsmap(std::string_view base64, std::string source);

  std::string normalize(std::string_view text) const;

 private:
  /// The replacement for the shortest key that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const;
  uint32_t unit_at(size_t index) const;
  [[noreturn]] void refuse() const;

  /// A double-array trie in darts-clone's layout, whose values are offsets into `replacements_`.
  std::vector<uint32_t> units_;
  /// Each ends with a zero byte.
  std::string replacements_;
  std::string source_;
};

}  // namespace tandem
