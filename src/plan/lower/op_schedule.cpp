#include "plan/lower/op_schedule.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "plan/lower/segments.h"

namespace tandem {
namespace {

constexpr int kEveryStage = -1;

/// Some of a tensor's bytes in one memory space.
struct TensorCopy {
  int memory_space = kHost;
  ByteRange range;
  int allocation = -1;
  int valid_in_stage = kEveryStage;

  BufferOffset offset_of(const ByteRange& part) const { return {allocation, part.begin - range.begin}; }
};

struct TensorState {
  /// The whole tensor, which every write reaches.
  TensorCopy primary;
  /// Parts of it on other devices, made since its latest write.
  std::vector<TensorCopy> copies;
  int writer_segment = -1;
};

/// An op of one slot. Sorting these gives a loop's order of issue.
struct IssueKey {
  int round, slot, branch, op;
  auto operator<=>(const IssueKey&) const = default;
};

class OpScheduler {
 public:
  OpScheduler(const Graph& graph, const Placement& placement, std::span<const DeviceProfile> devices, int slots)
      : graph_(graph),
        placement_(placement),
        devices_(devices),
        slots_(slots),
        uses_(graph),
        unit_of_(graph.units()),
        states_(graph.tensors.size() * slots) {}

  OpSchedule make() {
    const int stages = static_cast<int>(graph_.stages.size());
    for (int stage = 0; stage < stages; ++stage) make_segments(stage);
    // Only now are the segments complete: a later stage's read can add a copy to an earlier stage's segment.
    list_segments(schedule_, segments_, graph_.stages, devices_.size());
    return std::move(schedule_);
  }

 private:
  int device_of(const Op& op, int slot = 0) const {
    const bool rotates = placement_.rotates_last_stage && op.stage + 1 == std::ssize(graph_.stages);
    return (placement_.site_of(op).device + (rotates ? slot : 0)) % static_cast<int>(devices_.size());
  }

  /// Images on one device are in flight together only so that each fetched weight serves them all.
  bool slots_share_weights(int stage) const {
    return devices_.size() == 1 && slots_ > 1 && !graph_.stages[stage].single_site;
  }

  /// A branch starts a new round at each change of device. Outside a loop it also does so at each block, so that
  /// branches stay together and share the loading of each block's weights; and so do slots that share weights.
  bool starts_round(const Op& previous, const Op& op) const {
    if (device_of(previous) != device_of(op)) return true;
    const bool by_block = !graph_.stages[op.stage].loops || slots_share_weights(op.stage);
    return by_block && unit_of_[previous.module] != unit_of_[op.module];
  }

  /// In a loop, every branch of every slot issues one round before any issues the next: so while one branch is on the
  /// second device, another is on the first. Elsewhere the slots go one after another, to share their scratch memory.
  std::vector<IssueKey> issue_order(int stage) const {
    struct LatestOp {
      int round = 0;
      const Op* op = nullptr;
    };
    std::vector<LatestOp> latest_in_branch;
    std::vector<LatestOp> latest_write(graph_.tensors.size());
    std::vector<int> latest_read_round(graph_.tensors.size());
    std::vector<int> ops_in_branch(devices_.size());
    std::vector<IssueKey> order;
    for (int index = 0; index < std::ssize(graph_.ops); ++index) {
      const Op& op = graph_.ops[index];
      if (op.stage != stage) continue;
      latest_in_branch.resize(std::max<size_t>(latest_in_branch.size(), op.branch + 1));
      const LatestOp previous = latest_in_branch[op.branch];
      int round = previous.round;
      if (previous.op != nullptr && starts_round(*previous.op, op)) ++round;
      if (placement_.splits_branches && ++ops_in_branch[op.branch] % kOpsPerRound == 0) ++round;

      // A write comes after the reads of the old value, and a read after the write.
      round = std::max(round, latest_read_round[op.output.tensor]);
      for (const View& input : op.inputs) {
        if (!input || latest_write[input.tensor].op == nullptr) continue;
        const LatestOp& write = latest_write[input.tensor];
        // A segment waits for all that is copied to it, so an op that needs a copy starts a new one.
        const bool is_copied = device_of(*write.op) != device_of(op);
        round = std::max(round, is_copied ? write.round + 1 : write.round);
      }

      for (const View& input : op.inputs) {
        if (input) latest_read_round[input.tensor] = std::max(latest_read_round[input.tensor], round);
      }
      latest_in_branch[op.branch] = latest_write[op.output.tensor] = {round, &op};
      for (int slot = 0; slot < slots_; ++slot) order.push_back({round, slot, op.branch, index});
    }
    std::ranges::sort(order);
    if (!graph_.stages[stage].loops && !slots_share_weights(stage))
      std::ranges::stable_sort(order, {}, &IssueKey::slot);
    return order;
  }

