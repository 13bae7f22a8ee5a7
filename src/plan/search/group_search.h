// The candidate plans for a given group of devices, and which of them is fastest. Which devices form groups is the
// planner's question. A candidate is known by its estimate until the planner asks for it to be lowered.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "plan/search/candidate.h"

namespace tandem {

/// Indices into the devices.
using Members = std::vector<int>;

/// A candidate on some devices. Groups of equal cards share their candidates.
struct GroupChoice {
  Members members;
  Candidate* candidate = nullptr;

  const Forecast& forecast() const { return *candidate->forecast; }
};

enum class Candidates { All, WithoutRows, LoweredOnly };

class GroupSearch {
 public:
  /// All four must outlive it.
  GroupSearch(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host,
              const Policy& policy);

  /// The predicted seconds of one step of the loop on a device that holds every weight.
  double step_seconds(int device) const { return step_seconds_[device]; }

  /// The candidate that looks fastest with `slots` images in flight. Empty where none may fit.
  std::optional<GroupChoice> best(const Members& members, int slots, Candidates among);
  /// Replaces a candidate's estimate by its plan and that plan's prediction. Returns whether it fits. The slower of two
  /// lowered candidates is dropped, so earlier choices may no longer be valid.
  bool lower_choice(const GroupChoice& choice);
  /// The ops lowered so far, counted once and then once for each slot and band. Lowering takes about as long for each.
  int64_t lowered_ops() const { return lowered_ops_; }
  /// The candidate must have been lowered.
  Group make_group(const GroupChoice& choice) const;

  /// A lowered candidate that fits one of these groups, however slow, or else the least that any would need.
  /// Without `finds_needs`, nothing is lowered that clearly does not fit.
  std::variant<GroupChoice, Infeasible> any_that_fits(std::span<const Members> groups, bool finds_needs);
  /// Gives the candidate from `any_that_fits` the coarsest tiling that fits, and its forecast.
  void finish(const GroupChoice& fitting);

 private:
  /// The candidates of one kind of group, simplest first.
  struct Pool {
    std::deque<Candidate> candidates;
    bool has_last_resorts = false;
  };

  Pool& pool_for(const Members& members, int slots);
  void add_candidates(Pool& pool, const Members& members, int slots);
  void add_last_resorts(Pool& pool, const Members& members, int slots);
  /// These three return whether what they add is expected to fit with every weight loaded only once.
  bool add_meshes(Pool& pool, const Members& members, bool with_stages, bool at_fixed_rates);
  bool add_pipelines(Pool& pool, const Members& members, int slots, bool at_fixed_rates);
  bool add_with_sharings(Pool& pool, const Members& members, std::vector<Candidate> candidates, bool at_fixed_rates);
  /// Returns its forecast, unless it is not allowed or not expected to fit.
  std::optional<Forecast> add(Pool& pool, const Members& members, Candidate candidate);

  bool is_placed(const Members& members) const;
  /// Whether the mode and the map leave it open.
  bool allows(const Members& members, const Candidate& candidate) const;
  std::vector<double> speeds_of(const Members& members, bool at_fixed_rates) const;
  std::vector<std::vector<double>> sharings(const Members& members, bool at_fixed_rates);
  std::vector<Candidate> frugal_candidates(const Members& members);
  std::vector<int64_t> room_for_weights(const Members& members);

  std::vector<int> ids_of(const Members& members) const;
  /// For each device of the mesh, its position among the members.
  std::vector<int> arrange(const Members& members, const Candidate& candidate) const;
  Members arranged(const Members& members, const Candidate& candidate) const;
  Partitioner& partitioner(const Members& members, const Candidate& candidate);
  /// Its devices are the members as they are arranged.
  PlanOptions options_for(const Members& members, const Candidate& candidate);
  /// Lowers with the first tiling that fits. What those that do not fit would need goes into `least_needs`.
  std::optional<Candidate::Lowered> try_lower(const Members& members, const Candidate& candidate,
                                              Infeasible& least_needs);

  const Workload& work_;
  std::span<const DeviceProfile> devices_;
  const HostProfile& host_;
  const Policy& policy_;
  Estimator estimator_;
  std::vector<double> step_seconds_;
  /// For each device, the first that gives the same plans.
  std::vector<int> first_alike_;
  /// By the members' `first_alike_` and the slots.
  std::map<std::pair<Members, int>, Pool> pools_;
  /// By `cfg_parallel` and the device whose rates weigh the blocks, which is -1 for the fixed rates.
  std::map<std::pair<bool, int>, Partitioner> partitioners_;
  /// Of the whole pipeline on one device, by that device's capabilities without its context.
  std::map<Capabilities, MemoryNeeds> needs_alone_;
  Candidate fitting_;
  int64_t lowered_ops_ = 0;
};

}  // namespace tandem
