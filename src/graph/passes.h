// Rewrites of a graph that keep what it computes. They run in this order, with placement between hoist and fuse.
#pragma once

#include <functional>
#include <optional>

#include "graph/capabilities.h"
#include "graph/rows.h"

namespace tandem {

/// Moves each op of a loop that gives the same result in every step to the end of the stage before the loop.
void hoist(Graph& graph);

/// Replaces simple ops by fused ones, where they share a site and `allowed` permits it there. Each Linear that
/// multiplies in eight bits comes out with such an input.
void fuse(Graph& graph, const std::function<Fusions(int site)>& allowed);

struct RowTiling {
  /// Images larger than this are computed a few rows at a time, in pieces of about this size.
  int64_t tile_bytes = 0;
  /// Images larger than this wait in host memory between their uses.
  int64_t spill_bytes = 0;

  auto operator<=>(const RowTiling&) const = default;
};

/// The sites that share an op's rows, from the top of the image down.
struct Bands {
  std::vector<int> sites;
  std::vector<double> speeds;
  Gathering gathering = Gathering::Keys;
};

struct RowSplit {
  /// For the stages that do not loop.
  std::optional<RowTiling> tiling;
  /// Null, or a null result, leaves an op at its site.
  std::function<const Bands*(const Op&)> bands_of;
};

/// Cuts images by rows: into a band for each of several sites, and a large band into tiles that follow one another.
/// Convolutions read a halo, a GroupNorm merges the statistics of every piece, and attention sees every key, so the
/// result has no seams. The pieces read and write parts of the same tensors: moving those is left to the plan.
void split_rows(Graph& graph, const RowSplit& split);

}  // namespace tandem
