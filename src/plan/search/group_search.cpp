#include "plan/search/group_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/format.h"
#include "base/log.h"
#include "plan/search/cost.h"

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
/// Before a refusal, this many of the candidates that are estimated to need least are lowered.
constexpr size_t kFrugalCandidatesToLower = 3;
/// An estimate that misses a limit by this share of it is not wrong by as much.
constexpr double kClearShortfall = 0.1;
/// Equal cards never measure quite the same, and bands of equal heights share their tunings. So speeds are rounded to
/// steps of this size in their logarithm.
constexpr double kSpeedStep = 0.08;
/// Some hosts pin less than 1 GiB in all.
constexpr int64_t kMaxExchangeBytes = 512 * kMiB;
/// Measured rates move the cuts, and the cuts move the memory needed. So whether shards fit at all is settled on cuts
/// for these rates: the least cap that a refusal names then still holds after the devices are measured again.
constexpr Rates kFixedRates{.linear = 1e13, .conv = 1e13, .attention = 1e13, .memory = 1e11};

double loop_seconds(const Graph& graph, const Rates& rates) {
  double seconds = 0;
  for (const Op& op : graph.ops) {
    if (graph.stages[op.stage].loops) seconds += rates.seconds(op);
  }
  return seconds;
}

bool give_same_plans(const DeviceProfile& a, const DeviceProfile& b) {
  return a.capabilities == b.capabilities && a.rates == b.rates && a.limit_bytes == b.limit_bytes &&
         (a.id == b.id || (a.peers.empty() && b.peers.empty()));
}

/// Renumbers a placement over `devices` so that it leaves none idle. Returns the former numbers of those that it keeps.
std::vector<int> drop_idle(const Graph& graph, size_t devices, Placement& placement) {
  std::vector<bool> works(devices);
  for (const Op& op : graph.ops) works[placement.site_of(op).device] = true;
  std::vector<int> kept;
  std::vector<int> renumbered(devices);
  for (size_t device = 0; device < devices; ++device) {
    if (!works[device]) continue;
    renumbered[device] = static_cast<int>(kept.size());
    kept.push_back(static_cast<int>(device));
  }
  for (Site& site : placement.modules) site.device = renumbered[site.device];
  return kept;
}

std::vector<std::vector<ByteRange>> permanent_ranges(const Plan& plan) {
  std::vector<std::vector<ByteRange>> by_device(plan.devices.size());
  for (const Instruction& load : plan.instructions) {
    if (load.permanent) by_device[load.device].push_back(load.to.range);
  }
  for (std::vector<ByteRange>& ranges : by_device) std::ranges::sort(ranges);
  return by_device;
}

