// Estimates a plan's time and memory without lowering it, so that the search can rank thousands of candidates. Nothing
// is promised on an estimate: whatever is chosen is lowered first.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "plan/lower/lower.h"
#include "plan/search/planner.h"

namespace tandem {

/// What the planner needs to know of a group's plan, whether estimated or lowered.
struct Forecast {
  /// The time of i + 1 images side by side.
  std::vector<double> seconds;
  bool streams = false;
  /// Some weights make way for others, and are loaded again for each image.
  bool reloads = false;
  /// As `Plan::fixed_host_bytes`.
  int64_t host_bytes = 0;
  /// The weights that are loaded once, on all its devices.
  int64_t permanent_bytes = 0;
  /// What its loops take of the links and the disk that all groups share, for each batch of images in flight.
  double shared_link_seconds = 0, disk_seconds = 0;
};

class Estimator {
 public:
  /// All three must outlive it.
  Estimator(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host);
  Estimator(const Estimator&) = delete;
  Estimator& operator=(const Estimator&) = delete;
  ~Estimator();

  /// The ways to tile large images, each needing less memory than the one before.
  std::span<const std::optional<RowTiling>> tilings() const { return tilings_; }
  /// The index of the last of those that the host has memory for, or else 0.
  size_t finest_tiling_for_host();

  struct Estimate {
    Forecast forecast;
    /// The first of `tilings()` that may fit.
    size_t tiling = 0;
  };
  /// Empty where it clearly does not fit. `members` are indices into the devices, in the plan's order, and
  /// `options.tiling` is ignored. The time of fewer images than slots is left at zero unless `every_count` is set.
  std::optional<Estimate> estimate(std::span<const int> members, bool cfg_parallel, const PlanOptions& options,
                                   bool every_count);
  /// The most by which any member's needs exceed its limit with this tiling. Negative where all have room to spare.
  int64_t shortfall(std::span<const int> members, bool cfg_parallel, const PlanOptions& options, size_t tiling);

 private:
  struct FusedGraph;
  struct TiledGraph;
  class PlacedGraph;

  /// These two are made on first use.
  const FusedGraph& fused(bool cfg_parallel);
  const TiledGraph& tiled(size_t tiling);

  const Workload& work_;
  std::span<const DeviceProfile> devices_;
  const HostProfile& host_;
  std::vector<std::optional<RowTiling>> tilings_;
  std::array<std::unique_ptr<FusedGraph>, 2> fused_;
  std::vector<std::unique_ptr<TiledGraph>> tiled_;
};

}  // namespace tandem
