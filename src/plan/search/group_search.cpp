#include "plan/search/group_search.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "base/log.h"

namespace tandem {
namespace {

/// A later, less simple candidate must take at most this share of the best one's time. The rest is the cost model's
/// noise.
constexpr double kClearlyFaster = 0.98;
/// Estimated times count as this share of themselves, so that a candidate that may be as fast as the best is lowered.
constexpr double kOptimism = 0.98;
/// The guidance split waits for its slower card. Beyond this ratio of speeds, uneven shards may beat it.
constexpr double kUnequalSpeedRatio = 1.25;
/// A longer ring hides more of the loading, and leaves less room for weights to stay.
constexpr int kLongRingWeightGroups = 8;
/// Some hosts pin less than 1 GiB in all.
constexpr int64_t kMaxExchangeBytes = 512 * kMiB;

/// Of a graph without loops, all the time.
double loop_seconds(const Graph& graph, const Rates& rates) {
  const bool has_loops = std::ranges::any_of(graph.stages, &Stage::loops);
  double seconds = 0;
  for (const Op& op : graph.ops) {
    if (graph.stages[op.stage].loops || !has_loops) seconds += rates.seconds(op);
  }
  return seconds;
}

bool give_same_plans(const DeviceProfile& a, const DeviceProfile& b) {
  return a.capabilities == b.capabilities && a.rates == b.rates && a.limit_bytes == b.limit_bytes &&
         (a.id == b.id || (a.peers.empty() && b.peers.empty()));
}

bool loads_once(const std::optional<Forecast>& forecast) {
  return forecast && !forecast->streams && !forecast->reloads;
}

Forecast with_optimism(Forecast estimated) {
  for (double& seconds : estimated.seconds) seconds *= kOptimism;
  return estimated;
}

Candidate* fastest(std::deque<Candidate>& candidates, Candidates among) {
  Candidate* best = nullptr;
  for (Candidate& candidate : candidates) {
    const bool is_excluded =
        among == Candidates::LoweredOnly || (among == Candidates::WithoutRows && candidate.gathering);
    if (!candidate.forecast || (is_excluded && !candidate.lowered)) continue;
    if (best == nullptr || candidate.forecast->seconds.back() < kClearlyFaster * best->forecast->seconds.back()) {
      best = &candidate;
    }
  }
  return best;
}

/// Whether a mesh cannot fit where `failed` does not. Meshes are slow to lower, so that is not tried.
bool needs_as_much(const Candidate& mesh, const Candidate& failed) {
  return failed.gathering && mesh.gathering && mesh.mesh == failed.mesh && mesh.shares == failed.shares &&
         mesh.virtual_stages == failed.virtual_stages && mesh.ring_weight_groups >= failed.ring_weight_groups &&
         (mesh.gathering == failed.gathering || mesh.gathering == Gathering::Keys);
}

}  // namespace

GroupSearch::GroupSearch(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host,
                         const Policy& policy)
    : work_(work), devices_(devices), host_(host), policy_(policy), estimator_(work, devices, host) {
  for (const DeviceProfile& device : devices) {
    step_seconds_.push_back(loop_seconds(work.graph(false), device.rates));
    const auto alike =
        std::ranges::find_if(devices, [&](const DeviceProfile& other) { return give_same_plans(device, other); });
    first_alike_.push_back(static_cast<int>(alike - devices.begin()));
  }
}

std::optional<GroupChoice> GroupSearch::best(const Members& members, int slots, Candidates among) {
  Pool& pool = pool_for(members, slots);
  if (among == Candidates::LoweredOnly) {
    Candidate* lowered = fastest(pool.candidates, among);
    return lowered != nullptr ? std::optional(GroupChoice{members, lowered}) : std::nullopt;
  }
  if (pool.candidates.empty()) add_candidates(pool, members, slots);
  if (!pool.has_last_resorts && fastest(pool.candidates, among) == nullptr) add_last_resorts(pool, members, slots);
  Candidate* candidate = fastest(pool.candidates, among);
  if (candidate == nullptr) return std::nullopt;

  // Candidates are compared with every slot in use, so only the winner needs the times of fewer images.
  if (candidate->forecast->seconds.front() == 0) {
    const PlanOptions options = options_for(members, *candidate);
    candidate->forecast = with_optimism(
        estimator_.estimate(arranged(members, *candidate), candidate->cfg_parallel, options, /*every_count=*/true)
            ->forecast);
  }
  return GroupChoice{members, candidate};
}

bool GroupSearch::lower_choice(const GroupChoice& choice) {
  Candidate& candidate = *choice.candidate;
  if (candidate.lowered || !candidate.forecast) return true;  // A group of equal cards has had it lowered.
  const double estimated = candidate.forecast->seconds.back() / kOptimism;
  Infeasible ignored;
  candidate.lowered = try_lower(choice.members, candidate, ignored);
  candidate.forecast.reset();
  // Bands that gather their inputs need the least that any mesh can.
  const bool could_need_less = candidate.gathering == Gathering::Keys || candidate.mesh.stages > 1;
  if (candidate.lowered && could_need_less && candidate.lowered->plan->exchange_bytes > kMaxExchangeBytes) {
    candidate.lowered.reset();
  }
  if (candidate.lowered) candidate.forecast = forecast_of(*candidate.lowered, host_, work_.model_calls);
  log::debug("mesh {} x {} x {}{}, {} in flight: estimated {:.3f} s, {}", candidate.mesh.cfg, candidate.mesh.rows,
             candidate.mesh.stages, candidate.gathering == Gathering::Keys ? " that gathers keys" : "", candidate.slots,
             estimated,
             candidate.lowered
                 ? formatted("predicted {:.3f} s with {} for exchanges", candidate.forecast->seconds.back(),
                             format_bytes(candidate.lowered->plan->exchange_bytes))
                 : "does not fit");
  Pool& pool = pool_for(choice.members, candidate.slots);
  if (!candidate.lowered) {
    for (Candidate& other : pool.candidates) {
      if (!other.lowered && needs_as_much(other, candidate)) other.forecast.reset();
    }
    return false;
  }

  // A plan takes megabytes, so each pool keeps only its fastest.
  const Candidate* winner = fastest(pool.candidates, Candidates::LoweredOnly);
  for (Candidate& other : pool.candidates) {
    if (!other.lowered || &other == winner) continue;
    other.lowered.reset();
    other.forecast.reset();
  }
  return true;
}

Group GroupSearch::make_group(const GroupChoice& choice) const {
  const Candidate::Lowered& lowered = *choice.candidate->lowered;
  Group group{choice.candidate->strategy(), lowered.placement, lowered.plan, choice.forecast().seconds};
  Members working;
  for (const int position : lowered.positions) working.push_back(choice.members[position]);
  if (ids_of(working) == group.ids()) return group;

  // The plan was lowered for other cards that are just like these.
  auto plan = std::make_shared<Plan>(*lowered.plan);
  for (size_t i = 0; i < working.size(); ++i) plan->devices[i].profile = devices_[working[i]];
  group.plan = std::move(plan);
  return group;
}

GroupSearch::Pool& GroupSearch::pool_for(const Members& members, int slots) {
  Members kinds;
  // A map names particular devices, so under one no two are interchangeable.
  for (const int member : members) kinds.push_back(policy_.map ? member : first_alike_[member]);
  return pools_[{std::move(kinds), slots}];
}

void GroupSearch::add_candidates(Pool& pool, const Members& members, int slots) {
  if (is_placed(members)) {
    add(pool, members, {.is_placed = true, .slots = slots});
    if (work_.cfg_branches == 2 && members.size() > 1) {
      add(pool, members, {.is_placed = true, .cfg_parallel = true, .slots = slots});
    }
    return;
  }
  if (members.size() == 1) {
    add(pool, members, {.slots = slots});
    return;
  }
  bool is_resident = false;
  if (slots == 1) {
    const Candidate guidance_split{.mesh = {.cfg = 2}, .cfg_parallel = true};
    if (members.size() == 2 && work_.cfg_branches == 2) is_resident = loads_once(add(pool, members, guidance_split));
    if (add_meshes(pool, members, /*with_stages=*/false, /*at_fixed_rates=*/false)) is_resident = true;
  }
  // Stages buy room. Where there is room enough, they can only help unequal cards on links too slow for rows.
  const std::vector<double> speeds = speeds_of(members, /*at_fixed_rates=*/false);
  const bool are_equal = std::ranges::max(speeds) <= kUnequalSpeedRatio * std::ranges::min(speeds);
  if (is_resident && (are_equal || work_.cfg_branches == 1)) return;
  add_pipelines(pool, members, slots, /*at_fixed_rates=*/false);
  if (slots == 1) add_meshes(pool, members, /*with_stages=*/true, /*at_fixed_rates=*/false);
}

void GroupSearch::add_last_resorts(Pool& pool, const Members& members, int slots) {
  pool.has_last_resorts = true;
  const bool placed = is_placed(members);
  if (members.size() > 1) {
    if (placed) return;
    add_pipelines(pool, members, slots, /*at_fixed_rates=*/true);
    if (slots == 1) add_meshes(pool, members, /*with_stages=*/false, /*at_fixed_rates=*/true);
  } else if (work_.cfg_branches == 2 && slots == 1) {
    // One CFG branch after the other halves the activations, and streams the weights twice.
    add(pool, members, {.is_placed = placed, .cfg_parallel = true});
  }
}

bool GroupSearch::add_meshes(Pool& pool, const Members& members, bool with_stages, bool at_fixed_rates) {
  bool is_resident = false;
  for (const Mesh& mesh : meshes_of(static_cast<int>(members.size()), work_.cfg_branches)) {
    if ((mesh.stages > 1) != with_stages) continue;
    if (add_with_sharings(pool, members, row_candidates(mesh, work_.cfg_branches), at_fixed_rates)) is_resident = true;
  }
  return is_resident;
}

bool GroupSearch::add_pipelines(Pool& pool, const Members& members, int slots, bool at_fixed_rates) {
  const int devices = static_cast<int>(members.size());
  return add_with_sharings(pool, members, pipeline_candidates(devices, work_.cfg_branches, slots), at_fixed_rates);
}

bool GroupSearch::add_with_sharings(Pool& pool, const Members& members, std::vector<Candidate> candidates,
                                    bool at_fixed_rates) {
  if (!allows(members, candidates.front())) return false;
  for (const std::vector<double>& shares : sharings(members, at_fixed_rates)) {
    bool is_resident = false;
    bool holds_loop_weights = false;
    for (Candidate& candidate : candidates) {
      candidate.shares = shares;
      candidate.at_fixed_rates = at_fixed_rates;
      const std::optional<Forecast> forecast = add(pool, members, candidate);
      if (forecast && !forecast->streams) holds_loop_weights = true;
      if (loads_once(forecast)) is_resident = true;
    }
    if (holds_loop_weights || candidates.front().mesh.stages == 1) return is_resident;
  }
  return false;
}

std::optional<Forecast> GroupSearch::add(Pool& pool, const Members& members, Candidate candidate) {
  if (!allows(members, candidate)) return std::nullopt;
  // Returns the forecast, which for a placed candidate is the lowered one: a map may cut inside a block or keep weights
  // on the host, of which the estimator knows nothing.
  const auto evaluate = [&]() -> std::optional<Forecast> {
    Candidate& added = pool.candidates.emplace_back(candidate);
    if (added.is_placed) {
      Infeasible ignored;
      added.lowered = try_lower(members, added, ignored);
      if (added.lowered) added.forecast = forecast_of(*added.lowered, host_, work_.model_calls);
    } else if (const auto estimate =
                   estimator_.estimate(arranged(members, added), added.cfg_parallel, options_for(members, added),
                                       /*every_count=*/false)) {
      added.forecast = with_optimism(estimate->forecast);
      added.first_tiling = estimate->tiling;
    }
    return added.forecast;
  };
  std::optional<Forecast> forecast = evaluate();
  if (forecast && forecast->streams) {
    candidate.ring_weight_groups = kLongRingWeightGroups;
    evaluate();
  }
  return forecast;
}

bool GroupSearch::is_placed(const Members& members) const {
  return policy_.mode == Mode::Sequential || (policy_.map && policy_.map->describes(ids_of(members)));
}

bool GroupSearch::allows(const Members& members, const Candidate& candidate) const {
  if (candidate.is_placed || members.size() == 1) return true;
  const Mesh& mesh = candidate.mesh;
  if (policy_.mode == Mode::Rows) return mesh.rows == mesh.devices();
  if (policy_.map && policy_.map->mesh() && policy_.map->mesh()->devices() == mesh.devices()) {
    // Without CFG there is one branch, whose bands take the other's devices too.
    Mesh named = *policy_.map->mesh();
    if (work_.cfg_branches == 1) named.rows *= std::exchange(named.cfg, 1);
    return mesh == named;
  }
  const bool must_shard =
      policy_.mode == Mode::Shard || policy_.mode == Mode::BalancedLow0 || (policy_.map && policy_.map->is_sharded());
  return !must_shard || (mesh.stages == mesh.devices() && !candidate.gathering);
}

/// The ways to share a step's blocks among the members, in order of preference.
std::vector<std::vector<double>> GroupSearch::sharings(const Members& members, bool at_fixed_rates) {
  std::vector<double> by_speed;
  for (const int member : members) by_speed.push_back(at_fixed_rates ? 1 : 1 / step_seconds_[member]);
  std::vector<std::vector<double>> result;
  if (policy_.mode == Mode::BalancedLow0) {
    for (const double part_for_first : {0.0, 0.5}) result.emplace_back(by_speed).front() *= part_for_first;
  }
  result.push_back(by_speed);
  const auto has_other_limit = [&](int member) {
    return devices_[member].limit_bytes != devices_[members.front()].limit_bytes;
  };
  if (std::ranges::any_of(members, has_other_limit)) {
    const std::vector<int64_t> room = room_for_weights(members);
    result.emplace_back(room.begin(), room.end());
  }
  return result;
}

}  // namespace tandem
