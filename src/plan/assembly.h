// Turns a graph and a set of choices into a Plan, or says how much memory that would take. It chooses nothing itself.
#pragma once

#include <optional>
#include <span>

#include "graph/passes.h"
#include "plan/placement.h"

namespace tandem {

struct Choices {
  Placement placement;
  int seats = 1;
  std::optional<Banding> banding;
  int ring_bundles = 4;
};

/// The least that a set of choices needs, with every weight streamed.
struct Needs {
  /// By device, context included.
  std::vector<int64_t> in_loops, elsewhere;
  int64_t host_bytes = 0;

  int64_t device_bytes(size_t device) const { return std::max(in_loops[device], elsewhere[device]); }
};

struct Assembly {
  Needs needs;
  /// Empty where a limit is below the needs.
  std::optional<Plan> plan;
};

/// `graph` has been hoisted. This places it, fuses, bands, orders, and gives everything an address.
Assembly assemble(Graph graph, std::span<const DeviceProfile> devices, const HostProfile& host, const Choices& choices);

}  // namespace tandem
