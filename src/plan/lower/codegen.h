// The last part of lowering: scheduled ops with addresses become instructions, and weights are loaded where needed.
#pragma once

#include "plan/lower/op_schedule.h"
#include "plan/lower/residency.h"

namespace tandem {

struct WeightLocation {
  int weight_group = -1;
  int64_t offset = 0;
};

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
