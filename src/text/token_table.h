// Tokens sorted by their text, to find those that a text starts with.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace tandem {

struct TokenEntry {
  std::string text;
  int32_t id = 0;
};

class TokenTable {
 public:
  TokenTable() = default;
  /// Of tokens with the same text, the one with the highest id counts.
  explicit TokenTable(std::vector<TokenEntry> tokens) : tokens_(std::move(tokens)) {
    std::ranges::sort(tokens_, [](const TokenEntry& a, const TokenEntry& b) {
      return std::tie(a.text, b.id) < std::tie(b.text, a.id);
    });
  }

  std::optional<int32_t> find(std::string_view text) const {
    const auto found = std::ranges::lower_bound(tokens_, text, std::less<>(), &TokenEntry::text);
    return found != tokens_.end() && found->text == text ? std::optional(found->id) : std::nullopt;
  }

  /// Calls `visit` with each token that `text` starts with, the shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    std::span<const TokenEntry> candidates = tokens_;
    for (size_t i = 0; i < text.size(); ++i) {
      const auto byte_at = [i](std::string_view of) { return i < of.size() ? static_cast<uint8_t>(of[i]) : -1; };
      candidates = std::ranges::equal_range(candidates, byte_at(text), {},
                                            [&](const TokenEntry& token) { return byte_at(token.text); });
      if (candidates.empty()) return;
      if (candidates.front().text.size() == i + 1) visit(candidates.front());
    }
  }

 private:
  std::vector<TokenEntry> tokens_;
};

}  // namespace tandem
