// Which weights move between the host and a device as one.
#pragma once

#include <vector>

#include "plan/placement.h"

namespace tandem {

struct WeightLocation {
  int weight_group = -1;
  int64_t offset = 0;
};

struct GroupedWeights {
  std::vector<WeightGroup> groups;
  std::vector<WeightLocation> locations;  ///< By tensor.
  std::vector<int64_t> rows;              ///< By group, as `WeightUse::rows`.
};

/// Groups the weights by the block that first uses them. A block's hoisted weights form a group of their own. The
/// graph is not split yet, so that the groups and their ranks are the same under every tiling and mesh.
GroupedWeights group_weights(const Graph& graph, const Placement& placement);

}  // namespace tandem