  void make_segments(int stage) {
    const IssueKey* previous = nullptr;
    for (const IssueKey& key : issue_order(stage)) {
      const Op& op = graph_.ops[key.op];
      const bool same_round = previous != nullptr && previous->round == key.round && previous->slot == key.slot &&
                              previous->branch == key.branch;
      // A tile's statistics are taken before the tile leaves the device.
      if (!same_round || (segments_.back().closed && op.kind != OpKind::GroupStats)) {
        segments_.push_back({.stage = stage, .device = device_of(op, key.slot), .slot = key.slot});
      }
      append_op(key.op);
      previous = &key;
    }
  }

  /// Adds an op to the current segment, with the copies that its operands need.
  void append_op(int index) {
    const Op& op = graph_.ops[index];
    Segment& segment = segments_.back();
    ScheduledOp scheduled{.device = device_of(op, segment.slot), .slot = segment.slot, .op = index};
    const size_t allocations_before = schedule_.allocations.size();
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.inputs[i] && !graph_.is_weight(op.inputs[i])) scheduled.inputs.at(i) = read(op.inputs[i]);
    }
    const bool needs_copy = schedule_.allocations.size() > allocations_before;
    scheduled.begins_run = segment.ops.empty() && needs_copy;
    scheduled.output = write(op.output);
    segment.ops.push_back(scheduled);

    const Tensor& output = graph_.tensors[op.output.tensor];
    const bool is_tile = op.output.range().size() < output.bytes();
    if (segment.touches_host && (is_tile || output.kind == TensorKind::Output)) segment.closed = true;
  }

  TensorState& state_of(TensorId tensor) { return states_[tensor * slots_ + segments_.back().slot]; }

  TensorCopy allocate(int memory_space, const ByteRange& range, bool persistent = false) {
    const int index = static_cast<int>(schedule_.allocations.size());
    schedule_.allocations.push_back({.memory_space = memory_space, .bytes = range.size(), .persistent = persistent});
    return {.memory_space = memory_space, .range = range, .allocation = index};
  }

  /// Where the current segment finds a view, after copying it to the segment's device if need be.
  BufferOffset read(const View& view) {
    const Segment& segment = segments_.back();
    TensorState& state = state_of(view.tensor);
    const ByteRange range = view.range();
    if (state.primary.memory_space == segment.device) return state.primary.offset_of(range);
    for (const TensorCopy& copy : state.copies) {
      const bool is_valid = copy.valid_in_stage == kEveryStage || copy.valid_in_stage == segment.stage;
      if (is_valid && copy.memory_space == segment.device && copy.range.contains(range)) return copy.offset_of(range);
    }
    const TensorCopy copy = graph_.tensors[view.tensor].is_input() ? feed_input(view.tensor) : copy_to_reader(view);
    state.copies.push_back(copy);
    return copy.offset_of(range);
  }

  /// Uploads one of the caller's inputs, whole, before the current segment.
  TensorCopy feed_input(TensorId tensor) {
    Segment& segment = segments_.back();
    const ByteRange whole{0, graph_.tensors[tensor].bytes()};
    TensorCopy copy = allocate(segment.device, whole);
    copy.valid_in_stage = segment.stage;
    const TensorCopy staging = allocate(kHost, whole, /*persistent=*/true);
    segment.copies_before.push_back({.action = Action::Input,
                                     .device = segment.device,
                                     .slot = segment.slot,
                                     .tensor = tensor,
                                     .bytes = whole.size(),
                                     .inputs = {BufferOffset{staging.allocation}},
                                     .output = {copy.allocation}});
    return copy;
  }

