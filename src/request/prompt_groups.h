// The brackets of a prompt, and what divides each. A backslash makes the next character plain.
#pragma once

#include <string_view>
#include <vector>

namespace tandem {

struct PromptGroup {
  /// "(", "[" or "{".
  char opener = 0;
  /// The positions of its two brackets.
  size_t open = 0, close = 0;
  /// Of those that stand directly inside it.
  std::vector<size_t> bars, colons;

  /// The text between its brackets and these separators, as ranges that may be empty.
  std::vector<std::pair<size_t, size_t>> parts(const std::vector<size_t>& separators) const;
  std::string_view text(std::string_view prompt) const { return prompt.substr(open, close + 1 - open); }

  /// {a|b}
  bool is_choice() const { return opener == '{' && !bars.empty(); }
  /// [a|b]
  bool is_alternation() const { return opener == '[' && !bars.empty(); }
  /// [a:b:0.5]
  bool is_edit(std::string_view prompt) const;
};

/// In the order in which they open. One that is never closed, as in a smiley, is left out.
std::vector<PromptGroup> groups_in(std::string_view prompt);

/// The name in a __folder/name__ that begins at `start`, or nothing.
std::string_view wildcard_name_at(std::string_view prompt, size_t start);

}  // namespace tandem
