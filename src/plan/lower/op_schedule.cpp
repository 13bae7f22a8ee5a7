#include "plan/lower/op_schedule.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace tandem {
namespace {

/// Launching blocks once about a thousand kernels are queued on a device. So branches that run side by side are issued
/// in turns of this many ops, or the second would start late in every step.
constexpr int kOpsInTurn = 128;

/// Ops that run one after another on one device for one slot, with the copies to issue around them.
struct Segment {
  int stage = 0;
  int device = 0;
  int slot = 0;
  std::vector<ScheduledOp> before, runs, after;
  bool touches_host = false;
  /// It has finished a band or a preview that travels, so what follows should start a segment and overlap the copy.
  bool full = false;
};

/// Some of a tensor's bytes in one place.
struct TensorCopy {
  int place = kHost;
  ByteRange range;
  int block = -1;
  /// The one stage in which it is good, or -1 for all.
  int stage = -1;

  BufferOffset spot(const ByteRange& part) const { return {block, part.begin - range.begin}; }
};

struct TensorState {
  TensorCopy home;
  std::vector<TensorCopy> copies;
  int segment = -1;  // Of its latest write.
};

class OpScheduler {
 public:
  OpScheduler(const Graph& graph, const Placement& placement, std::span<const DeviceProfile> devices, int slots)
      : graph_(graph),
        placement_(placement),
        devices_(devices),
        slots_(slots),
        uses_(graph),
        unit_of_(graph.units(block_types())),
        states_(graph.tensors.size() * slots) {}

  OpSchedule make() {
    timeline_.stages.resize(graph_.stages.size());
    for (int stage = 0; stage < std::ssize(graph_.stages); ++stage) {
      const std::vector<IssueOrder> issue_order = order(stage);
      for (size_t i = 0; i < issue_order.size(); ++i) {
        add(issue_order[i].op, issue_order[i].slot,
            i == 0 || issue_order[i].round != issue_order[i - 1].round ||
                issue_order[i].branch != issue_order[i - 1].branch);
      }
    }
    for (int stage = 0; stage < std::ssize(graph_.stages); ++stage) flatten(stage);
    return std::move(timeline_);
  }

 private:
  struct IssueOrder {
    int round, slot, branch, op;
    auto operator<=>(const IssueOrder&) const = default;
  };

  int device_of(const Op& op, int slot) const {
    const bool rotates = placement_.rotates_last_stage && op.stage + 1 == std::ssize(graph_.stages);
    return (placement_.site_of(op).device + (rotates ? slot : 0)) % static_cast<int>(devices_.size());
  }

  /// In a loop, a branch starts a new round at each change of device, and every branch of every slot takes one round
  /// before any takes the next: so while one branch is on the second device, another is on the first. Elsewhere slots
  /// take turns, to share their scratch memory, and branches keep together block by block, to share their fetches.
  std::vector<IssueOrder> order(int stage) const {
    struct Mark {
      int round = 0;
      const Op* latest = nullptr;
    };
    const bool loops = graph_.stages[stage].loops;
    std::vector<Mark> branches;
    std::vector<Mark> written(graph_.tensors.size());
    std::vector<int> read(graph_.tensors.size());
    std::vector<int> branch_ops(devices_.size());
    std::vector<IssueOrder> issue_order;
    for (int i = 0; i < std::ssize(graph_.ops); ++i) {
      const Op& op = graph_.ops[i];
      if (op.stage != stage) continue;
      branches.resize(std::max<size_t>(branches.size(), op.branch + 1));
      auto& [round, previous] = branches[op.branch];
      if (previous != nullptr && (device_of(*previous, 0) != device_of(op, 0) ||
                                  (!loops && unit_of_[previous->module] != unit_of_[op.module]))) {
        ++round;
      }
      if (placement_.splits_branches && ++branch_ops[op.branch] % kOpsInTurn == 0) ++round;
      previous = &op;
      round = std::max(round, read[op.output.tensor]);
      for (const View& input : op.inputs) {
        if (!input || written[input.tensor].latest == nullptr) continue;
        // A segment waits for all that is copied to it, so what needs another branch's result starts a new one.
        const bool copied = device_of(*written[input.tensor].latest, 0) != device_of(op, 0);
        round = std::max(round, written[input.tensor].round + (copied ? 1 : 0));
      }
      for (const View& input : op.inputs) {
        if (input) read[input.tensor] = std::max(read[input.tensor], round);
      }
      written[op.output.tensor] = {round, &op};
      for (int slot = 0; slot < slots_; ++slot) issue_order.push_back({round, slot, op.branch, i});
    }
    std::ranges::sort(issue_order);
    if (!loops) std::ranges::stable_sort(issue_order, {}, &IssueOrder::slot);
    return issue_order;
  }

