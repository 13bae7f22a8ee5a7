#include "plan/search/planner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "plan/search/explanation.h"
#include "plan/search/group_search.h"
#include "plan/verifier.h"

namespace tandem {
namespace {

/// More devices, or a change of plan, must save at least this much to be worth it.
constexpr double kWorthwhile = 0.97;
constexpr int kMaxSlots = 4;
/// Compiling a further plan.
constexpr double kSwitchSeconds = 0.5;
/// Links are measured one at a time, but groups that stream at once share the host's memory and often a link. Each
/// after the first is taken to add this share to the time.
constexpr double kSharedStreaming = 0.05;

double seconds_for(const Group& group, int images) {
  const int slots = static_cast<int>(group.seconds.size());
  const int full_waves = images / slots;
  return full_waves * group.seconds.back() + (images % slots > 0 ? group.seconds[images % slots - 1] : 0);
}

/// Hands out the images as the dispatcher will. Groups that get none are dropped.
Wave share_out(const std::vector<Group>& groups, int images, Balance balance) {
  std::vector<int> counts(groups.size());
  // The group that would finish one more image first, or else the one that is free first.
  const int ahead = balance == Balance::SoonestFinish ? 1 : 0;
  Wave wave{.images = images};
  for (size_t image = 0; std::cmp_less(image, images); ++image) {
    size_t first = 0;
    for (size_t i = 1; i < groups.size(); ++i) {
      if (seconds_for(groups[i], counts[i] + ahead) < seconds_for(groups[first], counts[first] + ahead)) first = i;
    }
    if (balance == Balance::RoundRobin) first = image % groups.size();
    wave.seconds = std::max(wave.seconds, seconds_for(groups[first], ++counts[first]));
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    if (counts[i] > 0) wave.groups.push_back(groups[i]);
  }
  const auto streaming = std::ranges::count_if(wave.groups, &Group::streams);
  if (streaming > 1) wave.seconds *= 1 + kSharedStreaming * static_cast<double>(streaming - 1);
  return wave;
}

/// The time to load the weights that `to` keeps and `from` has not left in the same place.
double switch_seconds(const Wave& from, const Wave& to, const HostProfile& host) {
  const auto each_kept = [](const Wave& wave, const auto& visit) {
    for (const Group& group : wave.groups) {
      for (const Instruction& fetch : group.plan->instructions) {
        if (fetch.permanent) visit(std::pair(group.plan->devices[fetch.device].profile.id, fetch.to.range));
      }
    }
  };
  std::set<std::pair<int, ByteRange>> present;
  double bytes = 0;
  each_kept(from, [&](const auto& place) { present.insert(place); });
  each_kept(
      to, [&](const auto& place) { bytes += present.contains(place) ? 0 : static_cast<double>(place.second.size()); });
  return kSwitchSeconds + bytes / host.disk_rate;
}

class Planner {
 public:
  Planner(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host, const Policy& policy)
      : devices_(devices), host_(host), policy_(policy), search_(work, devices, host, policy), order_(devices.size()) {
    if (policy.group_size > std::ssize(devices)) {
      throw InputError("--group-size {}: there are only {} devices in use", policy.group_size, devices.size());
    }
    std::iota(order_.begin(), order_.end(), 0);
    if (policy.map) keep_those_mapped();
    if (policy.mode != Mode::Auto && policy.mode != Mode::Replicate) return;
    // Fastest first, so that neighbours are alike. Equal cards never measure quite the same.
    const double fastest =
        search_.step_seconds(std::ranges::min(order_, {}, [&](int i) { return search_.step_seconds(i); }));
    std::ranges::stable_sort(order_, {}, [&](int i) {
      return std::pair(std::floor(5 * std::log(search_.step_seconds(i) / fastest)), -(devices[i].limit_bytes >> 29));
    });
  }

  const Infeasible& refusal() const { return search_.least_needs(); }

  /// The fastest way to make these images. Simpler arrangements are tried first, and win ties.
  std::optional<Deployment> best(int images) {
    std::optional<Deployment> best;
    const int count = static_cast<int>(order_.size());
    const int fixed = policy_.group_size > 0 ? policy_.group_size : policy_.mode == Mode::Replicate ? 1 : count;
    const bool is_free = policy_.mode == Mode::Auto && policy_.group_size == 0;
    bool short_of_memory = true;
    for (int size = is_free ? 1 : fixed; size <= (is_free ? count : fixed); ++size) {
      // Beyond two, for the guidance passes, a larger group gains only memory.
      const bool memory_suffices = is_free && !short_of_memory;
      if (memory_suffices && size > 2) break;
      short_of_memory = false;
      for (const int slots : std::set{1, std::min(2, size), std::min(size, kMaxSlots)}) {
        if (slots > 1 && (memory_suffices || slots > images)) continue;
        // A fast card with little memory would hold back any group that it leads, so try without it too.
        for (int skipped = 0; skipped == 0 || (is_free && skipped + size <= count && is_memory_bound(skipped - 1));
             ++skipped) {
          const std::optional<Wave> wave =
              arrange(std::span(order_).subspan(skipped), size, slots, images, short_of_memory);
          if (!wave) continue;
          Deployment tried = with_tail(*wave);
          if (!best || tried.seconds() < kWorthwhile * best->seconds()) best = std::move(tried);
          if (policy_.any_plan) return best;
        }
      }
    }
    return best;
  }

