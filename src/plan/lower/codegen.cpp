#include "plan/lower/codegen.h"

#include <algorithm>

namespace tandem {
namespace {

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

/// A stage's ring buffer for streamed weight groups. A new one evicts the oldest.
struct Ring {
  ByteRange space;
  int64_t next = space.begin;
  std::vector<std::pair<int, ByteRange>> contents;
  int64_t admitted = 0;

  ByteRange admit(int weight_group, int64_t bytes) {
    if (next + bytes > space.end) next = space.begin;
    const ByteRange range{next, next + bytes};
    next = range.end;
    admitted += bytes;
    std::erase_if(contents, [&](const auto& entry) { return entry.second.overlaps(range); });
    contents.emplace_back(weight_group, range);
    return range;
  }
};

class Emitter {
 public:
  Emitter(Plan& plan, const LoweringState& state, const HostProfile& host) : plan_(plan), state_(state), host_(host) {}

  void emit_stage(int stage) {
    stage_ = stage;
    plan_.stage_starts.push_back(static_cast<int>(plan_.instructions.size()));
    rings_.clear();
    for (int device = 0; device < std::ssize(plan_.devices); ++device) {
      rings_.push_back({state_.rings[device][stage]});
      for (const WeightUse& use : state_.weight_uses[device]) {
        if (!use.address || std::ranges::count(use.stages, stage) == 0) continue;
        load_weights(device, use.weight_group, {*use.address, *use.address + use.bytes});
        plan_.instructions.back().permanent = use.permanent;
      }
    }
    for (const ScheduledOp& step : state_.schedule.stages[stage]) {
      if (step.action == Action::Run) {
        launch(step);
      } else if (step.action == Action::Exchange) {
        exchange(step);
      } else {
        copy(step);
      }
    }
  }

 private:
  Region region(const BufferOffset& position, int64_t bytes) const {
    const Allocation& allocation = state_.schedule.allocations[position.allocation];
    return {allocation.memory_space,
            {allocation.address + position.offset, allocation.address + position.offset + bytes}};
  }

  void load_weights(int device, int weight_group, const ByteRange& range) {
    const WeightGroup& group = plan_.weight_groups[weight_group];
    double rate = plan_.devices[device].profile.rates.upload;
    if (group.source != WeightTier::Host) rate = std::min(rate, host_.disk_rate);
    if (group.bounces) rate = std::min(rate, kBounceRate);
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
    Stream stream = uploads ? Stream::Upload : Stream::Download;
    if (uploads && step.is_exchange) stream = Stream::Exchange;
    // Inputs are tiny. On the upload stream, one that waits for the last step to end would hold up every prefetch.
    if (step.action == Action::Input) stream = Stream::Compute;
    const double latency = step.is_exchange ? rates.copy_seconds : kInstructionSeconds;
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
         .seconds = latency + static_cast<double>(step.bytes) / (uploads ? rates.upload : rates.download)});
  }

  /// Neighbouring transfers of one device and direction are one instruction.
  void exchange(const ScheduledOp& step) {
    const Transfer transfer{region(step.inputs[0], step.bytes), region(step.output, step.bytes)};
    const Rates& rates = plan_.devices[step.device].profile.rates;
    std::vector<Instruction>& all = plan_.instructions;
    if (all.back().action != Action::Exchange || all.back().device != step.device ||
        all.back().transfers.back().to.place != transfer.to.place) {
      all.push_back({.action = Action::Exchange, .device = step.device, .seconds = rates.copy_seconds});
    }
    Instruction& exchange = all.back();
    exchange.transfers.push_back(transfer);
    exchange.reads.push_back(transfer.from);
    exchange.writes.push_back(transfer.to);
    exchange.seconds += static_cast<double>(step.bytes) / (transfer.to.place == kHost ? rates.download : rates.upload);
  }

  /// Where a weight group is for the next op, after loading it if it streams and has left the ring.
  ByteRange locate_weights(int device, int weight_group) {
    const WeightUse& use = state_.weight_uses[device][state_.use_index[device][weight_group]];
    if (use.address) return {*use.address, *use.address + use.bytes};
    Ring& ring = rings_[device];
    for (const auto& [held, range] : ring.contents) {
      if (held == weight_group) return range;
    }
    const ByteRange range = ring.admit(weight_group, use.bytes);
    load_weights(device, weight_group, range);
    int64_t& most = plan_.devices[device].streamed_bytes_per_step;
    if (plan_.graph.stages[stage_].loops) most = std::max(most, ring.admitted);
    return range;
  }

  void launch(const ScheduledOp& step) {
    const Op& op = plan_.graph.ops[step.op];
    const Region output = region(step.output, op.output.range().size());
    Launch launch{.op = step.op, .output = output.range.begin};
    std::array<Region, kMaxInputs> reads{};
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const View& input = op.inputs[i];
      if (plan_.graph.is_weight(input)) {
        const WeightLocation& location = state_.weight_locations[input.tensor];
        reads[i] = {step.device, locate_weights(step.device, location.weight_group)};
        launch.inputs[i] = reads[i].range.begin + location.offset + input.range().begin;
      } else if (input) {
        reads[i] = region(step.inputs[i], input.range().size());
        launch.inputs[i] = reads[i].range.begin;
      }
    }

    Instruction& run = run_for(step);
    run.launches.push_back(launch);
    run.seconds += plan_.devices[step.device].profile.rates.seconds(op);
    run.writes.push_back(output);
    std::ranges::copy_if(reads, std::back_inserter(run.reads),
                         [](const Region& read) { return read.range.size() > 0; });
  }

  /// The Run that an op joins: the latest instruction if that is one of its device and slot, or else a new one.
  Instruction& run_for(const ScheduledOp& step) {
    std::vector<Instruction>& all = plan_.instructions;
    if (step.begins_run || std::ssize(all) == plan_.stage_starts.back() || all.back().action != Action::Run ||
        all.back().device != step.device || all.back().slot != step.slot) {
      all.push_back({.device = step.device, .slot = step.slot, .seconds = kInstructionSeconds});
    }
    return all.back();
  }

  Plan& plan_;
  const LoweringState& state_;
  const HostProfile& host_;
  int stage_ = 0;
  std::vector<Ring> rings_;
};

}  // namespace

void emit_instructions(Plan& plan, const LoweringState& state, const HostProfile& host) {
  Emitter emitter(plan, state, host);
  for (int stage = 0; stage < std::ssize(plan.graph.stages); ++stage) emitter.emit_stage(stage);
  plan.stage_starts.push_back(static_cast<int>(plan.instructions.size()));
  for (Instruction& instruction : plan.instructions) {
    merge(instruction.reads);
    merge(instruction.writes);
  }
  for (const OpSchedule::Result& result : state.schedule.results) {
    const Allocation& allocation = state.schedule.allocations[result.allocation];
    plan.outputs.push_back({result.tensor, result.slot, {allocation.address, allocation.address + allocation.bytes}});
  }
  for (size_t device = 0; device < plan.devices.size(); ++device) {
    for (const WeightUse& use : state.weight_uses[device]) {
      plan.devices[device].resident_weight_bytes += use.address ? use.bytes : 0;
    }
  }
}

}  // namespace tandem
