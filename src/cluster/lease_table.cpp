#include "cluster/lease_table.h"

#include "base/log.h"
#include "base/text.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// The limit on the total size of the attachments in all posted orders.
constexpr int64_t kMaxBytes = 512 * kMiB;
/// Without these limits, an idle worker that refuses every order would pull the whole queue into Valkey, where there is
/// no fair scheduling between clients.
constexpr int kMaxHandedBackPerJob = 4;
constexpr int kMaxHandedBackPerClient = 32;
/// Orders that wait for an absent worker delay no one, but must leave room for other clients' orders.
constexpr int kMaxWaitingForWorkerPerClient = kMaxOrders / 4;
/// An order fails once this many workers have rejected the request itself.
constexpr int kMaxRejections = 3;
/// Each pending order has a thread that hashes files.
constexpr size_t kMaxPendingOrders = 16;
constexpr int kMaxPendingOrdersPerClient = 4;
/// How long `post` waits for a new order to be encoded, before it moves on to another job's.
constexpr auto kEncodeWait = 50ms;

bool is_missing_resource(const ApiError& error) {
  return error.code == ErrorCode::DoesNotFit || error.code == ErrorCode::UnknownModel;
}

}  // namespace

void LeaseTable::on_message(const Message& report) {
  const Json& head = report.head;
  const std::string type = head.at("type");
  const std::string name = registry_.name_of(head.at("worker")).value_or(head.at("name"));
  // An image is kept even if its order has gone, because its worker was cut off or Valkey or the server restarted.
  if (type == "picture") {
    Json details = head.at("details");
    details["worker"] = name;
    queue_.complete({head.at("job"), head.at("position")}, report.blobs.at(0), std::move(details));
  }
  const std::string id = head.at("order");
  if (!entries_.contains(id)) return;
  Entry& entry = entries_.at(id);
  if (type == "refusal") {
    const ApiError error = api_error_from(head.at("error"));
    entry.started = false;
    const bool is_new = entry.refusers.insert(head.at("worker").get<std::string>()).second;
    if (is_new && !is_missing_resource(error)) ++entry.rejections;
    entry.refusal = ApiError(error.code, "no worker can make it; {} says: {}", quote(name), error.what());
    return;
  }
  if (type == "failure") queue_.fail(entry.lease, api_error_from(head.at("error")));
  if (type == "crash") queue_.report_crash(entry.lease, head.at("how").get<std::string>());
  if (type == "return") queue_.release(entry.lease, /*may_be_to_blame=*/false);
  close(id);
}

void LeaseTable::note_start(RunningImage& image) {
  for (auto& [id, entry] : entries_) {
    if (entry.lease.job != image.job || entry.lease.position != image.position) continue;
    entry.started = true;
    image.owner = entry.lease.owner;
    queue_.begin(entry.lease);
  }
}

// If the withdrawal fails, `reconcile` notices that Valkey's count of orders differs from ours.
void LeaseTable::close(const std::string& id) {
  entries_.erase(id);
  valkey_.withdraw(id);
}

void LeaseTable::reconcile() {
  const bool cleanup_due = since_cleanup_.seconds() > kLeaseSeconds;
  if (cleanup_due) since_cleanup_ = {};
  if ((cleanup_due && !valkey_.forget_idle_consumers()) || valkey_.count_orders() != entries_.size()) {
    if (!entries_.empty()) log::warn("Valkey has lost track of {} images, which are queued again", entries_.size());
    release_all();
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
    } else if (lease_state.is_handed_back && no_worker_can_run(entry)) {
      queue_.fail(entry.lease, *entry.refusal);
    } else if (revision == reconciled_revision_ || queue_.is_wanted(entry.lease)) {
      continue;
    }
    ended.push_back(id);
  }
  for (const std::string& id : ended) close(id);
  reconciled_revision_ = revision;
}