  void add(int index, int slot, bool new_turn) {
    const Op& op = graph_.ops[index];
    const int device = device_of(op, slot);
    if (new_turn || segments_.back().slot != slot || (segments_.back().full && op.kind != OpKind::GroupStats)) {
      segments_.push_back({.stage = op.stage, .device = device, .slot = slot});
    }
    ScheduledOp step{.device = device, .slot = slot, .op = index};
    const size_t blocks = timeline_.blocks.size();
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.inputs[i] && !graph_.is_weight(op.inputs[i])) step.inputs.at(i) = read(op.inputs[i]);
    }
    Segment& segment = segments_.back();
    step.begins_run = segment.runs.empty() && timeline_.blocks.size() > blocks;
    step.output = write(op.output);
    segment.runs.push_back(step);
    const Tensor& made = graph_.tensors[op.output.tensor];
    segment.full |=
        segment.touches_host && (op.output.range().size() < made.bytes() || made.role == TensorKind::Output);
  }

  TensorState& state_of(TensorId tensor) { return states_[tensor * slots_ + segments_.back().slot]; }

  TensorCopy make_copy(int place, const ByteRange& range, bool persistent = false) {
    timeline_.blocks.push_back({.place = place, .bytes = range.size(), .persistent = persistent});
    return {.place = place, .range = range, .block = static_cast<int>(timeline_.blocks.size()) - 1};
  }

  /// Where the current segment finds a view, after bringing it there if need be.
  BufferOffset read(const View& view) {
    Segment& segment = segments_.back();
    const Tensor& tensor = graph_.tensors[view.tensor];
    TensorState& state = state_of(view.tensor);
    const ByteRange range = view.range();
    if (state.home.place == segment.device) return state.home.spot(range);
    for (const TensorCopy& copy : state.copies) {
      const bool current = copy.stage < 0 || copy.stage == segment.stage;
      if (copy.place == segment.device && copy.range.contains(range) && current) return copy.spot(range);
    }

    TensorCopy copy = make_copy(segment.device, tensor.is_input() ? ByteRange{0, tensor.bytes()} : range);
    if (tensor.is_input()) {
      copy.stage = segment.stage;
      segment.before.push_back({.action = Action::Input,
                                .device = segment.device,
                                .slot = segment.slot,
                                .tensor = view.tensor,
                                .bytes = tensor.bytes(),
                                .inputs = {BufferOffset{make_copy(kHost, copy.range, /*persistent=*/true).block}},
                                .output = {copy.block}});
    } else if (state.segment < 0) {
      throw Error("{} reads a tensor that nothing has written", graph_.path(graph_.ops[uses_[view].reader]));
    } else if (state.home.place == kHost) {
      segment.touches_host = true;
      state.copies.clear();  // Or every band would stay on the device.
      transfer(state.home, copy, range, segment.before);
    } else if (Segment& writer = segments_[state.segment];
               writer.stage == segment.stage || (uses_[view].writes == 1 && !graph_.stages[writer.stage].loops)) {
      transfer(state.home, copy, range, writer.after);  // As early as can be, to overlap what lies between.
    } else {
      copy.stage = segment.stage;  // A loop changes it.
      transfer(state.home, copy, range, segment.before);
    }
    state.copies.push_back(copy);
    return copy.spot(range);
  }

  /// Where the current segment puts a view. If the tensor's home is elsewhere, it is sent there afterwards.
  BufferOffset write(const View& view) {
    Segment& segment = segments_.back();
    const Tensor& tensor = graph_.tensors[view.tensor];
    TensorState& state = state_of(view.tensor);
    if (state.segment < 0) {
      const bool on_host = tensor.role == TensorKind::Output || tensor.role == TensorKind::Spilled;
      const int place = on_host ? kHost : device_of(graph_.ops[uses_[view].writer], segment.slot);
      state.home = make_copy(place, {0, tensor.bytes()}, tensor.role == TensorKind::Output);
      if (tensor.role == TensorKind::Output) timeline_.results.push_back({view.tensor, segment.slot, state.home.block});
    }
    state.segment = static_cast<int>(segments_.size()) - 1;
    state.copies.clear();
    if (state.home.place == segment.device) return state.home.spot(view.range());

    TensorCopy local = make_copy(segment.device, view.range());
    local.stage = segment.stage;
    state.copies.push_back(local);
    segment.touches_host |= state.home.place == kHost;
    transfer(local, state.home, view.range(), segment.after);
    return {local.block};
  }

  void transfer(const TensorCopy& from, const TensorCopy& to, const ByteRange& range, std::vector<ScheduledOp>& steps) {
    const bool direct = from.place == kHost || to.place == kHost ||
                        std::ranges::count(devices_[from.place].peers, devices_[to.place].id) > 0;
    if (!direct) {
      const TensorCopy staged = make_copy(kHost, range, /*persistent=*/true);
      transfer(from, staged, range, steps);
      transfer(staged, to, range, steps);
      return;
    }
    steps.push_back({.action = Action::Copy,
                     .device = from.place == kHost ? to.place : from.place,
                     .slot = segments_.back().slot,
                     .bytes = range.size(),
                     .inputs = {from.spot(range)},
                     .output = to.spot(range)});
  }

  /// The steps at which a segment's ops begin and end.
  struct Span {
    int first, last;
  };

  void flatten(int stage) {
    std::vector<ScheduledOp>& steps = timeline_.stages[stage];
    std::vector<std::vector<Span>> spans(devices_.size());
    for (const Segment& segment : segments_) {
      if (segment.stage != stage) continue;
      steps.insert(steps.end(), segment.before.begin(), segment.before.end());
      const int first = static_cast<int>(steps.size());
      steps.insert(steps.end(), segment.runs.begin(), segment.runs.end());
      spans[segment.device].push_back({first, static_cast<int>(steps.size()) - 1});
      steps.insert(steps.end(), segment.after.begin(), segment.after.end());
    }
    const int count = static_cast<int>(steps.size());
    for (std::vector<Span>& list : spans) {
      if (list.empty() || !graph_.stages[stage].loops) continue;
      list.insert(list.begin(), {list.back().first - count, list.back().last - count});
      list.push_back({list[1].first + count, list[1].last + count});
    }

    // A copy runs beside compute. If its memory were shared with the segment issued just before its arrival or just
    // after its departure, the two would have to take turns.
    for (int time = 0; time < count; ++time) {
      const ScheduledOp& step = steps[time];
      for (const BufferOffset& input : step.inputs) touch(input, stage, time);
      touch(step.output, stage, time);
      if (step.action != Action::Copy) continue;
      if (const int place = timeline_.blocks[step.inputs[0].block].place; place != kHost) {
        const auto next = std::ranges::upper_bound(spans[place], time, {}, &Span::first);
        if (next != spans[place].end()) touch(step.inputs[0], stage, next->last);
      }
      if (const int place = timeline_.blocks[step.output.block].place; place != kHost) {
        const auto next = std::ranges::upper_bound(spans[place], time, {}, &Span::first);
        if (next != spans[place].begin()) touch(step.output, stage, std::prev(next)->first);
      }
    }
  }

  void touch(const BufferOffset& spot, int stage, int time) {
    if (spot.block < 0) return;
    Allocation& block = timeline_.blocks[spot.block];
    if (block.stage < 0) {
      block.stage = stage;
      block.first = block.last = time;
    }
    block.persistent |= block.stage != stage;
    block.first = std::min(block.first, time);
    block.last = std::max(block.last, time);
  }

  const Graph& graph_;
  const Placement& placement_;
  std::span<const DeviceProfile> devices_;
  int slots_;
  const Uses uses_;
  const std::vector<int> unit_of_;
  std::vector<TensorState> states_;
  std::vector<Segment> segments_;
  OpSchedule timeline_;
};

}  // namespace

OpSchedule make_op_schedule(const Graph& graph, const Placement& placement, std::span<const DeviceProfile> devices,
                            int slots) {
  return OpScheduler(graph, placement, devices, slots).make();
}

}  // namespace tandem
