#include "request/prompt_groups.h"

#include <algorithm>
#include <array>

#include "request/prompt.h"
#include "request/values.h"

namespace tandem {
namespace {

constexpr size_t kNone = std::string_view::npos;
/// A later kind may close over an earlier one that is still open.
constexpr std::string_view kOpeners = "([{", kClosers = ")]}";

class OpenGroups {
 public:
  void open(size_t kind, size_t at) {
    of_kind_.at(kind).push_back(all_.size());
    all_.push_back({kOpeners[kind], at});
  }

  void divide(char separator, size_t at) {
    if (!all_.empty()) (separator == '|' ? all_.back().bars : all_.back().colons).push_back(at);
  }

  std::optional<PromptGroup> close(size_t kind, size_t at) {
    if (of_kind_.at(kind).empty()) return std::nullopt;
    const size_t index = of_kind_.at(kind).back();
    const auto is_inside = [&](const std::vector<size_t>& indices) {
      return !indices.empty() && indices.back() >= index;
    };
    if (std::any_of(of_kind_.begin() + kind + 1, of_kind_.end(), is_inside)) return std::nullopt;
    PromptGroup group = std::move(all_[index]);
    group.close = at;
    for (const PromptGroup& inner : std::span(all_).subspan(index + 1)) {
      group.bars.insert(group.bars.end(), inner.bars.begin(), inner.bars.end());
      group.colons.insert(group.colons.end(), inner.colons.begin(), inner.colons.end());
    }
    all_.resize(index);
    for (std::vector<size_t>& indices : of_kind_) {
      while (is_inside(indices)) indices.pop_back();
    }
    return group;
  }

 private:
  std::vector<PromptGroup> all_;
  /// Indices into those.
  std::array<std::vector<size_t>, kOpeners.size()> of_kind_;
};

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
  OpenGroups open;
  std::vector<PromptGroup> closed;
  for (size_t at = 0; at < prompt.size(); ++at) {
    const char c = prompt[at];
    if (c == '\\') {
      ++at;
    } else if (kOpeners.find(c) != kNone) {
      open.open(kOpeners.find(c), at);
    } else if (const size_t kind = kClosers.find(c); kind != kNone) {
      if (auto group = open.close(kind, at)) closed.push_back(std::move(*group));
    } else if (c == '|' || c == ':') {
      open.divide(c, at);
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
