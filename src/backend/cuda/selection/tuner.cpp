#include "backend/cuda/selection/tuner.h"

#include <algorithm>
#include <limits>

#include "backend/cuda/capture.h"
#include "backend/no_kernel.h"
#include "base/format.h"
#include "base/log.h"

namespace tandem::cuda {
namespace {

/// Smaller ops are not benchmarked. This is about a microsecond on a large card.
constexpr double kMinFlops = 5e8;
/// A measurement repeats a kernel until it has given each SM this much to do.
constexpr double kFlopsOnSm = 5e8;
constexpr double kMaxRepeats = 8;

/// All that the speed of an op depends on.
std::string shape_of(const Op& op) {
  std::string text = formatted("{}{} {}",
                               op.attributes.gated        ? "gated "
                               : op.attributes.activation ? "activated "
                                                          : "",
                               name_of(op.kind), name_of(op.inputs[0].dtype));
  for (const View& input : op.inputs) text += input ? " " + to_string(input.shape) : " -";
  return text + " " + to_string(op.output.shape);
}

/// Empty where a library has no kernel, so that the other candidates get their turn.
Launcher made_by(const std::function<Launcher()>& make) {
  try {
    return make();
  } catch (const NoKernel& error) {
    log::debug("{}", error.what());
    return {};
  }
}

}  // namespace

Tuner::Tuner(std::shared_ptr<TuningCache> tuning, int sms, cudaStream_t stream)
    : cache_(std::move(tuning)), sms_(sms), stream_(stream) {}

Selection Tuner::choose(const Op& op, const std::vector<Candidate>& candidates, const std::string& forced,
                        const IsRight& is_right) const {
  const auto find = [&](const std::string& name) { return std::ranges::find(candidates, name, &Candidate::name); };
  const auto is_offered = [&](const std::string& name) { return find(name) != candidates.end(); };
  auto chosen = find(forced);
  if (chosen == candidates.end() && flops(op) >= kMinFlops &&
      std::ranges::count(candidates, true, &Candidate::benchmark) > 1) {
    // The key includes the candidates' names, so that a build with a new kernel measures again.
    std::string key = shape_of(op);
    for (const Candidate& each : candidates) key += each.benchmark ? ", " + each.name : "";
    chosen = find(cache_->choose(key, is_offered, [&] { return fastest(op, candidates, is_right); }));
  }
  if (Launcher launcher = chosen == candidates.end() ? Launcher() : made_by(chosen->make))
    return {launcher, chosen->name};
  for (const Candidate& next : candidates) {
    if (Launcher launcher = made_by(next.make); launcher && is_right(next)) return {launcher, next.name};
  }
  return {};
}

std::string Tuner::fastest(const Op& op, const std::vector<Candidate>& candidates, const IsRight& is_right) const {
  const int repeats = static_cast<int>(std::clamp(kFlopsOnSm * sms_ / flops(op), 1.0, kMaxRepeats));
  std::string best;
  std::string results;
  double least = std::numeric_limits<double>::max();
  for (const Candidate& candidate : candidates) {
    if (!candidate.benchmark) continue;
    const Launcher launcher = made_by(candidate.make_for_timing ? candidate.make_for_timing : candidate.make);
    if (!launcher || !is_right(candidate)) continue;
    const double seconds = measure_seconds(launcher, repeats, stream_);
    results += formatted(", {} {:.1f}", candidate.name, 1e6 * seconds);
    if (const double cost = seconds * candidate.time_penalty + candidate.added_seconds; cost < least)
      std::tie(least, best) = std::pair(cost, candidate.name);
  }
  log::debug("microseconds for {}{}", shape_of(op), results);
  return best;
}

}  // namespace tandem::cuda
