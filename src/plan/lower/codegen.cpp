#include "plan/lower/codegen.h"

#include <algorithm>

namespace tandem {
namespace {

/// What the driver and the streams take for each instruction, whatever its size.
constexpr double kInstructionSeconds = 15e-6;

/// Sorts regions, and joins those that touch.
void merge(std::vector<Region>& regions) {
  std::ranges::sort(regions);
  size_t kept = 0;
  for (const Region& region : regions) {
    if (kept > 0 && regions[kept - 1].place == region.place && region.range.begin <= regions[kept - 1].range.end) {
      regions[kept - 1].range.end = std::max(regions[kept - 1].range.end, region.range.end);
    } else {
      regions[kept++] = region;
    }
  }
  regions.resize(kept);
}

/// Streamed weight groups take their turns in a stage's ring, first in and first out.
struct Ring {
  ByteRange space;
  int64_t next = space.begin;
  std::vector<std::pair<int, ByteRange>> contents;
  int64_t admitted = 0;

  ByteRange admit(int weight_group, int64_t bytes) {
    if (next + bytes > space.end) next = space.begin;
    const ByteRange slot{next, next + bytes};
    next = slot.end;
    admitted += bytes;
    std::erase_if(contents, [&](const auto& entry) { return entry.second.overlaps(slot); });
    contents.emplace_back(weight_group, slot);
    return slot;
  }
};

class Emitter {
 public:
  Emitter(Plan& plan, const LoweringState& draft, const HostProfile& host) : plan_(plan), draft_(draft), host_(host) {}

  void emit_stage(int stage) {
    stage_ = stage;
    plan_.stage_starts.push_back(static_cast<int>(plan_.instructions.size()));
    rings_.clear();
    for (int device = 0; device < std::ssize(plan_.devices); ++device) {
      rings_.push_back({draft_.rings[device][stage]});
      for (const WeightUse& demand : draft_.weight_uses[device]) {
        if (!demand.address || std::ranges::count(demand.stages, stage) == 0) continue;
        fetch(device, demand.weight_group, {*demand.address, *demand.address + demand.bytes});
        plan_.instructions.back().permanent = demand.permanent;
      }
    }
    for (const ScheduledOp& step : draft_.timeline.stages[stage])
      step.action == Action::Run ? launch(step) : copy(step);
  }

 private:
  Region region(const BufferOffset& spot, int64_t bytes) const {
    const Allocation& block = draft_.timeline.blocks[spot.block];
    return {block.place, {block.address + spot.offset, block.address + spot.offset + bytes}};
  }

  void fetch(int device, int weight_group, const ByteRange& range) {
    const double link = plan_.devices[device].profile.rates.upload;
    const double rate =
        plan_.weight_groups[weight_group].source == WeightTier::Host ? link : std::min(link, host_.disk_rate);
    plan_.instructions.push_back({.action = Action::LoadWeights,
                                  .device = device,
                                  .stream = Stream::Upload,
                                  .slot = kEverySlot,
                                  .to = {device, range},
                                  .weight_group = weight_group,
                                  .writes = {{device, range}},
                                  .seconds = kInstructionSeconds + static_cast<double>(range.size()) / rate});
  }

  void copy(const ScheduledOp& step) {
    const Region from = region(step.inputs[0], step.bytes);
    const Region to = region(step.output, step.bytes);
    const Rates& rates = plan_.devices[step.device].profile.rates;
    const bool uploads = from.place == kHost;
    // Inputs are tiny. On the upload stream, one that waits for the last step to end would hold up every prefetch.
    const Stream stream = step.action == Action::Input ? Stream::Compute : uploads ? Stream::Upload : Stream::Download;
    plan_.instructions.push_back(
        {.action = step.action,
         .device = step.device,
         .stream = stream,
         .slot = step.slot,
         .from = from,
         .to = to,
         .tensor = step.tensor,
         .reads = {from},
         .writes = {to},
         .seconds = kInstructionSeconds + static_cast<double>(step.bytes) / (uploads ? rates.upload : rates.download)});
  }

  /// Where a weight group is for the next op, after a fetch if it streams and has left the ring.
  ByteRange bring(int device, int weight_group) {
    const WeightUse& demand = draft_.weight_uses[device][draft_.demand_of[device][weight_group]];
    if (demand.address) return {*demand.address, *demand.address + demand.bytes};
    Ring& ring = rings_[device];
    for (const auto& [held, slot] : ring.contents) {
      if (held == weight_group) return slot;
    }
    const ByteRange slot = ring.admit(weight_group, demand.bytes);
    fetch(device, weight_group, slot);
    int64_t& most = plan_.devices[device].streamed_bytes_per_step;
    if (plan_.graph.stages[stage_].loops) most = std::max(most, ring.admitted);
    return slot;
  }

  void launch(const ScheduledOp& step) {
    const Op& op = plan_.graph.ops[step.op];
    const Region output = region(step.output, op.output.range().size());
    Launch launch{.op = step.op, .output = output.range.begin};
    std::array<Region, kMaxInputs> reads{};
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const View& input = op.inputs[i];
      if (plan_.graph.is_weight(input)) {
        const WeightHome& home = draft_.homes[input.tensor];
        reads[i] = {step.device, bring(step.device, home.weight_group)};
        launch.inputs[i] = reads[i].range.begin + home.offset + input.range().begin;
      } else if (input) {
        reads[i] = region(step.inputs[i], input.range().size());
        launch.inputs[i] = reads[i].range.begin;
      }
    }

    Instruction& run = open_run(step);
    run.launches.push_back(launch);
    run.seconds += plan_.devices[step.device].profile.rates.seconds(op);
    run.writes.push_back(output);
    std::ranges::copy_if(reads, std::back_inserter(run.reads),
                         [](const Region& read) { return read.range.size() > 0; });
  }

  /// Ops join the Run before them unless something has come between.
  Instruction& open_run(const ScheduledOp& step) {
    std::vector<Instruction>& all = plan_.instructions;
    if (step.begins_run || std::ssize(all) == plan_.stage_starts.back() || all.back().action != Action::Run ||
        all.back().device != step.device || all.back().slot != step.slot) {
      all.push_back({.device = step.device, .slot = step.slot, .seconds = kInstructionSeconds});
    }
    return all.back();
  }

  Plan& plan_;
  const LoweringState& draft_;
  const HostProfile& host_;
  int stage_ = 0;
  std::vector<Ring> rings_;
};

}  // namespace

void emit_instructions(Plan& plan, const LoweringState& draft, const HostProfile& host) {
  Emitter emitter(plan, draft, host);
  for (int stage = 0; stage < std::ssize(plan.graph.stages); ++stage) emitter.emit_stage(stage);
  plan.stage_starts.push_back(static_cast<int>(plan.instructions.size()));
  for (Instruction& instruction : plan.instructions) {
    merge(instruction.reads);
    merge(instruction.writes);
  }
  for (const OpSchedule::Result& result : draft.timeline.results) {
    const Allocation& block = draft.timeline.blocks[result.block];
    plan.outputs.push_back({result.tensor, result.slot, {block.address, block.address + block.bytes}});
  }
  for (size_t device = 0; device < plan.devices.size(); ++device) {
    for (const WeightUse& demand : draft.weight_uses[device]) {
      plan.devices[device].resident_weight_bytes += demand.address ? demand.bytes : 0;
    }
  }
}

}  // namespace tandem
