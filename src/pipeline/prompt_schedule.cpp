#include "pipeline/prompt_schedule.h"

#include <algorithm>

#include "base/error.h"
#include "request/prompt_editing.h"

namespace tandem {
namespace {

/// The step, from 1, of each model call of a pass.
struct PassPositions {
  EditingTimeline timeline;
  std::vector<int> steps;
};

// A1111 counts model calls and not steps, from 0, and of the steps asked for and not those that run.
std::vector<PassPositions> positions_in(const Request& request, const SamplingPlan& plan) {
  const bool a1111 = request.follows_a1111();
  const bool calls_twice = std::ranges::any_of(plan.passes, [](const SamplingPlan::PassPlan& pass) {
    const std::vector<ModelCall>& calls = pass.sampling.model_calls;
    return calls.size() > 1 && calls[1].step == 0;
  });
  const int calls_in_step = a1111 && calls_twice ? 2 : 1;
  std::vector<PassPositions> passes;
  int done = 0;
  for (const SamplingPlan::PassPlan& pass : plan.passes) {
    const bool is_hires = passes.size() == 1 && request.hires_size;
    EditingTimeline timeline = passes.empty() ? EditingTimeline() : passes.back().timeline;
    if (passes.empty() || is_hires) {
      const int asked = is_hires ? request.hires_steps.value() : request.steps.value();
      const std::optional<int> before = is_hires ? request.steps : request.steps_before_hires;
      timeline = {a1111 ? asked * calls_in_step : pass.steps_to_the_end,
                  before ? std::optional(*before * calls_in_step) : std::nullopt};
      done = 0;
    }
    std::vector<int>& steps = passes.emplace_back(PassPositions{timeline}).steps;
    for (const ModelCall& call : pass.sampling.model_calls)
      steps.push_back(a1111 ? std::max(1, done++) : done + call.step + 1);
    if (!a1111 && !steps.empty()) done = steps.back();
  }
  return passes;
}

}  // namespace

PromptSchedule::PromptSchedule(const Family& family, const Request& request, const SamplingPlan& plan) {
  const bool has_syntax = family.reads_prompt_syntax() && !request.literal;
  const EditedPrompt prompt(has_syntax ? request.prompt : "");
  const EditedPrompt negative(has_syntax && family.uses_cfg(request) ? request.negative.value_or("") : "");
  if (prompt.is_constant() && negative.is_constant()) {
    prompts = {{request.prompt, request.negative}};
    return;
  }
  for (const auto& [timeline, steps] : positions_in(request, plan)) {
    indices.emplace_back();
    for (const int step : steps) {
      // With the space, a negative prompt that is empty only in some steps is encoded, and is not taken for absent.
      Prompts now{prompt.at(step, timeline),
                  negative.is_constant() ? request.negative : negative.at(step, timeline) + " "};
      indices.back().push_back(std::ranges::find(prompts, now) - prompts.begin());
      if (indices.back().back() == prompts.size()) prompts.push_back(std::move(now));
      if (prompts.size() > kMaxScheduledPrompts) {
        throw InputError("editing and alternation make more than {} different prompts; use fewer",
                         kMaxScheduledPrompts);
      }
    }
  }
}

}  // namespace tandem
