// Whether any candidate fits at all, and if none does, the least that one would need.
#include <algorithm>
#include <utility>

#include "plan/search/group_search.h"

namespace tandem {
namespace {

/// Before a refusal, this many of the candidates that are estimated to need least are lowered.
constexpr size_t kFrugalCandidatesToLower = 3;
/// An estimate that misses a limit by this share of it is not wrong by as much.
constexpr double kClearShortfall = 0.1;

}  // namespace

// Under equal caps, which candidates are lowered here depends on neither the cap nor the measured rates. That is why
// the least cap that a refusal names is accepted, and one byte less is not.
std::variant<GroupChoice, Infeasible> GroupSearch::any_that_fits(std::span<const Members> groups, bool finds_needs) {
  Infeasible least_needs;
  const auto fits = [&](const Members& members, const Candidate& candidate) {
    fitting_ = candidate;
    fitting_.lowered = try_lower(members, candidate, least_needs);
    return fitting_.lowered.has_value();
  };

  struct Ranked {
    int64_t shortfall;
    const Members* members;
    Candidate candidate;
  };
  std::vector<Ranked> ranked;
  for (const Members& members : groups) {
    // The first group's plainest candidate nearly always fits, and a map's placement has no estimate.
    bool lowers_at_once = &members == &groups.front();
    for (Candidate& candidate : frugal_candidates(members)) {
      if (std::exchange(lowers_at_once, false) || candidate.is_placed) {
        if (fits(members, candidate)) return GroupChoice{members, &fitting_};
        continue;
      }
      candidate.first_tiling = estimator_.finest_tiling_for_host();
      const int64_t shortfall = estimator_.shortfall(arranged(members, candidate), candidate.cfg_parallel,
                                                     options_for(members, candidate), candidate.first_tiling);
      ranked.push_back({shortfall, &members, std::move(candidate)});
    }
  }
  std::ranges::stable_sort(ranked, {}, &Ranked::shortfall);
  bool has_lowered_rows = false;
  for (size_t i = 0; i < ranked.size(); ++i) {
    // One device asks least of the host, so the first group is tried wherever it ranks.
    const bool is_first_single = ranked[i].members == &groups.front() && groups.front().size() == 1;
    if (i >= kFrugalCandidatesToLower && !is_first_single) continue;
    const auto limit = static_cast<double>(devices_[ranked[i].members->back()].limit_bytes);
    if (!finds_needs && static_cast<double>(ranked[i].shortfall) > kClearShortfall * limit) continue;
    // A mesh takes many times as long to lower as any other candidate.
    if (ranked[i].candidate.gathering && std::exchange(has_lowered_rows, true)) continue;
    if (fits(*ranked[i].members, ranked[i].candidate)) return GroupChoice{*ranked[i].members, &fitting_};
  }
  return least_needs;
}

void GroupSearch::finish(const GroupChoice& fitting) {
  Candidate& candidate = *fitting.candidate;
  if (std::exchange(candidate.first_tiling, 0) > 0) {
    Infeasible ignored;
    if (auto coarser = try_lower(fitting.members, candidate, ignored)) candidate.lowered = std::move(coarser);
  }
  candidate.forecast = forecast_of(*candidate.lowered, host_, work_.model_calls);
}

/// The candidates for one image whose memory does not depend on the measured rates.
std::vector<Candidate> GroupSearch::frugal_candidates(const Members& members) {
  const bool is_guided = work_.cfg_branches == 2;
  std::vector<Candidate> result;
  if (is_placed(members) || members.size() == 1) {
    result.push_back({.is_placed = is_placed(members)});
    if (is_guided) result.push_back({.is_placed = is_placed(members), .cfg_parallel = true});
    return result;
  }
  const int devices = static_cast<int>(members.size());
  const auto add_allowed = [&](Candidate candidate, const std::vector<double>& shares) {
    candidate.shares = shares;
    candidate.at_fixed_rates = true;
    if (allows(members, candidate)) result.push_back(std::move(candidate));
  };
  if (devices == 2 && is_guided) add_allowed({.mesh = {.cfg = 2}, .cfg_parallel = true}, {});
  const std::vector<std::vector<double>> all_shares = sharings(members, /*at_fixed_rates=*/true);
  for (const std::vector<double>& shares : all_shares) {
    for (const Candidate& pipeline : pipeline_candidates(devices, work_.cfg_branches, 1)) add_allowed(pipeline, shares);
  }
  // With every weight streamed, stages save nothing more than rows do.
  const bool is_mesh_named = policy_.map && policy_.map->mesh();
  for (const Mesh& mesh : meshes_of(devices, work_.cfg_branches)) {
    if (mesh.stages > 1 && !is_mesh_named) continue;
    add_allowed(row_candidates(mesh, work_.cfg_branches).front(), all_shares.front());
  }
  return result;
}

}  // namespace tandem
