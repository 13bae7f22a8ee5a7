#include "cluster/ledger.h"

#include "base/log.h"
#include "base/text.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// Of the photos in all orders.
constexpr int64_t kMostBytes = 512 * kMiB;
/// An idle worker that refuses everything would otherwise draw the whole queue into Valkey, where nobody takes turns.
constexpr int kMostHandedBackOfAJob = 4;
constexpr int kMostHandedBackOfAClient = 32;
/// These delay nobody, but must leave room for other clients' orders.
constexpr int kMostStrandedOfAClient = kMostOrders / 4;
/// When so many workers find fault with a request, the fault is not theirs.
constexpr int kEnoughComplaints = 3;
/// Each has a thread that reads files.
constexpr size_t kMostDrafts = 16;
constexpr int kMostDraftsOfAClient = 4;

bool is_a_shortage(const Fault& fault) { return fault.code == Code::DoesNotFit || fault.code == Code::UnknownModel; }

}  // namespace

void Ledger::hear(const Message& report) {
  const Json& head = report.head;
  const std::string type = head.at("type");
  const std::string name = roster_.name_of(head.at("worker")).value_or(head.at("name"));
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
    const Fault fault = fault_from(head.at("error"));
    entry.started = false;
    const bool is_new = entry.refusers.insert(head.at("worker").get<std::string>()).second;
    if (is_new && !is_a_shortage(fault)) ++entry.complaints;
    entry.refusal = Fault(fault.code, "no worker can make it; {} says: {}", quote(name), fault.what());
    return;
  }
  if (type == "failure") queue_.fail(entry.ticket, fault_from(head.at("error")));
  if (type == "crash") queue_.report_crash(entry.ticket, head.at("how").get<std::string>());
  if (type == "return") queue_.release(entry.ticket, /*may_be_to_blame=*/false);
  close(id);
}

void Ledger::note_start(const Drawing& drawing) {
  for (auto& [id, entry] : entries_) {
    if (entry.ticket.job != drawing.job || entry.ticket.position != drawing.position) continue;
    entry.started = true;
    queue_.begin(entry.ticket);
  }
}

// If Valkey does not hear of this, the count in `audit` is out.
void Ledger::close(const std::string& id) {
  entries_.erase(id);
  streams_.withdraw(id);
}

void Ledger::audit() {
  const bool must_tidy = since_tidying_.seconds() > kLeaseSeconds;
  if (must_tidy) since_tidying_ = {};
  if ((must_tidy && !streams_.forget_idle_consumers()) || streams_.count_orders() != entries_.size()) {
    if (!entries_.empty()) log::warn("Valkey has lost track of {} images, which are queued again", entries_.size());
    abandon();
    streams_.withdraw_all();
  }
  std::vector<std::string> ended;
  for (const auto& [id, lease] : streams_.leases()) {
    if (entries_.contains(id)) entries_.at(id).lease = lease;
    if (!entries_.contains(id)) ended.push_back(id);
  }
  const int64_t revision = queue_.revision();
  for (auto& [id, entry] : entries_) {
    const Streams::Lease lease = entry.lease.value_or(Streams::Lease());
    if (lease.has_lapsed) {
      log::warn("image {} of job {} is queued again, as its worker is silent", entry.ticket.position, entry.ticket.job);
      queue_.release(entry.ticket, /*may_be_to_blame=*/true);
    } else if (lease.is_handed_back && is_hopeless(entry)) {
      queue_.fail(entry.ticket, *entry.refusal);
    } else if (revision == audited_revision_ || queue_.is_wanted(entry.ticket)) {
      continue;
    }
    ended.push_back(id);
  }
  for (const std::string& id : ended) close(id);
  audited_revision_ = revision;
}

bool Ledger::is_hopeless(Entry& entry) {
  if (!entry.refusal) return false;
  const bool all_refuse = roster_.is_only(entry.refusers);
  const bool is_stranded = all_refuse && is_a_shortage(*entry.refusal) && roster_.misses_someone();
  if (is_stranded && !entry.is_stranded)
    log::info("Job {} waits for a worker to come back, as {}", entry.ticket.job, entry.refusal->what());
  entry.is_stranded = is_stranded;
  return (all_refuse && !is_stranded) || entry.complaints >= kEnoughComplaints;
}

