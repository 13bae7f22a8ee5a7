// Chooses how devices share some work. It is a pure function of graphs and profiles: it touches no device or file.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "plan/device_map.h"

namespace tandem {

struct Workload {
  /// The hoisted graph of one image, with its CFG branches as one batch or apart.
  std::function<const Graph&(bool cfg_parallel)> graph;
  int cfg_branches = 1;
  /// How many steps each loop takes.
  std::vector<int> model_calls = {1};
  int images = 1;
};

enum class Mode {
  Auto,          ///< Whatever is predicted to be fastest.
  Replicate,     ///< Every device, or every group, makes images of its own.
  Shard,         ///< Interleaved over every device of a group.
  BalancedLow0,  ///< The same, with as little as can be on the first device: accelerate's balanced_low_0.
  Sequential,    ///< Fill the devices in order.
  Rows,          ///< A band of each image on every device of a group.
  Map,           ///< As `Policy::map` says.
};

/// How groups share images.
enum class Balance {
  /// Whichever group is free takes the next image.
  LeastLoaded,
  /// Image i goes to group i modulo the number of groups.
  RoundRobin,
  /// As LeastLoaded, but a slow group leaves the last images to faster ones that would finish them all sooner.
  SoonestFinish,
};

struct Policy {
  Mode mode = Mode::Auto;
  /// Devices in each group. Zero leaves it to the mode.
  int group_size = 0;
  std::vector<std::string> no_split;
  std::optional<DeviceMap> map;
  Balance balance = Balance::SoonestFinish;
  /// Stop at the first plan that fits, however slow.
  bool any_plan = false;
};

enum class Strategy { Whole, GuidanceSplit, Interleaved, Placed, Rows };

/// Devices that work on the same images.
struct Group {
  Strategy strategy = Strategy::Whole;
  Placement placement;
  std::shared_ptr<const Plan> plan;
  /// The predicted time of i + 1 images side by side.
  std::vector<double> seconds;

  std::vector<int> ids() const { return plan->device_ids(); }
  bool streams() const;
  double images_per_second() const { return static_cast<double>(seconds.size()) / seconds.back(); }
};

/// Groups that share out some of the images. The next wave begins when they have all finished.
struct Wave {
  std::vector<Group> groups;
  int images = 0;
  double seconds = 0;
};

struct Deployment {
  std::vector<Wave> waves;
  /// Why, in sentences for people.
  std::vector<std::string> reasons;

  double seconds() const;
};

struct Infeasible {
  /// The least limit, the same on every device, under which the work would fit. Zero if the host's limit allows none.
  int64_t minimum_bytes = 0;

  /// The way that asks least of the devices, among those that need more of the host than its limit.
  struct WithMoreHost {
    /// Zero where the devices' limits are enough.
    int64_t device_bytes = 0;
    int64_t host_bytes = 0;

    auto operator<=>(const WithMoreHost&) const = default;
  };
  std::optional<WithMoreHost> with_more_host;
};

/// Every plan that it returns has passed the verifier.
std::variant<Deployment, Infeasible> choose_plan(const Workload& work, std::span<const DeviceProfile> devices,
                                                 const HostProfile& host, const Policy& policy);

/// Whether `choose_plan` would find a plan, and much sooner than it.
bool fits(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host, const Policy& policy);

}  // namespace tandem
