// The fastest plan for one given group of devices. Which devices form groups is the planner's question.
#pragma once

#include <limits>
#include <optional>
#include <tuple>

#include "plan/lower/lower.h"
#include "plan/search/planner.h"

namespace tandem {

class GroupSearch {
 public:
  /// All four must outlive it.
  GroupSearch(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host,
              const Policy& policy);

  /// `members` are indices into the devices, and `slots` is how many images are in flight. Empty where nothing fits.
  std::optional<Group> best(const std::vector<int>& members, int slots);

  /// The predicted seconds of one step of the loop on a device that holds every weight.
  double step_seconds(int device) const { return step_seconds_[device]; }
  /// The least needs among all that it has tried.
  const Infeasible& least_needs() const { return least_; }

 private:
  struct Candidate {
    Strategy strategy = Strategy::Whole;
    bool cfg_parallel = false;
    PlanOptions choices;
  };
  using Profiles = std::vector<DeviceProfile>;

  bool is_placed(const Profiles& group) const;
  std::optional<Group> search(const Profiles& group, int slots);
  void try_whole(const Profiles& group, std::optional<Group>& best);
  void try_interleaved(const Profiles& group, int slots, std::optional<Group>& best);
  void try_cuttings(const Profiles& group, const std::vector<Rates>& rates, int slots, bool until_one_fits,
                    std::optional<Group>& best);
  void try_placed(const Profiles& group, int slots, std::optional<Group>& best);
  /// Keeps the candidate in `best` if it fits and is clearly faster. Returns whether it fits without streaming.
  bool consider(const Profiles& offered, Candidate candidate, std::optional<Group>& best);
  std::optional<Plan> fit(const Profiles& group, Candidate& candidate);
  std::vector<int64_t> room_for_weights(const Profiles& group);

  const Workload& work_;
  std::span<const DeviceProfile> devices_;
  const HostProfile& host_;
  const Policy& policy_;
  std::vector<double> step_seconds_;
  /// Ever more frugal ways to decode.
  std::vector<std::optional<RowTiling>> tilings_;
  Infeasible least_;
  /// Equal cards give equal plans, so each kind of group is searched once.
  std::vector<std::tuple<Profiles, int, std::optional<Group>>> searched_;
};

}  // namespace tandem
