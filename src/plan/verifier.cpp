#include "plan/verifier.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/format.h"
#include "plan/dependency_tracker.h"

namespace tandem {
namespace {

/// What a byte holds: which write of which tensor, and at what address that tensor's first byte would be.
struct Content {
  TensorId tensor = -1;
  int slot = kEverySlot;
  int64_t origin = 0;
  int64_t write_start = 0;
  int64_t version = 0;
};

/// An instruction's position in its stream.
struct Tick {
  int stream = 0;
  int64_t count = 0;
};

struct Cell {
  Content content;
  Tick written;
  std::vector<Tick> reads;
};

class Simulation {
 public:
  explicit Simulation(const Plan& plan)
      : plan_(plan),
        dependencies_(plan),
        places_(plan.devices.size() + 1),
        clocks_(plan.devices.size() * kStreams, Clock(plan.devices.size() * kStreams)),
        events_(plan.instructions.size()) {}

  void run_stage(int stage, SlotMask slots) {
    dependencies_.run_stage(stage, slots, [this](int index, std::span<const int> waits) { run(index, waits); });
  }

  void check_outputs(SlotMask slots) {
    for (const Output& output : plan_.outputs) {
      if ((slots >> output.slot & 1) == 0) continue;
      memory({kHost, output.range}).each(output.range, [&](ByteRange, const Cell& cell) {
        expect(cell.content, output.tensor, output.slot, output.range.begin);
      });
    }
  }

 private:
  /// For each stream, how many of its instructions are known to have finished: a vector clock.
  using Clock = std::vector<int64_t>;

  [[noreturn]] void fail(std::string_view fault) const {
    throw Error("internal error, the plan is unsafe: instruction {}{} {}", index_,
                op_ != nullptr ? formatted(" ({} of {})", name_of(op_->kind), plan_.graph.path(*op_)) : "", fault);
  }

  void run(int index, std::span<const int> waits) {
    const Instruction& instruction = plan_.instructions[index];
    index_ = index;
    op_ = nullptr;
    stream_ = stream_index(instruction);
    Clock& clock = clocks_[stream_];
    for (const int other : waits) {
      if (events_[other].empty()) fail("waits for one that was never issued: a deadlock");
      std::ranges::transform(clock, events_[other], clock.begin(), std::ranges::max);
    }
    ++clock[stream_];
    events_[index] = clock;

    if (instruction.action == Action::Run) {
      for (const Launch& each : instruction.launches) launch(instruction, each);
      return;
    }
    if (instruction.action == Action::Exchange) {
      for (const Transfer& each : instruction.transfers) copy(instruction.device, each);
      return;
    }
    if (instruction.action == Action::Copy) return copy(instruction.device, {instruction.from, instruction.to});
    if (instruction.to.place != instruction.device) fail("copies another device's memory");
    if (instruction.action == Action::LoadWeights) load_weights(instruction);
    if (instruction.action == Action::Input) {
      store(instruction.from, {});
      define(instruction.to, instruction.tensor, instruction.slot, 0);
    }
  }

  void launch(const Instruction& run, const Launch& launch) {
    op_ = &plan_.graph.ops[launch.op];
    const Region output{run.device, {launch.output, launch.output + op_->output.range().size()}};
    for (size_t i = 0; i < op_->inputs.size(); ++i) {
      const View& view = op_->inputs[i];
      if (!view) continue;
      const Region input{run.device, {launch.inputs[i], launch.inputs[i] + view.range().size()}};
      if (input.range.overlaps(output.range)) fail("overwrites its own input");
      load(input, [&](ByteRange, const Content& content) {
        expect(content, view.tensor, plan_.graph.is_weight(view) ? kEverySlot : run.slot,
               input.range.begin - view.range().begin);
      });
    }
    define(output, op_->output.tensor, run.slot, op_->output.range().begin);
  }

  void copy(int device, const Transfer& transfer) {
    const auto& [from, to] = transfer;
    if ((from.place == kHost ? to : from).place != device) fail("copies another device's memory");
    const int64_t shift = to.range.begin - from.range.begin;
    if (to.range.size() != from.range.size()) fail("copies between unequal regions");
    std::vector<std::pair<ByteRange, Content>> pieces;
    load(from, [&](ByteRange piece, const Content& content) { pieces.emplace_back(piece, content); });
    for (auto& [piece, content] : pieces) {
      content.origin += shift;
      store({to.place, {piece.begin + shift, piece.end + shift}}, content);
    }
  }

