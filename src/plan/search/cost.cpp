#include "plan/search/cost.h"

#include <algorithm>

#include "plan/dependency_tracker.h"

namespace tandem {

double predict_seconds(const Plan& plan, std::span<const int> model_calls_by_loop, int images) {
  DependencyTracker dependencies(plan);
  const SlotMask slots = first_slots(images);
  const int stages = static_cast<int>(plan.graph.stages.size());
  // A first image, which is not timed, leaves the weights where every later one finds them.
  for (int stage = 0; stage < stages; ++stage) dependencies.run_stage(stage, slots, [](int, std::span<const int>) {});

  std::vector<double> clocks(plan.devices.size() * kStreams);
  std::vector<double> ends(plan.instructions.size());
  const DependencyTracker::Issue play = [&](int index, std::span<const int> waits) {
    double& clock = clocks[stream_index(plan.instructions[index])];
    for (const int other : waits) clock = std::max(clock, ends[other]);
    ends[index] = clock += plan.instructions[index].seconds;
  };
  double extrapolated = 0;
  size_t loops = 0;
  for (int stage = 0; stage < stages; ++stage) {
    const int model_calls = plan.graph.stages[stage].loops ? model_calls_by_loop[loops++] : 1;
    double latest_call_seconds = 0;
    for (int call = 0; call < std::min(model_calls, kStepsToSettle); ++call) {
      const double before = std::ranges::max(clocks);
      dependencies.run_stage(stage, slots, play);
      latest_call_seconds = std::ranges::max(clocks) - before;
    }
    extrapolated += std::max(0, model_calls - kStepsToSettle) * latest_call_seconds;
  }
  return std::ranges::max(clocks) + extrapolated;
}

}  // namespace tandem
