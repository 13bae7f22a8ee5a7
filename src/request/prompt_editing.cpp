#include "request/prompt_editing.h"

#include <cmath>

#include "request/prompt.h"
#include "request/values.h"

namespace tandem {

EditedPrompt::EditedPrompt(std::string_view prompt)
    : text_(prose_of({.prompt = std::string(prompt)})), groups_(groups_in(text_)) {
  std::erase_if(groups_, [&](const PromptGroup& group) { return !group.is_alternation() && !group.is_edit(text_); });
}

std::pair<size_t, size_t> EditedPrompt::chosen_part(const PromptGroup& group, int step,
                                                    const EditingTimeline& timeline) const {
  if (group.is_alternation()) return group.parts(group.bars)[(step - 1) % (group.bars.size() + 1)];
  const auto parts = group.parts(group.colons);
  const std::string_view when = std::string_view(text_).substr(parts.back().first, group.close - parts.back().first);
  const double number = as_number(when).value();
  const double last_step = when.find('.') == std::string_view::npos
                               ? number - timeline.steps_before.value_or(0)
                               : (number - (timeline.steps_before ? 1 : 0)) * timeline.steps;
  if (step > std::trunc(last_step)) return parts[parts.size() - 2];
  return parts.size() > 2 ? parts.front() : std::pair(group.close, group.close);
}

std::string EditedPrompt::at(int step, const EditingTimeline& timeline) const {
  // For each position at which text is dropped, where it goes on.
  std::vector<size_t> resumes(text_.size());
  for (const PromptGroup& group : groups_) {
    const auto [begin, end] = chosen_part(group, step, timeline);
    resumes[group.open] = begin;
    resumes[end] = group.close + 1;
  }
  std::string result;
  for (size_t at = 0; at < text_.size();) {
    if (resumes[at] > 0) {
      at = resumes[at];
    } else {
      result += text_[at++];
    }
  }
  return result;
}

}  // namespace tandem