void Ledger::post(const std::string& mode) {
  const int workers = static_cast<int>(roster_.serving().size());
  const auto has_room = [&] {
    int unread = 0;
    int64_t bytes = 0;
    for (const auto& [id, entry] : entries_) {
      unread += entry.lease ? 0 : 1;
      bytes += entry.bytes;
    }
    return unread < workers && bytes < kMostBytes && entries_.size() < kMostOrders;
  };
  for (auto draft = drafts_.begin(); has_room();) {
    const bool is_new = draft == drafts_.end();
    if (is_new && !draft_next()) return;
    if (is_new) draft = std::prev(drafts_.end());
    if (draft->order.wait_for(is_new ? 50ms : 0ms) != std::future_status::ready) {
      ++draft;
      continue;
    }
    if (queue_.is_wanted(draft->ticket)) post_draft(*draft, mode, workers);
    draft = drafts_.erase(draft);
  }
}

bool Ledger::draft_next() {
  if (drafts_.size() >= kMostDrafts) return false;
  std::optional<Claim> claim = queue_.claim(/*idle=*/true, std::bind_front(&Ledger::is_held_back, this));
  if (!claim) return false;
  drafts_.push_back({claim->ticket, claim->encoding,
                     std::async(std::launch::async, &Packer::pack, &packer_, std::move(claim->request))});
  return true;
}

bool Ledger::is_held_back(const std::string& job, const std::string& client) const {
  int drafts = 0;
  for (const Draft& draft : drafts_) {
    if (draft.ticket.job == job) return true;
    drafts += draft.ticket.client == client ? 1 : 0;
  }
  int of_job = 0;
  int of_client = 0;
  int stranded = 0;
  for (const auto& [id, entry] : entries_) {
    if (!entry.lease || !entry.lease->is_handed_back) continue;
    of_job += entry.ticket.job == job ? 1 : 0;
    if (entry.ticket.client == client) ++(entry.is_stranded ? stranded : of_client);
  }
  return drafts >= kMostDraftsOfAClient || of_job >= kMostHandedBackOfAJob || of_client >= kMostHandedBackOfAClient ||
         stranded >= kMostStrandedOfAClient;
}

void Ledger::post_draft(const Draft& draft, const std::string& mode, int workers) {
  Entry entry{draft.ticket};
  Message order;
  try {
    order = draft.order.get();
  } catch (const std::exception&) {
    return queue_.fail(entry.ticket, fault_of(std::current_exception()));
  }
  queue_.add_warnings(entry.ticket.job, order.head.at("warnings"));
  order.head.update({{"job", entry.ticket.job},
                     {"position", entry.ticket.position},
                     {"suspect", entry.ticket.suspect},
                     {"private", entry.ticket.is_private},
                     {"format", name_of(draft.encoding.format)},
                     {"quality", draft.encoding.quality},
                     {"mode", mode},
                     {"backlog", queue_.waiting() / workers}});
  for (const std::string& blob : order.blobs) entry.bytes += std::ssize(blob);
  try {
    entries_.emplace(streams_.post(order), entry);
  } catch (const ValkeyFull& full) {
    const auto will_go = [](const auto& other) { return !other.second.is_stranded; };
    if (entry.bytes == 0 || std::ranges::any_of(entries_, will_go)) throw;
    queue_.fail(entry.ticket,
                Fault(Code::StorageFailed, "with {} of photos, {}", format_bytes(entry.bytes), full.what()));
  }
  audited_revision_.reset();
}

bool Ledger::wind_down() {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto [id, entry] = *next++;
    if (entry.started) continue;
    queue_.release(entry.ticket, /*may_be_to_blame=*/false);
    close(id);
  }
  return !entries_.empty();
}

void Ledger::abandon() {
  for (; !entries_.empty(); entries_.erase(entries_.begin()))
    queue_.release(entries_.begin()->second.ticket, /*may_be_to_blame=*/false);
}

}  // namespace tandem
