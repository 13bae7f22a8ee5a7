// One way for a group of devices to make images, and the meshes that a group can form.
#pragma once

#include <optional>

#include "plan/search/estimator.h"

namespace tandem {

struct Candidate {
  Mesh mesh;
  /// A device map, or filling the devices in order, places its modules. Then `mesh` says nothing.
  bool is_placed = false;
  /// Each CFG branch has ops of its own, whether or not it has devices of its own.
  bool cfg_parallel = false;
  int slots = 1;
  /// Set where it splits rows, which with `mesh.rows` of 1 are only the autoencoder's.
  std::optional<Gathering> gathering;
  /// For stages, as in `Interleaving`.
  std::vector<double> shares;
  int virtual_stages = 1;
  /// Blocks and bands are weighed by fixed rates, and not by those measured on the group's devices.
  bool at_fixed_rates = false;
  int ring_weight_groups = PlanOptions().ring_weight_groups;
  /// Lowering tries `Estimator::tilings` from this one on.
  size_t first_tiling = 0;

  /// Empty once it is known not to fit, or to be slower than another that has been lowered.
  std::optional<Forecast> forecast;

  struct Lowered {
    std::shared_ptr<const Plan> plan;
    Placement placement;
    /// For each device of the plan, its position among the members. Those without work are left out.
    std::vector<int> positions;
    /// For each device of the plan, where its permanent weights lie, in order.
    std::vector<std::vector<ByteRange>> permanent_ranges;
  };
  std::optional<Lowered> lowered;

  Strategy strategy() const;
};

/// By playing its plan on clocks.
Forecast forecast_of(const Candidate::Lowered& lowered, const HostProfile& host, std::span<const int> model_calls);

/// Every mesh of so many devices. Those with fewer stages come first, and among them those that split the CFG branches.
std::vector<Mesh> meshes_of(int devices, int cfg_branches);

/// The candidates that split rows on a mesh, without their shares. Each has one image in flight.
std::vector<Candidate> row_candidates(const Mesh& mesh, int cfg_branches);

/// The pipelines worth trying with a stage on each device, without their shares.
std::vector<Candidate> pipeline_candidates(int devices, int cfg_branches, int slots);

}  // namespace tandem
