// The search runs in passes. Each pass finds the fastest schedule by what is known of the groups' candidates, which at
// first is only estimates, and then lowers the candidates that the schedule uses. It ends when a pass needs no more
// lowering, or when its budget is spent.
#include "plan/search/planner.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "plan/search/explanation.h"
#include "plan/search/group_search.h"
#include "plan/verifier.h"

namespace tandem {
namespace {

/// More devices, or a change of plan, must bring the time down to this share to be worth it.
constexpr double kWorthwhile = 0.97;
constexpr int kMaxSlots = 4;
/// Compiling a further plan.
constexpr double kSwitchSeconds = 0.5;
/// Groups copy in bursts and not in step, so together they cannot keep a link that they share busier than this.
constexpr double kSharedLinkUse = 0.9;
/// Equal cards never measure quite the same, so devices are sorted by classes of speed and of memory. A class of speed
/// spans this much in the logarithm of a step's time, which is 22%.
constexpr double kSpeedClassWidth = 0.2;
constexpr int64_t kMemoryClassBytes = 512 * kMiB;
/// A device with this many times another's memory has clearly more.
constexpr double kClearlyMoreMemory = 1.25;
/// No pass begins after this much lowering, as `GroupSearch::lowered_ops` counts it: under a second's worth. It is
/// a count and not a time so that the same question always has the same answer.
constexpr int64_t kLoweringBudget = 300'000;
constexpr int kMaxPasses = 32;

/// A Wave whose groups may not have been lowered yet.
struct WaveChoice {
  std::vector<GroupChoice> groups;
  int images = 0;
  double seconds = 0;
};

using Schedule = std::vector<WaveChoice>;

double seconds_of(const Schedule& schedule) {
  double seconds = 0;
  for (const WaveChoice& wave : schedule) seconds += wave.seconds;
  return seconds;
}

std::vector<GroupChoice> not_yet_lowered(const Schedule& schedule) {
  std::vector<GroupChoice> groups;
  for (const WaveChoice& wave : schedule) {
    for (const GroupChoice& group : wave.groups) {
      if (!group.candidate->lowered) groups.push_back(group);
    }
  }
  return groups;
}

double seconds_for(const GroupChoice& group, int images) {
  const std::vector<double>& seconds = group.forecast().seconds;
  const int slots = static_cast<int>(seconds.size());
  const int full_batches = images / slots;
  const int rest = images % slots;
  return full_batches * seconds.back() + (rest > 0 ? seconds[rest - 1] : 0);
}

/// How many of the images each group gets from the scheduler.
std::vector<int> count_images(const std::vector<GroupChoice>& groups, int images, Balance balance) {
  const int size = static_cast<int>(groups.size());
  std::vector<int> counts(size);
  if (balance == Balance::RoundRobin) {
    for (int i = 0; i < size; ++i) counts[i] = images / size + (i < images % size ? 1 : 0);
    return counts;
  }

  // Every group is busy until near the end. So the batches that end well before it are counted at once, and only the
  // last images are handed out one by one.
  double images_per_second = 0;
  int all_slots = 0;
  for (const GroupChoice& group : groups) {
    const std::vector<double>& seconds = group.forecast().seconds;
    images_per_second += static_cast<double>(seconds.size()) / seconds.back();
    all_slots += static_cast<int>(seconds.size());
  }
  const double all_busy_seconds = std::max(0, images - all_slots) / images_per_second;
  int left = images;
  for (int i = 0; i < size; ++i) {
    const std::vector<double>& seconds = groups[i].forecast().seconds;
    counts[i] = static_cast<int>(all_busy_seconds / seconds.back()) * static_cast<int>(seconds.size());
    left -= counts[i];
  }

  // The next image goes to the group that would finish it first, or else to the one that is free first.
  const int lookahead = balance == Balance::SoonestFinish ? 1 : 0;
  std::vector<double> times(size);
  for (int i = 0; i < size; ++i) times[i] = seconds_for(groups[i], counts[i] + lookahead);
  for (; left > 0; --left) {
    const auto first = std::ranges::min_element(times) - times.begin();
    times[first] = seconds_for(groups[first], ++counts[first] + lookahead);
  }
  return counts;
}

/// Groups that get no image are dropped.
WaveChoice share_out(const std::vector<GroupChoice>& groups, int images, Balance balance) {
  const std::vector<int> counts = count_images(groups, images, balance);
  WaveChoice wave{.images = images};
  double link_seconds = 0;
  double disk_seconds = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (counts[i] == 0) continue;
    wave.groups.push_back(groups[i]);
    wave.seconds = std::max(wave.seconds, seconds_for(groups[i], counts[i]));
    const Forecast& forecast = groups[i].forecast();
    const auto batches = static_cast<double>(ceil_div(counts[i], std::ssize(forecast.seconds)));
    link_seconds += batches * forecast.shared_link_seconds;
    disk_seconds += batches * forecast.disk_seconds;
  }
  // Each group's own time allows for what it takes of the links and the disk, but not for what the others take.
  if (wave.groups.size() > 1) wave.seconds = std::max({wave.seconds, link_seconds / kSharedLinkUse, disk_seconds});
  return wave;
}

/// The bytes of permanent weights that `to` finds where `from` has left them.
int64_t bytes_in_place(const GroupChoice& from, const GroupChoice& to) {
  const std::optional<Candidate::Lowered>& before = from.candidate->lowered;
  const std::optional<Candidate::Lowered>& after = to.candidate->lowered;
  if (!before || !after) {
    // Devices that hold the whole model hold it in the same order. Shards seldom have anything in common.
    const auto holds_whole = [](const GroupChoice& group) { return group.candidate->mesh.stages == 1; };
    if (!holds_whole(from) || !holds_whole(to)) return 0;
    const auto shared = std::ranges::count_if(
        to.members, [&](int member) { return std::ranges::find(from.members, member) != from.members.end(); });
    return to.forecast().permanent_bytes * shared / std::ssize(to.members);
  }
  int64_t bytes = 0;
  for (size_t i = 0; i < before->positions.size(); ++i) {
    for (size_t k = 0; k < after->positions.size(); ++k) {
      if (from.members[before->positions[i]] != to.members[after->positions[k]]) continue;
      for (const ByteRange& range : after->permanent_ranges[k]) {
        if (std::ranges::binary_search(before->permanent_ranges[i], range)) bytes += range.size();
      }
    }
  }
  return bytes;
}

/// The time to compile the plans of `to`, and to load the weights that they do not find in place.
double switch_seconds(const WaveChoice& from, const WaveChoice& to, const HostProfile& host) {
  int64_t bytes = 0;
  for (const GroupChoice& group : to.groups) {
    bytes += group.forecast().permanent_bytes;
    for (const GroupChoice& earlier : from.groups) bytes -= bytes_in_place(earlier, group);
  }
  return kSwitchSeconds + static_cast<double>(bytes) / host.disk_rate;
}

class Planner {
 public:
  Planner(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host, const Policy& policy)
      : devices_(devices), host_(host), policy_(policy), search_(work, devices, host, policy), order_(devices.size()) {
    if (policy.group_size > std::ssize(devices)) {
      throw InputError("--group-size {}: there are only {} devices in use", policy.group_size, devices.size());
    }
    std::iota(order_.begin(), order_.end(), 0);
    if (policy.map) keep_mapped_devices();
    if (policy.mode == Mode::Auto || policy.mode == Mode::Replicate) sort_fastest_first();
  }