bool LeaseTable::no_worker_can_run(Entry& entry) {
  if (!entry.refusal) return false;
  const bool all_refuse = registry_.all_live_workers_in(entry.refusers);
  const bool waiting_for_worker = all_refuse && is_missing_resource(*entry.refusal) && registry_.has_recent_departure();
  if (waiting_for_worker && !entry.waiting_for_worker)
    log::info("Job {} waits for a worker to come back, as {}", entry.lease.job, entry.refusal->what());
  entry.waiting_for_worker = waiting_for_worker;
  return (all_refuse && !waiting_for_worker) || entry.rejections >= kMaxRejections;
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
  for (auto pending = pending_orders_.begin(); has_room();) {
    const bool is_new = pending == pending_orders_.end();
    if (is_new && !prepare_next()) return;
    if (is_new) pending = std::prev(pending_orders_.end());
    if (pending->order.wait_for(is_new ? kEncodeWait : 0ms) != std::future_status::ready) {
      ++pending;
      continue;
    }
    if (queue_.is_wanted(pending->lease)) post_order(*pending, mode, workers);
    pending = pending_orders_.erase(pending);
  }
}

bool LeaseTable::prepare_next() {
  if (pending_orders_.size() >= kMaxPendingOrders) return false;
  std::optional<LeasedImage> leased = queue_.claim(/*idle=*/true, std::bind_front(&LeaseTable::is_held_back, this));
  if (!leased) return false;
  pending_orders_.push_back({leased->lease, leased->encoding,
                             std::async(std::launch::async, &RequestCodec::pack, &codec_, std::move(leased->request))});
  return true;
}

bool LeaseTable::is_held_back(const std::string& job, const std::string& client) const {
  int pending_of_client = 0;
  for (const PendingOrder& pending : pending_orders_) {
    if (pending.lease.job == job) return true;
    pending_of_client += pending.lease.client == client ? 1 : 0;
  }
  int of_job = 0;
  int of_client = 0;
  int waiting_of_client = 0;
  for (const auto& [id, entry] : entries_) {
    if (!entry.lease_state || !entry.lease_state->is_handed_back) continue;
    of_job += entry.lease.job == job ? 1 : 0;
    if (entry.lease.client == client) ++(entry.waiting_for_worker ? waiting_of_client : of_client);
  }
  return pending_of_client >= kMaxPendingOrdersPerClient || of_job >= kMaxHandedBackPerJob ||
         of_client >= kMaxHandedBackPerClient || waiting_of_client >= kMaxWaitingForWorkerPerClient;
}

void LeaseTable::post_order(const PendingOrder& pending, const std::string& mode, int workers) {
  Entry entry{pending.lease};
  Message order;
  try {
    order = pending.order.get();
  } catch (const std::exception&) {
    return queue_.fail(entry.lease, api_error_of(std::current_exception()));
  }
  queue_.add_warnings(entry.lease.job, order.head.at("warnings"));
  order.head.update({{"job", entry.lease.job},
                     {"position", entry.lease.position},
                     {"suspect", entry.lease.run_alone},
                     {"private", entry.lease.is_private},
                     {"format", name_of(pending.encoding.format)},
                     {"quality", pending.encoding.quality},
                     {"mode", mode},
                     {"backlog", queue_.waiting() / workers}});
  for (const std::string& blob : order.blobs) entry.bytes += std::ssize(blob);
  try {
    entries_.emplace(valkey_.post(order), entry);
  } catch (const ValkeyFull& full) {
    const auto will_free_memory = [](const auto& other) { return !other.second.waiting_for_worker; };
    if (entry.bytes == 0 || std::ranges::any_of(entries_, will_free_memory)) throw;
    queue_.fail(entry.lease,
                ApiError(ErrorCode::StorageFailed, "with {} of photos, {}", format_bytes(entry.bytes), full.what()));
  }
  reconciled_revision_.reset();
}

bool LeaseTable::release_unstarted() {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto [id, entry] = *next++;
    if (entry.started) continue;
    queue_.release(entry.lease, /*may_be_to_blame=*/false);
    close(id);
  }
  return !entries_.empty();
}

void LeaseTable::release_all() {
  for (; !entries_.empty(); entries_.erase(entries_.begin()))
    queue_.release(entries_.begin()->second.lease, /*may_be_to_blame=*/false);
}

}  // namespace tandem
