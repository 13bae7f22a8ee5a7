// Turns a graph and a set of options into a Plan, or says how much memory that would take. It chooses nothing itself.
#pragma once

#include <optional>
#include <span>

#include "graph/passes.h"
#include "plan/placement.h"

namespace tandem {

struct PlanOptions {
  Placement placement;
  /// One, where the placement splits rows.
  int slots = 1;
  std::optional<RowTiling> tiling;
  int ring_weight_groups = 4;
};

/// The least memory that a set of options needs, with every weight streamed.
struct MemoryNeeds {
  /// By device, context included.
  std::vector<int64_t> in_loops, elsewhere;
  int64_t host_bytes = 0;

  int64_t device_bytes(size_t device) const { return std::max(in_loops[device], elsewhere[device]); }
};

struct LoweringResult {
  MemoryNeeds needs;
  /// Empty where a limit is below the needs.
  std::optional<Plan> plan;
};

/// The first step of `lower`.
Graph fused_for(Graph graph, std::span<const DeviceProfile> devices, const Placement& placement);

/// `graph` has been hoisted. This places it, fuses, splits and tiles, orders, and gives everything an address.
LoweringResult lower(Graph graph, std::span<const DeviceProfile> devices, const HostProfile& host,
                     const PlanOptions& options);

}  // namespace tandem