  /// This alone decides whether the work fits.
  std::variant<GroupChoice, Infeasible> any_that_fits(bool finds_needs = true) {
    if (!chooses_group_size() || !mapped_groups_.empty()) {
      return search_.any_that_fits(groups_of(order_, given_group_size()), finds_needs);
    }
    // The device with the most room, then the two with the most, and so on.
    Members by_room = order_;
    std::ranges::sort(by_room, {}, [&](int device) {
      return std::pair(devices_[device].capabilities.context_bytes - devices_[device].limit_bytes, device);
    });
    std::vector<Members> groups;
    for (auto last = by_room.begin(); last != by_room.end(); ++last) groups.emplace_back(by_room.begin(), last + 1);
    return search_.any_that_fits(groups, finds_needs);
  }

  /// `fitting` is from `any_that_fits`, and does the work if nothing better is found.
  Deployment deploy(int images, const GroupChoice& fitting) {
    std::optional<Schedule> schedule = policy_.any_plan ? std::nullopt : search(images);
    if (!schedule) {
      search_.finish(fitting);
      schedule = {share_out({fitting}, images, policy_.balance)};
    }
    Deployment deployment;
    for (const WaveChoice& chosen : *schedule) {
      Wave& wave = deployment.waves.emplace_back(Wave{.images = chosen.images, .seconds = chosen.seconds});
      for (const GroupChoice& group : chosen.groups) wave.groups.push_back(search_.make_group(group));
    }
    return deployment;
  }

