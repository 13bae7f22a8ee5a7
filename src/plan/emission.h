// The last part of assembly: steps with addresses become instructions, with fetches where weights are needed.
#pragma once

#include "plan/residence.h"
#include "plan/timeline.h"

namespace tandem {

struct WeightHome {
  int bundle = -1;
  int64_t offset = 0;
};

struct Draft {
  Timeline timeline;
  std::vector<WeightHome> homes;              ///< By tensor.
  std::vector<std::vector<Demand>> demands;   ///< By device.
  std::vector<std::vector<int>> demand_of;    ///< By device and bundle.
  std::vector<std::vector<ByteRange>> rings;  ///< By device and stage.
};

/// Fills in the plan's instructions, its outputs, and each device's figures for weights.
void emit_instructions(Plan& plan, const Draft& draft, const HostProfile& host);

}  // namespace tandem
