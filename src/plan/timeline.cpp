#include "plan/timeline.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace tandem {
namespace {

/// Launching blocks once about a thousand kernels are queued on a device. So lanes that run side by side are issued in
/// turns of this many ops, or the second would start late in every step.
constexpr int kOpsInTurn = 128;

/// Ops that run one after another on one device for one seat, with the copies to issue around them.
struct Segment {
  int stage = 0;
  int device = 0;
  int seat = 0;
  std::vector<Step> before, runs, after;
  bool touches_host = false;
  /// It has finished a band or a preview that travels, so what follows should start a segment and overlap the copy.
  bool full = false;
};

/// Some of a tensor's bytes in one place.
struct Replica {
  int place = kHost;
  ByteRange range;
  int block = -1;
  /// The one stage in which it is good, or -1 for all.
  int stage = -1;

  Spot spot(const ByteRange& part) const { return {block, part.begin - range.begin}; }
};

struct TensorState {
  Replica home;
  std::vector<Replica> copies;
  int segment = -1;  // Of its latest write.
};

class TimelineMaker {
 public:
  TimelineMaker(const Graph& graph, const Placement& placement, std::span<const DeviceProfile> devices, int seats)
      : graph_(graph),
        placement_(placement),
        devices_(devices),
        seats_(seats),
        uses_(graph),
        unit_of_(graph.units(block_types())),
        states_(graph.tensors.size() * seats) {}

  Timeline make() {
    timeline_.stages.resize(graph_.stages.size());
    for (int stage = 0; stage < std::ssize(graph_.stages); ++stage) {
      const std::vector<Turn> turns = order(stage);
      for (size_t i = 0; i < turns.size(); ++i) {
        add(turns[i].op, turns[i].seat,
            i == 0 || turns[i].round != turns[i - 1].round || turns[i].lane != turns[i - 1].lane);
      }
    }
    for (int stage = 0; stage < std::ssize(graph_.stages); ++stage) flatten(stage);
    return std::move(timeline_);
  }

 private:
  struct Turn {
    int round, seat, lane, op;
    auto operator<=>(const Turn&) const = default;
  };

  int device_of(const Op& op, int seat) const {
    const bool rotates = placement_.rotates_last_stage && op.stage + 1 == std::ssize(graph_.stages);
    return (placement_.site_of(op).device + (rotates ? seat : 0)) % static_cast<int>(devices_.size());
  }

  /// In a loop, a lane starts a new round at each change of device, and every lane of every seat takes one round
  /// before any takes the next: so while one lane is on the second device, another is on the first. Elsewhere seats
  /// take turns, to share their scratch memory, and lanes keep together block by block, to share their fetches.
  std::vector<Turn> order(int stage) const {
    struct Mark {
      int round = 0;
      const Op* latest = nullptr;
    };
    const bool loops = graph_.stages[stage].loops;
    std::vector<Mark> lanes;
    std::vector<Mark> written(graph_.tensors.size());
    std::vector<int> read(graph_.tensors.size());
    std::vector<int> lane_ops(devices_.size());
    std::vector<Turn> turns;
    for (int i = 0; i < std::ssize(graph_.ops); ++i) {
      const Op& op = graph_.ops[i];
      if (op.stage != stage) continue;
      lanes.resize(std::max<size_t>(lanes.size(), op.lane + 1));
      auto& [round, previous] = lanes[op.lane];
      if (previous != nullptr && (device_of(*previous, 0) != device_of(op, 0) ||
                                  (!loops && unit_of_[previous->module] != unit_of_[op.module]))) {
        ++round;
      }
      if (placement_.splits_lanes && ++lane_ops[op.lane] % kOpsInTurn == 0) ++round;
      previous = &op;
      round = std::max(round, read[op.output.tensor]);
      for (const View& input : op.inputs) {
        if (!input || written[input.tensor].latest == nullptr) continue;
        // A segment waits for all that is copied to it, so what needs another lane's result starts a new one.
        const bool copied = device_of(*written[input.tensor].latest, 0) != device_of(op, 0);
        round = std::max(round, written[input.tensor].round + (copied ? 1 : 0));
      }
      for (const View& input : op.inputs) {
        if (input) read[input.tensor] = std::max(read[input.tensor], round);
      }
      written[op.output.tensor] = {round, &op};
      for (int seat = 0; seat < seats_; ++seat) turns.push_back({round, seat, op.lane, i});
    }
    std::ranges::sort(turns);
    if (!loops) std::ranges::stable_sort(turns, {}, &Turn::seat);
    return turns;
  }

