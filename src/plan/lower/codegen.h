// The last part of lowering: scheduled ops with addresses become instructions, and weights are loaded where needed.
#pragma once

#include "plan/lower/op_schedule.h"
#include "plan/lower/residency.h"
#include "plan/lower/weight_groups.h"

namespace tandem {

/// What the driver and the streams take for each instruction, whatever its size.
constexpr double kInstructionSeconds = 15e-6;

struct LoweringState {
  OpSchedule schedule;
  std::vector<WeightLocation> weight_locations;     ///< By tensor.
  std::vector<std::vector<WeightUse>> weight_uses;  ///< By device.
  std::vector<std::vector<int>> use_index;          ///< By device and weight group: into `weight_uses`.
  std::vector<std::vector<ByteRange>> rings;        ///< By device and stage.
};

/// Fills in the plan's instructions, its outputs, and each device's figures for weights.
void emit_instructions(Plan& plan, const LoweringState& state, const HostProfile& host);

}  // namespace tandem
