#include "plan/search/cost.h"

#include <algorithm>
#include <map>
#include <utility>

#include "plan/dependency_tracker.h"

namespace tandem {
namespace {

/// A link or a disk, which serves one transfer at a time. Instructions are played in their order of issue, which is not
/// that of their times, so a later one takes the gaps that the earlier ones have left.
class SharedResource {
 public:
  /// Returns when a transfer that needs it for `seconds`, from `start` on, is done.
  double reserve(double start, double seconds) {
    auto next = busy_.upper_bound(start);
    const bool joins = next != busy_.begin() && std::prev(next)->second >= start;
    double& end = (joins ? std::prev(next) : busy_.emplace_hint(next, start, start))->second;
    for (; next != busy_.end() && next->first < end + seconds; next = busy_.erase(next)) {
      seconds -= next->first - end;
      end = next->second;
    }
    return end += seconds;
  }

 private:
  std::map<double, double> busy_;  // From the start of each busy time to its end.
};

class Player {
 public:
  Player(const Plan& plan, const HostProfile& host)
      : plan_(plan),
        host_(host),
        streams_(plan.devices.size() * kStreams),
        threads_(plan.devices.size()),
        ends_(plan.instructions.size()),
        uplinks_(plan.devices.size()) {}

  double now() const { return std::ranges::max(streams_); }

  /// The host runs at most a step ahead, so it cannot issue a run of a stage before the run before it has begun.
  void begin_stage() { all_threads_ = std::max(all_threads_, std::exchange(previous_stage_end_, now())); }

  void play(int index, std::span<const int> waits) {
    const Instruction& instruction = plan_.instructions[index];
    double& clock = streams_[stream_index(instruction)];
    clock = std::max(clock, issue(instruction));
    for (const int other : waits) clock = std::max(clock, ends_[other]);
    ends_[index] = clock = std::max(clock + instruction.seconds, transfer(instruction, clock));
  }

 private:
  double issue(const Instruction& instruction) {
    double& thread = threads_[plan_.splits_rows ? instruction.device : 0];
    all_threads_ += host_.rates.shared_issue_seconds;
    return thread = std::max(thread + host_.rates.issue_seconds, all_threads_);
  }

  /// When all that the instruction shares with other streams has carried its bytes.
  double transfer(const Instruction& instruction, double start) {
    if (instruction.action == Action::Exchange) {
      const auto sent = static_cast<double>(instruction.copied_bytes(/*to_host=*/true));
      const auto received = static_cast<double>(instruction.copied_bytes(/*to_host=*/false));
      return sent > 0 ? downloads_.reserve(start, sent / host_.rates.download)
                      : uploads_.reserve(start, received / host_.rates.upload);
    }
    if (instruction.stream == Stream::Compute) return start;
    const auto bytes = static_cast<double>(instruction.to.range.size());
    // However small it is, a copy takes a turn of what it shares, and about as long as it took to issue.
    const double turn = host_.rates.shared_issue_seconds;
    if (instruction.stream == Stream::Download) return downloads_.reserve(start, turn + bytes / host_.rates.download);
    const double own_rate = plan_.devices[instruction.device].profile.rates.upload;
    const double end = std::max(uplinks_[instruction.device].reserve(start, bytes / own_rate),
                                uploads_.reserve(start, turn + bytes / host_.rates.upload));
    const bool reads_disk = instruction.action == Action::LoadWeights &&
                            plan_.weight_groups[instruction.weight_group].source != WeightTier::Host;
    return reads_disk ? std::max(end, disk_.reserve(start, bytes / host_.disk_rate)) : end;
  }

  const Plan& plan_;
  const HostProfile& host_;
  std::vector<double> streams_, threads_;
  double all_threads_ = 0;
  double previous_stage_end_ = 0;
  std::vector<double> ends_;             // By instruction.
  std::vector<SharedResource> uplinks_;  // By device, for weights and exchanges.
  SharedResource uploads_, downloads_, disk_;
};

}  // namespace

double predict_seconds(const Plan& plan, const HostProfile& host, std::span<const int> model_calls_by_loop,
                       int images) {
  DependencyTracker dependencies(plan);
  const SlotMask slots = first_slots(images);
  const int stages = static_cast<int>(plan.graph.stages.size());
  // A first image, which is not timed, leaves the weights where every later one finds them.
  for (int stage = 0; stage < stages; ++stage) dependencies.run_stage(stage, slots, [](int, std::span<const int>) {});

  Player player(plan, host);
  const DependencyTracker::Issue play = [&](int index, std::span<const int> waits) { player.play(index, waits); };
  double extrapolated = 0;
  size_t loops = 0;
  for (int stage = 0; stage < stages; ++stage) {
    const int model_calls = plan.graph.stages[stage].loops ? model_calls_by_loop[loops++] : 1;
    double latest_call_seconds = 0;
    for (int call = 0; call < std::min(model_calls, kStepsToSettle); ++call) {
      const double before = player.now();
      player.begin_stage();
      dependencies.run_stage(stage, slots, play);
      latest_call_seconds = player.now() - before;
    }
    extrapolated += std::max(0, model_calls - kStepsToSettle) * latest_call_seconds;
  }
  return player.now() + extrapolated;
}

}  // namespace tandem
