#include "plan/dependency_tracker.h"

#include <algorithm>

namespace tandem {

DependencyTracker::DependencyTracker(const Plan& plan)
    : plan_(plan),
      places_(plan.devices.size() + 1),
      waited_for_(plan.devices.size() * kStreams, std::vector<int64_t>(plan.devices.size() * kStreams)) {}

void DependencyTracker::run_stage(int stage, SlotMask slots, const Issue& issue) {
  for (int i = plan_.stage_starts[stage]; i < plan_.stage_starts[stage + 1]; ++i) {
    const int slot = plan_.instructions[i].slot;
    if (slot == kEverySlot || (slots >> slot & 1) != 0) run(i, issue);
  }
}

void DependencyTracker::run(int index, const Issue& issue) {
  const Instruction& instruction = plan_.instructions[index];
  if (instruction.action == Action::LoadWeights && holds(instruction)) return;
  // Recorded only after it is issued: a load that throws must not count as done.
  issue(index, waits_of(instruction));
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

std::vector<int> DependencyTracker::waits_of(const Instruction& instruction) {
  std::vector<Access> latest(waited_for_.size());
  const auto depend_on = [&](const Access& access) {
    if (access.instruction < 0) return;
    Access& known = latest[stream_index(plan_.instructions[access.instruction])];
    if (access.order > known.order) known = access;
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

  std::vector<int> waits;
  const int own = stream_index(instruction);
  for (int stream = 0; stream < std::ssize(latest); ++stream) {
    if (stream == own || latest[stream].order <= waited_for_[own][stream]) continue;
    waited_for_[own][stream] = latest[stream].order;
    waits.push_back(latest[stream].instruction);
  }
  return waits;
}

void DependencyTracker::record(int index) {
  const Instruction& instruction = plan_.instructions[index];
  const Access access{index, ++issued_};
  const auto same_stream = [&](const Access& other) {
    return stream_index(plan_.instructions[other.instruction]) == stream_index(instruction);
  };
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