Forecast forecast_of(const Candidate::Lowered& lowered, const HostProfile& host, std::span<const int> model_calls) {
  const Plan& plan = *lowered.plan;
  Forecast forecast{.streams = Group{.plan = lowered.plan}.streams(), .host_bytes = plan.fixed_host_bytes()};
  forecast.reloads = std::ranges::any_of(
      plan.weight_groups, [](const WeightGroup& group) { return group.source != WeightTier::Checkpoint; });
  for (int images = 1; images <= plan.slots; ++images) {
    forecast.seconds.push_back(predict_seconds(plan, host, model_calls, images));
  }
  size_t loop = 0;
  for (size_t stage = 0; stage < plan.graph.stages.size(); ++stage) {
    if (!plan.graph.stages[stage].loops) continue;
    const double calls = model_calls[loop++];
    // The weights that stay are loaded before a stage's first input is fed. Any later load is repeated in each step.
    bool has_begun = false;
    for (int i = plan.stage_starts[stage]; i < plan.stage_starts[stage + 1]; ++i) {
      const Instruction& upload = plan.instructions[i];
      if (upload.action != Action::LoadWeights) has_begun = true;
      if (!has_begun || (upload.stream != Stream::Upload && upload.stream != Stream::Exchange)) continue;
      const double bytes = calls * static_cast<double>(upload.to.range.size());
      forecast.shared_link_seconds += bytes / host.rates.upload;
      if (upload.action == Action::LoadWeights && plan.weight_groups[upload.weight_group].source == WeightTier::Disk) {
        forecast.disk_seconds += bytes / host.disk_rate;
      }
    }
  }
  for (const std::vector<ByteRange>& ranges : lowered.permanent_ranges) {
    for (const ByteRange& range : ranges) forecast.permanent_bytes += range.size();
  }
  return forecast;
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

/// Keeps in `least` the smallest needs among the lowerings that did not fit.
void record_needs(const MemoryNeeds& needs, std::span<const DeviceProfile> group, const HostProfile& host,
                  Infeasible& least) {
  bool devices_suffice = true;
  int64_t device_bytes = 0;
  for (size_t i = 0; i < group.size(); ++i) {
    device_bytes = std::max(device_bytes, needs.device_bytes(i));
    if (needs.device_bytes(i) > group[i].limit_bytes) devices_suffice = false;
  }
  if (needs.host_bytes > host.limit_bytes) {
    const Infeasible::WithMoreHost way{devices_suffice ? 0 : device_bytes, needs.host_bytes};
    least.with_more_host = std::min(least.with_more_host.value_or(way), way);
  } else if (least.minimum_bytes == 0 || device_bytes < least.minimum_bytes) {
    least.minimum_bytes = device_bytes;
  }
}

/// Only the stages outside the loops are tiled.
bool finer_tiling_would_help(const MemoryNeeds& needs, std::span<const DeviceProfile> group) {
  for (size_t i = 0; i < group.size(); ++i) {
    if (needs.elsewhere[i] > std::max(needs.in_loops[i], group[i].limit_bytes)) return true;
  }
  return false;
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

std::vector<double> GroupSearch::speeds_of(const Members& members, bool at_fixed_rates) const {
  const auto seconds = [&](int member) { return at_fixed_rates ? 1 : step_seconds_[member]; };
  const double least = seconds(std::ranges::min(members, {}, seconds));
  std::vector<double> speeds;
  for (const int member : members) {
    speeds.push_back(std::exp(-std::round(std::log(seconds(member) / least) / kSpeedStep) * kSpeedStep));
  }
  return speeds;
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

/// What each member has left beside the activations of the whole pipeline with the first tiling. Where those alone
/// exceed its limit, the decoder will be tiled more finely, so only the loops count.
std::vector<int64_t> GroupSearch::room_for_weights(const Members& members) {
  std::vector<int64_t> room;
  for (const int member : members) {
    const DeviceProfile& device = devices_[member];
    // With no memory at all, lowering stops once it knows the needs.
    DeviceProfile empty{.capabilities = device.capabilities};
    empty.capabilities.context_bytes = 0;
    const auto [entry, is_new] = needs_alone_.try_emplace(empty.capabilities);
    MemoryNeeds& needs = entry->second;
    if (is_new) needs = lower(work_.graph(false), {&empty, 1}, host_, {.tiling = estimator_.tilings().front()}).needs;

    const int64_t capacity = device.limit_bytes - device.capabilities.context_bytes;
    const int64_t taken = needs.device_bytes(0) < capacity ? needs.device_bytes(0) : needs.in_loops[0];
    room.push_back(std::max<int64_t>(1, capacity - taken));
  }
  return room;
}

std::vector<int> GroupSearch::ids_of(const Members& members) const {
  std::vector<int> ids;
  for (const int member : members) ids.push_back(devices_[member].id);
  return ids;
}

// The members come fastest first. Unequal ones are dealt to the two branches back and forth, to even those out.
std::vector<int> GroupSearch::arrange(const Members& members, const Candidate& candidate) const {
  std::vector<int> positions(members.size());
  std::iota(positions.begin(), positions.end(), 0);
  const std::vector<double> speeds = speeds_of(members, candidate.at_fixed_rates);
  if (candidate.mesh.cfg == 2 && !policy_.map && std::ranges::min(speeds) < std::exp(-1.5 * kSpeedStep)) {
    std::ranges::stable_partition(positions, [](int position) { return position % 4 == 0 || position % 4 == 3; });
  }
  return positions;
}

Members GroupSearch::arranged(const Members& members, const Candidate& candidate) const {
  Members result;
  for (const int position : arrange(members, candidate)) result.push_back(members[position]);
  return result;
}

Partitioner& GroupSearch::partitioner(const Members& members, const Candidate& candidate) {
  const int device = candidate.at_fixed_rates ? -1 : first_alike_[members.front()];
  const Rates& rates = candidate.at_fixed_rates ? kFixedRates : devices_[device].rates;
  const Graph& graph = work_.graph(candidate.cfg_parallel);
  return partitioners_.try_emplace({candidate.cfg_parallel, device}, graph, rates, policy_.no_split).first->second;
}

PlanOptions GroupSearch::options_for(const Members& members, const Candidate& candidate) {
  PlanOptions options{.slots = candidate.slots, .ring_weight_groups = candidate.ring_weight_groups};
  Placement& placement = options.placement;
  const Mesh& mesh = candidate.mesh;
  if (candidate.is_placed) {
    placement = policy_.map ? policy_.map->place(work_.graph(false), ids_of(members))
                            : fill_in_order(work_.graph(false), room_for_weights(members), policy_.no_split);
    return options;
  }
  if (mesh.stages > 1) {
    const std::vector<int> positions = arrange(members, candidate);
    std::vector<double> shares(mesh.stages);
    for (int i = 0; i < mesh.devices(); ++i) shares[i / mesh.rows % mesh.stages] += candidate.shares[positions[i]];
    placement = partitioner(members, candidate).interleave(shares, candidate.virtual_stages);
    placement.rotates_last_stage = candidate.slots > 1 && policy_.mode != Mode::BalancedLow0;
  }
  placement.splits_branches = mesh.cfg == 2;
  placement.sites_per_branch = mesh.stages;
  if (candidate.gathering) {
    placement.rows = {mesh.rows, speeds_of(arranged(members, candidate), candidate.at_fixed_rates),
                      *candidate.gathering};
    const std::vector<double> equal(static_cast<size_t>(mesh.rows) * mesh.stages, 1);
    for (const Site& site : partitioner(members, candidate).interleave(equal, 1).modules) {
      placement.rows->band_of_module.push_back(site.device % mesh.rows);
    }
  }
  return options;
}

std::optional<Candidate::Lowered> GroupSearch::try_lower(const Members& members, const Candidate& candidate,
                                                         Infeasible& least_needs) {
  PlanOptions options = options_for(members, candidate);
  const Graph& graph = work_.graph(candidate.cfg_parallel);
  std::vector<int> positions =
      candidate.gathering ? arrange(members, candidate) : drop_idle(graph, members.size(), options.placement);
  std::vector<DeviceProfile> group;
  for (const int position : positions) group.push_back(devices_[members[position]]);

  for (const std::optional<RowTiling>& tiling : estimator_.tilings().subspan(candidate.first_tiling)) {
    options.tiling = tiling;
    lowered_ops_ += std::ssize(graph.ops) * (1 + candidate.slots * candidate.mesh.rows);
    LoweringResult result = lower(graph, group, host_, options);
    if (result.plan) {
      auto plan = std::make_shared<const Plan>(std::move(*result.plan));
      return Candidate::Lowered{plan, std::move(options.placement), std::move(positions), permanent_ranges(*plan)};
    }
    record_needs(result.needs, group, host_, least_needs);
    if (!finer_tiling_would_help(result.needs, group)) break;
  }
  return std::nullopt;
}

}  // namespace tandem