  /// The best single device, to compare with.
  std::optional<Group> alone() { return policy_.mode == Mode::Auto ? search_.best({order_.front()}, 1) : std::nullopt; }

 private:
  /// Hands the last few images, which would leave groups idle, to another arrangement if that is quicker.
  Deployment with_tail(const Wave& whole) {
    Deployment quickest{{whole}};
    const int groups = static_cast<int>(whole.groups.size());
    for (int last = 1; last < groups && last < whole.images && policy_.mode == Mode::Auto; ++last) {
      const Wave bulk = share_out(whole.groups, whole.images - last, policy_.balance);
      if (bulk.seconds + kSwitchSeconds >= kWorthwhile * quickest.seconds()) continue;
      auto [entry, is_new] = tails_.try_emplace(last);
      if (is_new) entry->second = best(last).value();
      Deployment tried = entry->second;
      tried.waves.front().seconds += switch_seconds(bulk, tried.waves.front(), host_);
      tried.waves.insert(tried.waves.begin(), bulk);
      if (tried.seconds() < kWorthwhile * quickest.seconds()) quickest = std::move(tried);
    }
    return quickest;
  }

  /// Whether the device at this place in the order cannot hold the loop's weights, and a slower one has clearly more.
  bool is_memory_bound(int place) {
    const auto limit = [&](int device) { return devices_[device].limit_bytes; };
    if (std::ranges::none_of(std::span(order_).subspan(place),
                             [&](int other) { return limit(other) > 5 * limit(order_[place]) / 4; }))
      return false;
    const std::optional<Group> alone = search_.best({order_[place]}, 1);
    return !alone || alone->streams();
  }

  void keep_those_mapped() {
    std::vector<int> ids;
    for (const DeviceProfile& device : devices_) ids.push_back(device.id);
    order_.clear();
    const auto index_of = [&](int id) { return static_cast<int>(std::ranges::find(ids, id) - ids.begin()); };
    std::ranges::transform(policy_.map->devices(ids), std::back_inserter(order_), index_of);
    for (const std::vector<int>& group : policy_.map->groups()) {
      std::ranges::transform(group, std::back_inserter(mapped_groups_.emplace_back()), index_of);
    }
  }

  /// Neighbours form groups of `size`, and those left over a smaller one, unless a map says which there are.
  std::vector<std::vector<int>> groups_of(std::span<const int> order, int size) const {
    if (!mapped_groups_.empty()) return mapped_groups_;
    std::vector<std::vector<int>> groups;
    for (size_t first = 0; first < order.size(); first += size) {
      groups.emplace_back(order.begin() + first, order.begin() + std::min(first + size, order.size()));
    }
    return groups;
  }

  std::optional<Wave> arrange(std::span<const int> order, int size, int slots, int images, bool& short_of_memory) {
    std::vector<Group> groups;
    int64_t host_bytes = 0;
    for (const std::vector<int>& members : groups_of(order, size)) {
      if (std::ssize(groups) == images) break;
      const std::optional<Group> group = search_.best(members, std::min(slots, static_cast<int>(members.size())));
      if (std::ssize(members) == size && slots == 1) short_of_memory |= !group || group->streams();
      if (!group || host_bytes + group->plan->fixed_host_bytes() > host_.limit_bytes) continue;
      host_bytes += group->plan->fixed_host_bytes();
      groups.push_back(*group);
    }
    if (groups.empty()) return std::nullopt;
    return share_out(groups, images, policy_.balance);
  }

  std::span<const DeviceProfile> devices_;
  const HostProfile& host_;
  const Policy& policy_;
  GroupSearch search_;
  std::vector<int> order_;
  std::vector<std::vector<int>> mapped_groups_;
  std::map<int, Deployment> tails_;  // By the number of images.
};

}  // namespace

bool Group::streams() const {
  return std::ranges::any_of(plan->devices,
                             [](const DevicePlan& device) { return device.streamed_bytes_per_step > 0; });
}

double Deployment::seconds() const {
  return std::accumulate(waves.begin(), waves.end(), 0.0, [](double sum, const Wave& p) { return sum + p.seconds; });
}

std::variant<Deployment, Infeasible> choose_plan(const Workload& work, std::span<const DeviceProfile> devices,
                                                 const HostProfile& host, const Policy& policy) {
  Planner planner(work, devices, host, policy);
  std::optional<Deployment> found = planner.best(work.images);
  if (!found) return planner.refusal();
  Deployment deployment = std::move(*found);
  for (const Wave& wave : deployment.waves) {
    for (const Group& group : wave.groups) verify(*group.plan);
  }
  deployment.reasons = explain(deployment, devices, policy, planner.alone());
  return deployment;
}

bool fits(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host, const Policy& policy) {
  Policy hasty = policy;
  hasty.any_plan = true;
  return Planner(work, devices, host, hasty).best(1).has_value();
}

}  // namespace tandem
