// A1111's prompts that change from step to step: [from:to:when], [to:when], [from::when] and [one|other].
#pragma once

#include <optional>
#include <string>

#include "request/prompt_groups.h"

namespace tandem {

/// What a `when` is counted in.
struct EditingTimeline {
  int steps = 0;
  /// For a hires pass, the steps of the first. Its counts go on from there, and its fractions run from 1 to 2.
  std::optional<int> steps_before;
};

class EditedPrompt {
 public:
  explicit EditedPrompt(std::string_view prompt);

  bool is_constant() const { return groups_.empty(); }
  /// Steps count from 1. LoRA tags are left out.
  std::string at(int step, const EditingTimeline& timeline) const;

 private:
  /// The range of the text that is kept.
  std::pair<size_t, size_t> chosen_part(const PromptGroup& group, int step, const EditingTimeline& timeline) const;

  std::string text_;
  std::vector<PromptGroup> groups_;
};

}  // namespace tandem