  void add(int index, int seat, bool new_turn) {
    const Op& op = graph_.ops[index];
    const int device = device_of(op, seat);
    if (new_turn || segments_.back().seat != seat || (segments_.back().full && op.kind != OpKind::GroupStats)) {
      segments_.push_back({.stage = op.stage, .device = device, .seat = seat});
    }
    Step step{.device = device, .seat = seat, .op = index};
    const size_t blocks = timeline_.blocks.size();
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.inputs[i] && !graph_.is_weight(op.inputs[i])) step.inputs.at(i) = read(op.inputs[i]);
    }
    Segment& segment = segments_.back();
    step.begins_run = segment.runs.empty() && timeline_.blocks.size() > blocks;
    step.output = write(op.output);
    segment.runs.push_back(step);
    const Tensor& made = graph_.tensors[op.output.tensor];
    segment.full |= segment.touches_host && (op.output.range().size() < made.bytes() || made.role == Role::Output);
  }

  TensorState& state_of(TensorId tensor) { return states_[tensor * seats_ + segments_.back().seat]; }

  Replica make_replica(int place, const ByteRange& range, bool lasting = false) {
    timeline_.blocks.push_back({.place = place, .bytes = range.size(), .lasting = lasting});
    return {.place = place, .range = range, .block = static_cast<int>(timeline_.blocks.size()) - 1};
  }

  /// Where the current segment finds a view, after bringing it there if need be.
  Spot read(const View& view) {
    Segment& segment = segments_.back();
    const Tensor& tensor = graph_.tensors[view.tensor];
    TensorState& state = state_of(view.tensor);
    const ByteRange range = view.range();
    if (state.home.place == segment.device) return state.home.spot(range);
    for (const Replica& copy : state.copies) {
      const bool current = copy.stage < 0 || copy.stage == segment.stage;
      if (copy.place == segment.device && copy.range.contains(range) && current) return copy.spot(range);
    }

    Replica copy = make_replica(segment.device, tensor.is_input() ? ByteRange{0, tensor.bytes()} : range);
    if (tensor.is_input()) {
      copy.stage = segment.stage;
      segment.before.push_back({.action = Action::Input,
                                .device = segment.device,
                                .seat = segment.seat,
                                .tensor = view.tensor,
                                .bytes = tensor.bytes(),
                                .inputs = {Spot{make_replica(kHost, copy.range, /*lasting=*/true).block}},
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
  Spot write(const View& view) {
    Segment& segment = segments_.back();
    const Tensor& tensor = graph_.tensors[view.tensor];
    TensorState& state = state_of(view.tensor);
    if (state.segment < 0) {
      const bool on_host = tensor.role == Role::Output || tensor.role == Role::Spilled;
      const int place = on_host ? kHost : device_of(graph_.ops[uses_[view].writer], segment.seat);
      state.home = make_replica(place, {0, tensor.bytes()}, tensor.role == Role::Output);
      if (tensor.role == Role::Output) timeline_.results.push_back({view.tensor, segment.seat, state.home.block});
    }
    state.segment = static_cast<int>(segments_.size()) - 1;
    state.copies.clear();
    if (state.home.place == segment.device) return state.home.spot(view.range());

    Replica local = make_replica(segment.device, view.range());
    local.stage = segment.stage;
    state.copies.push_back(local);
    segment.touches_host |= state.home.place == kHost;
    transfer(local, state.home, view.range(), segment.after);
    return {local.block};
  }

  void transfer(const Replica& from, const Replica& to, const ByteRange& range, std::vector<Step>& steps) {
    const bool direct = from.place == kHost || to.place == kHost ||
                        std::ranges::count(devices_[from.place].peers, devices_[to.place].id) > 0;
    if (!direct) {
      const Replica staged = make_replica(kHost, range, /*lasting=*/true);
      transfer(from, staged, range, steps);
      transfer(staged, to, range, steps);
      return;
    }
    steps.push_back({.action = Action::Copy,
                     .device = from.place == kHost ? to.place : from.place,
                     .seat = segments_.back().seat,
                     .bytes = range.size(),
                     .inputs = {from.spot(range)},
                     .output = to.spot(range)});
  }

  /// The steps at which a segment's ops begin and end.
  struct Span {
    int first, last;
  };

  void flatten(int stage) {
    std::vector<Step>& steps = timeline_.stages[stage];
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
      const Step& step = steps[time];
      for (const Spot& input : step.inputs) touch(input, stage, time);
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

  void touch(const Spot& spot, int stage, int time) {
    if (spot.block < 0) return;
    Block& block = timeline_.blocks[spot.block];
    if (block.stage < 0) {
      block.stage = stage;
      block.first = block.last = time;
    }
    block.lasting |= block.stage != stage;
    block.first = std::min(block.first, time);
    block.last = std::max(block.last, time);
  }

  const Graph& graph_;
  const Placement& placement_;
  std::span<const DeviceProfile> devices_;
  int seats_;
  const Uses uses_;
  const std::vector<int> unit_of_;
  std::vector<TensorState> states_;
  std::vector<Segment> segments_;
  Timeline timeline_;
};

}  // namespace

Timeline make_timeline(const Graph& graph, const Placement& placement, std::span<const DeviceProfile> devices,
                       int seats) {
  return TimelineMaker(graph, placement, devices, seats).make();
}

}  // namespace tandem
