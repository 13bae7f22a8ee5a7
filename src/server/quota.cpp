#include "server/quota.h"

#include <algorithm>

#include "jobs/api_error.h"

namespace tandem {

Quota::Share::~Share() {
  const std::scoped_lock lock(quota_.mutex_);
  if (!is_granted_) return;
  quota_.count(*this, -amount_, -1);
  quota_.grant_waiting();
}

void Quota::Share::shrink(int64_t kept) {
  if (kept >= amount_) return;
  const std::scoped_lock lock(quota_.mutex_);
  quota_.count(*this, kept - std::exchange(amount_, kept), 0);
  quota_.grant_waiting();
}

std::shared_ptr<Quota::Share> Quota::take(const std::string& key, int64_t amount, std::chrono::milliseconds timeout) {
  auto share = std::make_shared<Share>(*this, key, std::min(amount, limits_.per_key));
  std::unique_lock lock(mutex_);
  waiting_.push_back(share.get());
  grant_waiting();
  if (share->granted_.wait_for(lock, timeout, [&] { return share->is_granted_; })) return share;
  waiting_.remove(share.get());
  grant_waiting();
  throw ApiError(ErrorCode::TooManyConnections, "the limit of {} has been reached; try again later", what_);
}

void Quota::count(const Share& share, int64_t amount, int shares) {
  used_ += amount;
  if (share.is_small_) used_by_small_ += amount;
  Usage& usage = by_key_[share.key_];
  usage = {usage.amount + amount, usage.shares + shares};
  if (usage.shares == 0) by_key_.erase(share.key_);
}

Quota::Share* Quota::next_to_grant() {
  // Only small shares pass one that lacks room, or it might never find any.
  bool is_blocked = false;
  for (Share* share : waiting_) {
    const auto known = by_key_.find(share->key_);
    const Usage own = known == by_key_.end() ? Usage() : known->second;
    if (own.shares >= limits_.shares_per_key || own.amount + share->amount_ > limits_.per_key) continue;
    share->is_small_ = own.amount + share->amount_ <= limits_.small;
    // Small shares lie in the reserve as far as they fit, so a stream of them does not keep out the largest.
    const int64_t reserve = share->is_small_ ? limits_.reserve : std::min(used_by_small_, limits_.reserve);
    if (used_ + share->amount_ <= limits_.total + reserve && (share->is_small_ || !is_blocked)) return share;
    is_blocked = true;
  }
  return nullptr;
}

void Quota::grant_waiting() {
  while (Share* share = next_to_grant()) {
    waiting_.remove(share);
    count(*share, share->amount_, 1);
    share->is_granted_ = true;
    share->granted_.notify_one();
    std::ranges::stable_partition(waiting_, [&](const Share* other) { return other->key_ != share->key_; });
  }
}

}  // namespace tandem