  /// Copies a view of a computed tensor to the current segment's device.
  TensorCopy copy_to_reader(const View& view) {
    Segment& reader = segments_.back();
    TensorState& state = state_of(view.tensor);
    if (state.writer_segment < 0) {
      throw Error("{} reads a tensor that nothing has written", graph_.path(graph_.ops[uses_[view].reader]));
    }
    Segment& writer = segments_[state.writer_segment];
    const bool is_constant = uses_[view].writes == 1 && !graph_.stages[writer.stage].loops;
    TensorCopy copy = allocate(reader.device, view.range());
    if (state.primary.memory_space == kHost) {
      reader.touches_host = true;
      state.copies.clear();  // Otherwise every tile would stay on the device.
      transfer(state.primary, copy, copy.range, reader.copies_before);
    } else if (writer.stage == reader.stage || is_constant) {
      transfer(state.primary, copy, copy.range, writer.copies_after);  // Early, to overlap the segments in between.
    } else {
      copy.valid_in_stage = reader.stage;  // A loop changes the tensor.
      transfer(state.primary, copy, copy.range, reader.copies_before);
    }
    return copy;
  }

  /// A tensor lives on the device of its last writer, unless it belongs on the host.
  TensorCopy allocate_primary(const View& view) {
    const Tensor& tensor = graph_.tensors[view.tensor];
    const int slot = segments_.back().slot;
    const bool is_output = tensor.kind == TensorKind::Output;
    const bool on_host = is_output || tensor.kind == TensorKind::Spilled;
    const int memory_space = on_host ? kHost : device_of(graph_.ops[uses_[view].writer], slot);
    const TensorCopy primary = allocate(memory_space, {0, tensor.bytes()}, /*persistent=*/is_output);
    if (is_output) schedule_.results.push_back({view.tensor, slot, primary.allocation});
    return primary;
  }

  /// Where the current segment writes a view. If the tensor lives elsewhere, the view is copied there afterwards.
  BufferOffset write(const View& view) {
    Segment& segment = segments_.back();
    TensorState& state = state_of(view.tensor);
    if (state.writer_segment < 0) state.primary = allocate_primary(view);
    state.writer_segment = static_cast<int>(segments_.size()) - 1;
    state.copies.clear();
    if (state.primary.memory_space == segment.device) return state.primary.offset_of(view.range());

    TensorCopy local = allocate(segment.device, view.range());
    local.valid_in_stage = segment.stage;
    state.copies.push_back(local);
    if (state.primary.memory_space == kHost) segment.touches_host = true;
    transfer(local, state.primary, local.range, segment.copies_after);
    return {local.allocation};
  }

  /// Appends one copy, or two through the host between devices that are not peers.
  void transfer(const TensorCopy& from, const TensorCopy& to, const ByteRange& range, std::vector<ScheduledOp>& list) {
    const bool is_direct = from.memory_space == kHost || to.memory_space == kHost ||
                           std::ranges::count(devices_[from.memory_space].peers, devices_[to.memory_space].id) > 0;
    if (!is_direct) {
      const TensorCopy staging = allocate(kHost, range, /*persistent=*/true);
      transfer(from, staging, range, list);
      transfer(staging, to, range, list);
      return;
    }
    list.push_back({.action = Action::Copy,
                    .device = from.memory_space == kHost ? to.memory_space : from.memory_space,
                    .slot = segments_.back().slot,
                    .bytes = range.size(),
                    .inputs = {from.offset_of(range)},
                    .output = to.offset_of(range)});
  }

  const Graph& graph_;
  const Placement& placement_;
  std::span<const DeviceProfile> devices_;
  int slots_;
  const Uses uses_;
  const std::vector<int> unit_of_;   // By module.
  std::vector<TensorState> states_;  // By tensor and slot.
  std::vector<Segment> segments_;    // The last is the current one.
  OpSchedule schedule_;
};

}  // namespace

OpSchedule make_op_schedule(const Graph& graph, const Placement& placement, std::span<const DeviceProfile> devices,
                            int slots) {
  return OpScheduler(graph, placement, devices, slots).make();
}

}  // namespace tandem
