// The last part of assembly: steps with addresses become instructions, with fetches where weights are needed.
#pragma once

#include "plan/lower/op_schedule.h"
#include "plan/lower/residency.h"

namespace tandem {

struct WeightHome {
  int weight_group = -1;
  int64_t offset = 0;
};

struct LoweringState {
  OpSchedule timeline;
  std::vector<WeightHome> homes;                    ///< By tensor.
  std::vector<std::vector<WeightUse>> weight_uses;  ///< By device.
  std::vector<std::vector<int>> demand_of;          ///< By device and weight group.
  std::vector<std::vector<ByteRange>> rings;        ///< By device and stage.
};

/// Fills in the plan's instructions, its outputs, and each device's figures for weights.
void emit_instructions(Plan& plan, const LoweringState& draft, const HostProfile& host);

}  // namespace tandem