  /// What the fastest device would do by itself, to compare with.
  std::optional<Group> alone() {
    if (policy_.mode != Mode::Auto) return std::nullopt;
    while (const std::optional<GroupChoice> choice = search_.best({order_.front()}, 1, Candidates::All)) {
      if (choice->candidate->lowered) return search_.make_group(*choice);
      search_.lower_choice(*choice);
    }
    return std::nullopt;
  }

 private:
  bool chooses_group_size() const { return policy_.mode == Mode::Auto && policy_.group_size == 0; }

  int given_group_size() const {
    if (policy_.group_size > 0) return policy_.group_size;
    return policy_.mode == Mode::Replicate ? 1 : static_cast<int>(order_.size());
  }

  void keep_mapped_devices() {
    std::vector<int> ids;
    for (const DeviceProfile& device : devices_) ids.push_back(device.id);
    order_.clear();
    const auto index_of = [&](int id) { return static_cast<int>(std::ranges::find(ids, id) - ids.begin()); };
    std::ranges::transform(policy_.map->devices(ids), std::back_inserter(order_), index_of);
    for (const std::vector<int>& group : policy_.map->groups()) {
      std::ranges::transform(group, std::back_inserter(mapped_groups_.emplace_back()), index_of);
    }
  }

  /// Within a class of speed, those with more memory come first. So neighbours, which form groups, are alike.
  void sort_fastest_first() {
    const auto step_seconds = [&](int device) { return search_.step_seconds(device); };
    const double fastest = step_seconds(std::ranges::min(order_, {}, step_seconds));
    std::ranges::stable_sort(order_, {}, [&](int device) {
      const double speed_class = std::floor(std::log(step_seconds(device) / fastest) / kSpeedClassWidth);
      const int64_t memory_class = devices_[device].limit_bytes / kMemoryClassBytes;
      return std::pair(speed_class, -memory_class);
    });
  }

  /// Lowers the candidates of the fastest schedule until it has none left to lower, and returns it. Empty if the budget
  /// runs out first.
  std::optional<Schedule> settle(int images, Candidates among, int64_t budget) {
    const int64_t ops_before = search_.lowered_ops();
    bool some_schedule_fits = false;
    for (int pass = 0; pass < kMaxPasses; ++pass) {
      std::optional<Schedule> schedule = run_pass(images, among);
      if (!schedule) break;
      const std::vector<GroupChoice> estimated = not_yet_lowered(*schedule);
      if (estimated.empty()) return schedule;
      bool all_fit = true;
      for (const GroupChoice& group : estimated) {
        if (!search_.lower_choice(group)) all_fit = false;
      }
      if (all_fit) some_schedule_fits = true;
      // Stopping before any whole schedule fits would leave devices idle, so that is worth a second budget.
      if (search_.lowered_ops() - ops_before > (some_schedule_fits ? budget : 2 * budget)) break;
    }
    return std::nullopt;
  }

  /// The fastest schedule whose groups have all been lowered.
  std::optional<Schedule> search(int images) {
    std::optional<Schedule> settled = settle(images, Candidates::All, kLoweringBudget);
    // Meshes can use up the budget, and must not cost the plan that would have been found without them.
    if (!settled) settle(images, Candidates::WithoutRows, kLoweringBudget / 2);
    // A group's candidates are ranked with every slot in use. So one that was lowered and then passed over may still be
    // the faster for the few images that the group gets.
    std::optional<Schedule> lowered = run_pass(images, Candidates::LoweredOnly);
    if (settled && (!lowered || seconds_of(*lowered) >= kWorthwhile * seconds_of(*settled))) return settled;
    return lowered;
  }

  std::optional<Schedule> run_pass(int images, Candidates among) {
    among_ = among;
    tails_.clear();
    return fastest_schedule(images);
  }

