#include "cluster/lease_table.h"

#include "base/log.h"
#include "base/text.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// Of the photos in all orders.
constexpr int64_t kMaxBytes = 512 * kMiB;
/// An idle worker that refuses everything would otherwise draw the whole queue into Valkey, where nobody takes turns.
constexpr int kMaxHandedBackOfAJob = 4;
constexpr int kMaxHandedBackOfAClient = 32;
/// These delay nobody, but must leave room for other clients' orders.
constexpr int kMaxStrandedOfAClient = kMaxOrders / 4;
/// When so many workers find fault with a request, the fault is not theirs.
constexpr int kEnoughComplaints = 3;
/// Each has a thread that reads files.
constexpr size_t kMaxDrafts = 16;
constexpr int kMaxDraftsOfAClient = 4;

bool is_a_shortage(const ApiError& fault) {
  return fault.code == ErrorCode::DoesNotFit || fault.code == ErrorCode::UnknownModel;
}

}  // namespace

void LeaseTable::on_message(const Message& report) {
  const Json& head = report.head;
  const std::string type = head.at("type");
  const std::string name = registry_.name_of(head.at("worker")).value_or(head.at("name"));
  // A picture is good even if its order has gone: its worker was cut off, or Valkey or the server has restarted.
  if (type == "picture") {
    Json details = head.at("details");
    details["worker"] = name;
    queue_.complete({head.at("job"), head.at("position")}, report.blobs.at(0), std::move(details));
  }
  const std::string id = head.at("order");
  if (!entries_.contains(id)) return;
  Entry& entry = entries_.at(id);
  if (type == "refusal") {
    const ApiError fault = api_error_from(head.at("error"));
    entry.started = false;
    const bool is_new = entry.refusers.insert(head.at("worker").get<std::string>()).second;
    if (is_new && !is_a_shortage(fault)) ++entry.complaints;
    entry.refusal = ApiError(fault.code, "no worker can make it; {} says: {}", quote(name), fault.what());
    return;
  }
  if (type == "failure") queue_.fail(entry.lease, api_error_from(head.at("error")));
  if (type == "crash") queue_.report_crash(entry.lease, head.at("how").get<std::string>());
  if (type == "return") queue_.release(entry.lease, /*may_be_to_blame=*/false);
  close(id);
}

void LeaseTable::note_start(const RunningImage& drawing) {
  for (auto& [id, entry] : entries_) {
    if (entry.lease.job != drawing.job || entry.lease.position != drawing.position) continue;
    entry.started = true;
    queue_.begin(entry.lease);
  }
}

// If Valkey does not hear of this, the count in `audit` is out.
void LeaseTable::close(const std::string& id) {
  entries_.erase(id);
  valkey_.withdraw(id);
}

void LeaseTable::audit() {
  const bool must_tidy = since_tidying_.seconds() > kLeaseSeconds;
  if (must_tidy) since_tidying_ = {};
  if ((must_tidy && !valkey_.forget_idle_consumers()) || valkey_.count_orders() != entries_.size()) {
    if (!entries_.empty()) log::warn("Valkey has lost track of {} images, which are queued again", entries_.size());
    abandon();
    valkey_.withdraw_all();
  }
  std::vector<std::string> ended;
  for (const auto& [id, lease] : valkey_.leases()) {
    if (entries_.contains(id)) entries_.at(id).lease_state = lease;
    if (!entries_.contains(id)) ended.push_back(id);
  }
  const int64_t revision = queue_.revision();
  for (auto& [id, entry] : entries_) {
    const ValkeyQueue::LeaseState lease_state = entry.lease_state.value_or(ValkeyQueue::LeaseState());
    if (lease_state.has_lapsed) {
      log::warn("image {} of job {} is queued again, as its worker is silent", entry.lease.position, entry.lease.job);
      queue_.release(entry.lease, /*may_be_to_blame=*/true);
    } else if (lease_state.is_handed_back && is_hopeless(entry)) {
      queue_.fail(entry.lease, *entry.refusal);
    } else if (revision == audited_revision_ || queue_.is_wanted(entry.lease)) {
      continue;
    }
    ended.push_back(id);
  }
  for (const std::string& id : ended) close(id);
  audited_revision_ = revision;
}