  void load_weights(const Instruction& instruction) {
    const WeightGroup& weight_group = plan_.weight_groups[instruction.weight_group];
    if (instruction.to.range.size() != weight_group.bytes) fail("fetches into a region of another size");
    store(instruction.to, {});
    for (size_t i = 0; i < weight_group.weights.size(); ++i) {
      const int64_t begin = instruction.to.range.begin + weight_group.offsets[i];
      define({instruction.device, {begin, begin + plan_.graph.tensors[weight_group.weights[i]].bytes()}},
             weight_group.weights[i], kEverySlot, 0);
    }
  }

  /// Writes the part of a tensor that starts `start` bytes into it. Older copies of a computed part become stale.
  void define(const Region& region, TensorId tensor, int slot, int64_t start) {
    int64_t& version = versions_[{tensor, slot, start}];
    version += op_ != nullptr ? 1 : 0;
    store(region, {tensor, slot, region.range.begin - start, start, version});
  }

  void expect(const Content& content, TensorId tensor, int slot, int64_t origin) const {
    if (content.tensor < 0) fail("needs a tensor that no earlier instruction has brought: a deadlock");
    if (content.tensor != tensor || content.slot != slot || content.origin != origin) {
      fail("finds another tensor in place of its own: they overlap");
    }
    if (content.version != versions_.at({tensor, slot, content.write_start})) fail("reads a stale copy");
  }

  RangeMap<Cell>& memory(const Region& region) {
    const int64_t end = region.place == kHost ? plan_.host_bytes : plan_.devices.at(region.place).workspace.begin;
    if (!ByteRange{0, end}.contains(region.range)) fail("reaches outside its arena");
    return places_[region.place + 1];
  }

  void require_finished(const Tick& tick) const {
    if (clocks_[stream_][tick.stream] < tick.count) fail("races with another stream");
  }

  template <class Visit>
  void load(const Region& region, Visit visit) {
    memory(region).each(region.range, [&](ByteRange piece, Cell& cell) {
      require_finished(cell.written);
      visit(piece, cell.content);
      std::erase_if(cell.reads, [&](const Tick& read) { return read.stream == stream_; });
      cell.reads.push_back({stream_, clocks_[stream_][stream_]});
    });
  }

  void store(const Region& region, const Content& content) {
    memory(region).each(region.range, [&](ByteRange, const Cell& cell) {
      require_finished(cell.written);
      for (const Tick& read : cell.reads) require_finished(read);
    });
    memory(region).assign(region.range, {content, {stream_, clocks_[stream_][stream_]}, {}});
  }

  const Plan& plan_;
  DependencyTracker dependencies_;
  std::vector<RangeMap<Cell>> places_;
  std::vector<Clock> clocks_;  // By stream.
  std::vector<Clock> events_;  // By instruction, as of its latest run.
  std::map<std::tuple<TensorId, int, int64_t>, int64_t> versions_;

  int index_ = 0;
  int stream_ = 0;
  const Op* op_ = nullptr;
};

}  // namespace

void verify(const Plan& plan) {
  for (const DevicePlan& device : plan.devices) {
    if (device.planned_bytes() > device.profile.limit_bytes || device.workspace.end > device.arena_bytes) {
      throw Error("internal error, the plan is unsafe: device {} is over its limit", device.profile.id);
    }
  }
  Simulation simulation(plan);
  const int stages = static_cast<int>(plan.graph.stages.size());
  const SlotMask all = first_slots(plan.slots);
  const auto make_images = [&](SlotMask slots, const auto& between_steps) {
    for (int stage = 0; stage < stages; ++stage) {
      simulation.run_stage(stage, slots);
      if (!plan.graph.stages[stage].loops) continue;
      between_steps();
      simulation.run_stage(stage, slots);
    }
    simulation.check_outputs(slots);
  };
  // The second round starts from what the first left behind. In it, the other slots come and go while the first waits.
  make_images(all, [] {});
  make_images(1, [&] {
    if (all != 1) make_images(all - 1, [] {});
  });
}

}  // namespace tandem