  /// Smaller groups and fewer slots are tried first, and win ties.
  std::optional<Schedule> fastest_schedule(int images) {
    const int count = static_cast<int>(order_.size());
    const int smallest = chooses_group_size() ? 1 : given_group_size();
    const int largest = chooses_group_size() ? count : given_group_size();
    std::optional<Schedule> best;
    bool smaller_groups_suffice = false;
    for (int size = smallest; size <= largest; ++size) {
      // Further slots pay only where smaller groups are short of memory. On one device they share what it streams.
      const std::set<int> slot_counts =
          size == 1 ? std::set{1, 2, 3, kMaxSlots} : std::set{1, 2, std::min(size, kMaxSlots)};
      for (const int slots : slot_counts) {
        if (slots > 1 && (smaller_groups_suffice || slots > images || (policy_.mode == Mode::Rows && size > 1)))
          continue;
        for (const std::span<const int> order : orders_for(size)) try_arrangement(order, size, slots, images, best);
      }
      smaller_groups_suffice = chooses_group_size() && !is_short_of_memory(size, images);
    }
    return best;
  }

  /// All the devices in order. A fast card with little memory would hold back any group that it leads, so the order is
  /// also tried without each such card at its front.
  std::vector<std::span<const int>> orders_for(int size) {
    std::vector<std::span<const int>> orders = {order_};
    while (chooses_group_size() && std::ssize(orders.back()) > size && is_led_by_small_card(orders.back())) {
      orders.push_back(orders.back().subspan(1));
    }
    return orders;
  }

  /// Whether the first device cannot hold the loop's weights, while a slower one has clearly more memory.
  bool is_led_by_small_card(std::span<const int> order) {
    const auto limit = [&](int device) { return static_cast<double>(devices_[device].limit_bytes); };
    const bool another_has_more =
        std::ranges::any_of(order, [&](int other) { return limit(other) > kClearlyMoreMemory * limit(order.front()); });
    return another_has_more && !holds_loop_weights({order.front()});
  }

  bool holds_loop_weights(const Members& members) {
    const std::optional<GroupChoice> group = search_.best(members, 1, Candidates::All);
    return group && !group->forecast().streams;
  }

  /// Whether any group of this size that the images would use loads weights again and again, or does not fit.
  bool is_short_of_memory(int size, int images) {
    for (const std::span<const int> order : orders_for(size)) {
      int used = 0;
      for (const Members& members : groups_of(order, size)) {
        if (used++ == images) break;
        if (std::ssize(members) != size) continue;
        const std::optional<GroupChoice> group = search_.best(members, 1, Candidates::All);
        if (!group || group->forecast().reloads) return true;
      }
    }
    return false;
  }

  /// Neighbours form groups of `size`, and those left over a smaller one, unless a map says which groups there are.
  std::vector<Members> groups_of(std::span<const int> order, int size) const {
    if (!mapped_groups_.empty()) return mapped_groups_;
    std::vector<Members> groups;
    for (size_t first = 0; first < order.size(); first += size) {
      groups.emplace_back(order.begin() + first, order.begin() + std::min(first + size, order.size()));
    }
    return groups;
  }

  /// One device takes several images at once only to share the weights that it streams, and only if they all fit.
  std::optional<GroupChoice> choose(const Members& members, int slots) {
    if (members.size() > 1 || slots == 1) return search_.best(members, slots, among_);
    const std::optional<GroupChoice> shared =
        holds_loop_weights(members) ? std::nullopt : search_.best(members, slots, among_);
    return shared ? shared : search_.best(members, 1, among_);
  }

  /// Shares the images among the groups that fit, and keeps that schedule in `best` if it is worth the change.
  void try_arrangement(std::span<const int> order, int size, int slots, int images, std::optional<Schedule>& best) {
    std::vector<GroupChoice> groups;
    int64_t host_bytes = 0;
    for (const Members& members : groups_of(order, size)) {
      if (std::ssize(groups) == images) break;
      std::optional<GroupChoice> group = choose(members, size == 1 ? slots : std::min<int>(slots, members.size()));
      if (!group || host_bytes + group->forecast().host_bytes > host_.limit_bytes) continue;
      host_bytes += group->forecast().host_bytes;
      groups.push_back(std::move(*group));
    }
    if (groups.empty()) return;
    Schedule schedule = with_tail(share_out(groups, images, policy_.balance));
    if (!best || seconds_of(schedule) < kWorthwhile * seconds_of(*best)) best = std::move(schedule);
  }

