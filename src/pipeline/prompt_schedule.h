// Which prompts each model call has, where editing or alternation changes them.
#pragma once

#include "pipeline/sampling_plan.h"

namespace tandem {

/// Each is encoded by itself.
constexpr size_t kMaxScheduledPrompts = 64;

struct Prompts {
  std::string prompt;
  std::optional<std::string> negative;

  auto operator<=>(const Prompts&) const = default;
};

struct PromptSchedule {
  /// `request` has been resolved. Past the limit it throws an InputError.
  PromptSchedule(const Family& family, const Request& request, const SamplingPlan& plan);

  /// Each is here once, and there is at least one.
  std::vector<Prompts> prompts;
  /// By pass and model call, an index into those.
  std::vector<std::vector<size_t>> indices;
};

}  // namespace tandem
