// Rewrites of a graph that keep what it computes. They run in this order, with placement between hoist and fuse.
#pragma once

#include <functional>

#include "graph/capabilities.h"
#include "graph/graph.h"

namespace tandem {

/// Moves each op of a loop that gives the same result in every step to the end of the stage before the loop.
void hoist(Graph& graph);

/// Replaces simple ops by fused ones, where they share a site and `allowed` permits it there. Each Linear with
/// an fp8 weight comes out with an fp8 input.
void fuse(Graph& graph, const std::function<Fusions(int site)>& allowed);

struct RowTiling {
  /// Images larger than this are computed a few rows at a time, in pieces of about this size.
  int64_t tile_bytes = 0;
  /// Images larger than this wait in host memory between their uses.
  int64_t spill_bytes = 0;

  auto operator<=>(const RowTiling&) const = default;
};

/// Cuts the large images of the stages that do not loop into bands of rows. Convolutions read a halo, and a
/// GroupNorm gathers the statistics of every band before it scales any, so the result has no seams.
void tile_rows(Graph& graph, const RowTiling& tiling);

}  // namespace tandem
