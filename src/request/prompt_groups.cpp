#include "request/prompt_groups.h"

#include <algorithm>
#include <ranges>

#include "request/prompt.h"
#include "request/values.h"

namespace tandem {
namespace {

constexpr size_t kNone = std::string_view::npos;
/// A later kind may close over an earlier one that is still open.
constexpr std::string_view kOpeners = "([{", kClosers = ")]}";

void close_group(std::vector<PromptGroup>& open, size_t kind, size_t at, std::vector<PromptGroup>& closed) {
  const auto found = std::ranges::find_if(open | std::views::reverse,
                                          [&](const PromptGroup& group) { return kOpeners.find(group.opener) >= kind; });
  if (found.base() == open.begin() || found->opener != kOpeners[kind]) return;
  PromptGroup& group = closed.emplace_back(std::move(*found));
  group.close = at;
  for (auto inner = found.base(); inner != open.end(); ++inner) {
    group.bars.insert(group.bars.end(), inner->bars.begin(), inner->bars.end());
    group.colons.insert(group.colons.end(), inner->colons.begin(), inner->colons.end());
  }
  open.erase(std::prev(found.base()), open.end());
}

}  // namespace

std::vector<std::pair<size_t, size_t>> PromptGroup::parts(const std::vector<size_t>& separators) const {
  std::vector<std::pair<size_t, size_t>> ranges = {{open + 1, close}};
  for (const size_t separator : separators) {
    ranges.back().second = separator;
    ranges.emplace_back(separator + 1, close);
  }
  return ranges;
}

bool PromptGroup::is_edit(std::string_view prompt) const {
  return opener == '[' && bars.empty() && !colons.empty() &&
         as_number(prompt.substr(colons.back() + 1, close - colons.back() - 1));
}

std::vector<PromptGroup> groups_in(std::string_view prompt) {
  std::vector<PromptGroup> open;
  std::vector<PromptGroup> closed;
  for (size_t at = 0; at < prompt.size(); ++at) {
    const char c = prompt[at];
    if (c == '\\') {
      ++at;
    } else if (kOpeners.find(c) != kNone) {
      open.push_back({c, at});
    } else if (const size_t kind = kClosers.find(c); kind != kNone) {
      close_group(open, kind, at, closed);
    } else if (!open.empty() && (c == '|' || c == ':')) {
      (c == '|' ? open.back().bars : open.back().colons).push_back(at);
    }
  }
  std::ranges::sort(closed, {}, &PromptGroup::open);
  return closed;
}

std::string_view wildcard_name_at(std::string_view prompt, size_t start) {
  constexpr std::string_view kMark = "__";
  if (!prompt.substr(start).starts_with(kMark) || (start > 0 && is_word_byte(prompt[start - 1]))) return {};
  const size_t first = start + kMark.size();
  const size_t end = prompt.find(kMark, first);
  if (end == kNone || end == first || prompt[first] == ' ' || prompt[end - 1] == ' ') return {};
  const auto is_in_a_path = [](char c) { return is_word_byte(c) || std::string_view("/*.- ").find(c) != kNone; };
  const std::string_view name = prompt.substr(first, end - first);
  return std::ranges::all_of(name, is_in_a_path) ? name : std::string_view();
}

}  // namespace tandem
