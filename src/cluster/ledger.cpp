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

}  // namespace

void Ledger::hear(const Message& report) {
  const Json& head = report.head;
  const std::string type = head.at("type");
  // A picture is good even if its order has gone: its worker was cut off, or Valkey or the server has restarted.
  if (type == "picture") {
    Json details = head.at("details");
    details["worker"] = head.at("name");
    queue_.complete({head.at("job"), head.at("position")}, report.blobs.at(0), std::move(details));
  }
  const std::string id = head.at("order");
  if (!entries_.contains(id)) return;
  Entry& entry = entries_.at(id);
  if (type == "refusal") {
    const Fault fault = fault_from(head.at("error"));
    entry.started = false;
    entry.refusers.insert(head.at("worker").get<std::string>());
    entry.refusal = Fault(fault.code, "no worker can make it; {} says: {}", quote(head.at("name").get<std::string>()),
                          fault.what());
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
  if (streams_.count_orders() != entries_.size()) {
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
  for (const auto& [id, entry] : entries_) {
    const Streams::Lease lease = entry.lease.value_or(Streams::Lease());
    if (lease.has_lapsed) {
      log::warn("image {} of job {} is queued again, as its worker is silent", entry.ticket.position, entry.ticket.job);
      queue_.release(entry.ticket, /*may_be_to_blame=*/true);
    } else if (entry.refusal && roster_.is_only(entry.refusers)) {
      queue_.fail(entry.ticket, *entry.refusal);
    } else if (revision == audited_revision_ || queue_.is_wanted(entry.ticket)) {
      continue;
    }
    ended.push_back(id);
  }
  for (const std::string& id : ended) close(id);
  audited_revision_ = revision;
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
  while (has_room() && (draft_ || draft_next()) && draft_->order.wait_for(50ms) == std::future_status::ready)
    post_draft(mode, workers);
}

bool Ledger::draft_next() {
  std::optional<Claim> claim = queue_.claim(/*idle=*/true, std::bind_front(&Ledger::is_held_back, this));
  if (!claim) return false;
  draft_ = {claim->ticket, claim->encoding,
            std::async(std::launch::async, &Packer::pack, &packer_, std::move(claim->request))};
  return true;
}

bool Ledger::is_held_back(const std::string& job, const std::string& client) const {
  int of_job = 0;
  int of_client = 0;
  for (const auto& [id, entry] : entries_) {
    if (!entry.lease || !entry.lease->is_handed_back) continue;
    of_job += entry.ticket.job == job ? 1 : 0;
    of_client += entry.ticket.client == client ? 1 : 0;
  }
  return of_job >= kMostHandedBackOfAJob || of_client >= kMostHandedBackOfAClient;
}

void Ledger::post_draft(const std::string& mode, int workers) {
  Entry entry{draft_->ticket};
  Message order;
  try {
    order = draft_->order.get();
  } catch (const std::exception&) {
    queue_.fail(entry.ticket, fault_of(std::current_exception()));
    return draft_.reset();
  }
  order.head.update({{"job", entry.ticket.job},
                     {"position", entry.ticket.position},
                     {"suspect", entry.ticket.suspect},
                     {"format", name_of(draft_->encoding.format)},
                     {"quality", draft_->encoding.quality},
                     {"mode", mode},
                     {"backlog", queue_.waiting() / workers}});
  for (const std::string& blob : order.blobs) entry.bytes += std::ssize(blob);
  entries_.emplace(streams_.post(order), entry);
  draft_.reset();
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