bool LeaseTable::is_hopeless(Entry& entry) {
  if (!entry.refusal) return false;
  const bool all_refuse = registry_.is_only(entry.refusers);
  const bool is_stranded = all_refuse && is_a_shortage(*entry.refusal) && registry_.misses_someone();
  if (is_stranded && !entry.is_stranded)
    log::info("Job {} waits for a worker to come back, as {}", entry.lease.job, entry.refusal->what());
  entry.is_stranded = is_stranded;
  return (all_refuse && !is_stranded) || entry.complaints >= kEnoughComplaints;
}

void LeaseTable::post(const std::string& mode) {
  const int workers = static_cast<int>(registry_.serving().size());
  const auto has_room = [&] {
    int unread = 0;
    int64_t bytes = 0;
    for (const auto& [id, entry] : entries_) {
      unread += entry.lease_state ? 0 : 1;
      bytes += entry.bytes;
    }
    return unread < workers && bytes < kMaxBytes && entries_.size() < kMaxOrders;
  };
  for (auto draft = drafts_.begin(); has_room();) {
    const bool is_new = draft == drafts_.end();
    if (is_new && !draft_next()) return;
    if (is_new) draft = std::prev(drafts_.end());
    if (draft->order.wait_for(is_new ? 50ms : 0ms) != std::future_status::ready) {
      ++draft;
      continue;
    }
    if (queue_.is_wanted(draft->lease)) post_draft(*draft, mode, workers);
    draft = drafts_.erase(draft);
  }
}

bool LeaseTable::draft_next() {
  if (drafts_.size() >= kMaxDrafts) return false;
  std::optional<LeasedImage> claim = queue_.claim(/*idle=*/true, std::bind_front(&LeaseTable::is_held_back, this));
  if (!claim) return false;
  drafts_.push_back({claim->lease, claim->encoding,
                     std::async(std::launch::async, &RequestCodec::pack, &codec_, std::move(claim->request))});
  return true;
}

bool LeaseTable::is_held_back(const std::string& job, const std::string& client) const {
  int drafts = 0;
  for (const Draft& draft : drafts_) {
    if (draft.lease.job == job) return true;
    drafts += draft.lease.client == client ? 1 : 0;
  }
  int of_job = 0;
  int of_client = 0;
  int stranded = 0;
  for (const auto& [id, entry] : entries_) {
    if (!entry.lease_state || !entry.lease_state->is_handed_back) continue;
    of_job += entry.lease.job == job ? 1 : 0;
    if (entry.lease.client == client) ++(entry.is_stranded ? stranded : of_client);
  }
  return drafts >= kMaxDraftsOfAClient || of_job >= kMaxHandedBackOfAJob || of_client >= kMaxHandedBackOfAClient ||
         stranded >= kMaxStrandedOfAClient;
}

void LeaseTable::post_draft(const Draft& draft, const std::string& mode, int workers) {
  Entry entry{draft.lease};
  Message order;
  try {
    order = draft.order.get();
  } catch (const std::exception&) {
    return queue_.fail(entry.lease, api_error_of(std::current_exception()));
  }
  queue_.add_warnings(entry.lease.job, order.head.at("warnings"));
  order.head.update({{"job", entry.lease.job},
                     {"position", entry.lease.position},
                     {"suspect", entry.lease.run_alone},
                     {"private", entry.lease.is_private},
                     {"format", name_of(draft.encoding.format)},
                     {"quality", draft.encoding.quality},
                     {"mode", mode},
                     {"backlog", queue_.waiting() / workers}});
  for (const std::string& blob : order.blobs) entry.bytes += std::ssize(blob);
  try {
    entries_.emplace(valkey_.post(order), entry);
  } catch (const ValkeyFull& full) {
    const auto will_go = [](const auto& other) { return !other.second.is_stranded; };
    if (entry.bytes == 0 || std::ranges::any_of(entries_, will_go)) throw;
    queue_.fail(entry.lease,
                ApiError(ErrorCode::StorageFailed, "with {} of photos, {}", format_bytes(entry.bytes), full.what()));
  }
  audited_revision_.reset();
}

bool LeaseTable::wind_down() {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto [id, entry] = *next++;
    if (entry.started) continue;
    queue_.release(entry.lease, /*may_be_to_blame=*/false);
    close(id);
  }
  return !entries_.empty();
}

void LeaseTable::abandon() {
  for (; !entries_.empty(); entries_.erase(entries_.begin()))
    queue_.release(entries_.begin()->second.lease, /*may_be_to_blame=*/false);
}

}  // namespace tandem