  /// Hands the last few images, which would leave groups idle, to another arrangement if that is quicker.
  Schedule with_tail(const WaveChoice& whole) {
    Schedule quickest = {whole};
    if (policy_.mode != Mode::Auto) return quickest;
    const int max_tail_images = std::min(static_cast<int>(whole.groups.size()), whole.images) - 1;
    for (int tail_images = 1; tail_images <= max_tail_images; ++tail_images) {
      const WaveChoice bulk = share_out(whole.groups, whole.images - tail_images, policy_.balance);
      const double seconds_to_beat = kWorthwhile * seconds_of(quickest) - bulk.seconds;
      if (kSwitchSeconds >= seconds_to_beat) continue;
      const std::optional<Schedule>& tail = tail_for(tail_images);
      if (!tail || kSwitchSeconds + seconds_of(*tail) >= seconds_to_beat) continue;
      const double switching = switch_seconds(bulk, tail->front(), host_);
      if (switching + seconds_of(*tail) >= seconds_to_beat) continue;
      quickest = *tail;
      quickest.front().seconds += switching;
      quickest.insert(quickest.begin(), bulk);
    }
    return quickest;
  }

  const std::optional<Schedule>& tail_for(int images) {
    const auto [entry, is_new] = tails_.try_emplace(images);
    if (is_new) entry->second = fastest_schedule(images);
    return entry->second;
  }

  std::span<const DeviceProfile> devices_;
  const HostProfile& host_;
  const Policy& policy_;
  GroupSearch search_;
  Members order_;
  std::vector<Members> mapped_groups_;
  // Of the current pass.
  Candidates among_ = Candidates::All;
  std::map<int, std::optional<Schedule>> tails_;  // By the number of images.
};

/// A refusal names one cap for all devices, and equal caps lead to other candidates than unequal ones do. So the cap is
/// taken from a refusal under equal caps.
Infeasible for_equal_caps(Infeasible refusal, const Workload& work, std::span<const DeviceProfile> devices,
                          const HostProfile& host, const Policy& policy) {
  const auto [smallest, largest] = std::ranges::minmax_element(devices, {}, &DeviceProfile::limit_bytes);
  if (smallest->limit_bytes == largest->limit_bytes) return refusal;
  std::vector<DeviceProfile> equal(devices.begin(), devices.end());
  for (DeviceProfile& device : equal) device.limit_bytes = smallest->limit_bytes;
  const auto outcome = Planner(work, equal, host, policy).any_that_fits();
  if (const auto* other = std::get_if<Infeasible>(&outcome)) refusal.minimum_bytes = other->minimum_bytes;
  return refusal;
}

}  // namespace

bool Group::streams() const {
  return std::ranges::any_of(plan->devices,
                             [](const DevicePlan& device) { return device.streamed_bytes_per_step > 0; });
}

double Deployment::seconds() const {
  double total = 0;
  for (const Wave& wave : waves) total += wave.seconds;
  return total;
}

std::variant<Deployment, Infeasible> choose_plan(const Workload& work, std::span<const DeviceProfile> devices,
                                                 const HostProfile& host, const Policy& policy) {
  Planner planner(work, devices, host, policy);
  const std::variant<GroupChoice, Infeasible> outcome = planner.any_that_fits();
  if (const auto* refusal = std::get_if<Infeasible>(&outcome)) {
    return for_equal_caps(*refusal, work, devices, host, policy);
  }
  Deployment deployment = planner.deploy(work.images, std::get<GroupChoice>(outcome));
  // For large meshes this takes as long as the search did.
  std::vector<std::future<void>> verifying;
  for (const Wave& wave : deployment.waves) {
    for (const Group& group : wave.groups) {
      verifying.push_back(std::async(std::launch::async, [plan = group.plan] { verify(*plan); }));
    }
  }
  deployment.reasons = explain(deployment, devices, policy, planner.alone());
  for (std::future<void>& each : verifying) each.get();
  return deployment;
}

bool fits(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host, const Policy& policy) {
  return std::holds_alternative<GroupChoice>(Planner(work, devices, host, policy).any_that_fits(/*finds_needs=*/false));
}

}  // namespace tandem
