// A fused graph with one node for each block of ops, which is about a tenth of its size. The estimator works on it.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace tandem {

struct BlockGraph {
  explicit BlockGraph(const Graph& fused);

  /// Consecutive ops of one stage and branch that no placement of the planner's would cut.
  struct Block {
    int module = 0;
    int stage = 0;
    int branch = 0;
    int first_op = 0, end_op = 0;
    /// The most by which the live activations grow while it runs.
    int64_t scratch_bytes = 0;
    std::vector<int> inputs, outputs;  ///< Into `edges`.
    std::vector<int> weight_groups;    ///< Into `weight_groups`.
  };

  /// A computed tensor that more than one block touches.
  struct Edge {
    int64_t bytes = 0;
    int last_writer = 0;
    std::vector<int> readers;
    /// More than one stage touches it.
    bool persistent = false;
  };

  struct Weights {
    int64_t bytes = 0;
    /// As `WeightUse::rows`.
    int64_t rows = 1;
  };

  std::vector<Block> blocks;
  /// Stage i is blocks[stage_starts[i]] up to the next.
  std::vector<int> stage_starts;
  std::vector<Edge> edges;
  std::vector<Weights> weight_groups;
};

}  // namespace tandem
