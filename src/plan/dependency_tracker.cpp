#include "plan/dependency_tracker.h"

#include <algorithm>

namespace tandem {

DependencyTracker::DependencyTracker(const Plan& plan)
    : plan_(plan),
      places_(plan.devices.size() + 1),
      streams_(plan.devices.size() * kStreams),
      stream_clocks_(streams_ * streams_),
      instruction_clocks_(plan.instructions.size() * streams_) {}

void DependencyTracker::run_stage(int stage, SlotMask slots, const Issue& issue) {
  for (int i = plan_.stage_starts[stage]; i < plan_.stage_starts[stage + 1]; ++i) {
    const int slot = plan_.instructions[i].slot;
    if (slot == kEverySlot || (slots >> slot & 1) != 0) run(i, issue);
  }
}

void DependencyTracker::run(int index, const Issue& issue) {
  const Instruction& instruction = plan_.instructions[index];
  if (instruction.action == Action::LoadWeights && holds(instruction)) return;
  find_waits(instruction);
  // Recorded only after it is issued: a load that throws must not count as done.
  issue(index, waits_);
  record(index);
}

bool DependencyTracker::holds(const Instruction& load) {
  bool held = true;
  memory(load.to.place).each(load.to.range, [&](ByteRange, const Cell& cell) {
    held = held && cell.weight_group == load.weight_group && cell.weight_group_address == load.to.range.begin;
  });
  return held;
}

void DependencyTracker::assume_held(const Instruction& load) {
  memory(load.to.place)
      .assign(load.to.range, {.weight_group = load.weight_group, .weight_group_address = load.to.range.begin});
}

void DependencyTracker::find_waits(const Instruction& instruction) {
  const int own = stream_index(instruction);
  const std::span<int64_t> clock = clock_in(stream_clocks_, own);
  latest_.clear();
  const auto depend_on = [&](const Access& access) {
    if (access.order > clock[access.stream]) latest_.push_back(access);
  };
  for (const Region& region : instruction.reads) {
    memory(region.place).each(region.range, [&](ByteRange, const Cell& cell) { depend_on(cell.write); });
  }
  for (const Region& region : instruction.writes) {
    memory(region.place).each(region.range, [&](ByteRange, const Cell& cell) {
      depend_on(cell.write);
      std::ranges::for_each(cell.reads, depend_on);
    });
  }

  // The later an instruction, the more of the others a wait for it implies.
  std::ranges::sort(latest_, std::greater<>(), &Access::order);
  waits_.clear();
  for (const Access& access : latest_) {
    if (access.order <= clock[access.stream]) continue;
    waits_.push_back(access.instruction);
    std::ranges::transform(clock, clock_in(instruction_clocks_, access.instruction), clock.begin(), std::ranges::max);
  }
}

void DependencyTracker::record(int index) {
  const Instruction& instruction = plan_.instructions[index];
  const Access access{index, stream_index(instruction), ++issued_};
  const std::span<int64_t> clock = clock_in(stream_clocks_, access.stream);
  clock[access.stream] = access.order;
  std::ranges::copy(clock, clock_in(instruction_clocks_, index).begin());
  const auto same_stream = [&](const Access& other) { return other.stream == access.stream; };
  for (const Region& region : instruction.reads) {
    memory(region.place).each(region.range, [&](ByteRange, Cell& cell) {
      std::erase_if(cell.reads, same_stream);
      cell.reads.push_back(access);
    });
  }
  for (const Region& region : instruction.writes) {
    memory(region.place)
        .assign(
            region.range,
            {.write = access, .weight_group = instruction.weight_group, .weight_group_address = region.range.begin});
  }
}

}  // namespace tandem
