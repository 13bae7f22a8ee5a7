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
};

/// Groups the weights by the block that first uses them. A block's hoisted weights form a group of their own.
GroupedWeights group_weights(const Graph& graph, const Placement& placement);

/// The rows that an op multiplies by its weight. A sub-pixel convolution counts as the one that it replaces, so that
/// weights rank alike at every size.
int64_t rows_of(const Op& op);

}  // namespace tandem
