// Which device computes each module, and the ways of deciding that. Addresses and order come later.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/passes.h"
#include "plan/plan.h"

namespace tandem {

struct Site {
  /// An index into the group. Where rows are split, it counts runs of `RowPlacement::bands` devices.
  int device = 0;
  /// Host or Disk keeps the weights off the device even where they would fit.
  WeightTier storage = WeightTier::Checkpoint;

  auto operator<=>(const Site&) const = default;
};

/// Each site is several devices, which share the rows of its images. The autoencoder's rows are shared by all devices.
struct RowPlacement {
  int bands = 1;
  /// By device. Bands are in proportion to these.
  std::vector<double> speeds;
  Gathering gathering = Gathering::Keys;
  /// By module: which device of its site runs those of its ops outside the loops that are not split. The text encoders
  /// are nearly all weights, so every device holds or loads a part. Empty leaves them all to the first.
  std::vector<int> band_of_module;

  int band_for(int module) const { return band_of_module.empty() ? 0 : band_of_module[module]; }
};

struct Placement {
  /// By module. Empty puts everything on the first device.
  std::vector<Site> modules;
  /// Each branch has sites of its own, after those of the branch before: the guidance split, or CFG parallelism.
  bool splits_branches = false;
  int sites_per_branch = 1;
  /// Each slot runs the last stage one device further on, so that images that end together decode side by side.
  bool rotates_last_stage = false;
  std::optional<RowPlacement> rows;

  Site site_of(const Op& op) const;
  int bands() const { return rows ? rows->bands : 1; }
  Mesh mesh(size_t devices) const;
};

struct Interleaving {
  /// Each device's part of a step's time.
  std::vector<double> shares;
  /// How many times a branch passes through all the devices in a step.
  int rounds = 1;
  /// Classes of module to keep whole, besides the blocks.
  std::vector<std::string> no_split;
};

/// The units of a graph, which are its modules that must not be cut, weighed once for any number of placements.
class Partitioner {
 public:
  Partitioner(const Graph& graph, const Rates& rates, std::span<const std::string> no_split);

  /// As the functions of these names below.
  Placement interleave(std::span<const double> shares, int rounds);
  Placement fill_in_order(std::span<const int64_t> capacity);

 private:
  struct Unit {
    int module = 0;
    int stage = 0;  ///< The loop that it runs in, or else the first stage that uses it.
    double seconds = 0;
    double weight_bytes = 0;
    int device = 0;
  };

  static void partition(std::span<Unit> units, double Unit::* size, std::span<const double> shares, int rounds);
  Placement placement() const;

  std::vector<Stage> stages_;
  std::vector<int> unit_of_;  // By module.
  std::vector<Unit> units_;   // By stage, and then in the order of their first ops.
};

/// Cuts the loop into segments that alternate between the devices: interleaved pipeline parallelism.
Placement interleave(const Graph& graph, const Rates& rates, const Interleaving& how);

/// Gives each device modules in the model's order until their weights reach its `capacity`. The last takes the rest.
Placement fill_in_order(const Graph& graph, std::span<const int64_t> capacity, std::span<const std::string> no_split);

}  // namespace tandem
