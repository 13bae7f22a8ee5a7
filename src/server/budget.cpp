#include "server/budget.h"

#include <unistd.h>

#include <utility>

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr auto kMaxWait = 30s;
/// What any route may take without saying so.
constexpr int64_t kLightWorkBytes = 2 * kMiB;
/// Past this, work gets a tenth of the processor time that the engine does. On Linux each thread has its own value.
constexpr int64_t kLargeWorkBytes = 32 * kMiB;
constexpr int kLargeWorkNiceness = 10;

// With the reserves, memory comes to 832 MiB. Calls come to 704, which leaves connections for those that are arriving.
constexpr Quota::Limits kCalls{.total = 640, .per_key = 512, .reserve = 64, .small = 8};
constexpr Quota::Limits kTransfers{
    .total = 160 * kMiB, .per_key = 128 * kMiB, .reserve = 32 * kMiB, .small = 16 * kMiB};
// The counts for a key also bound its share of the processor.
constexpr Quota::Limits kLightWork{.total = 16 * kLightWorkBytes, .shares_per_key = 4};
constexpr Quota::Limits kHeavyWork{
    .total = kMaxWorkBytes, .reserve = 32 * kMiB, .small = 16 * kMiB, .shares_per_key = 2};

}  // namespace

Budget::Budget()
    : calls_(kCalls, "calls in hand"),
      transfers_(kTransfers, "memory for bodies and replies"),
      light_work_(kLightWork, "calls at work"),
      heavy_work_(kHeavyWork, "memory for pictures and large texts") {}

CallBudget::CallBudget(Budget& budget, std::string key)
    : budget_(budget), key_(std::move(key)), call_(budget.calls_.take(key_)) {}

void CallBudget::hold(int64_t bytes, std::chrono::milliseconds timeout) {
  if (bytes <= kFreeBytes || (held_ && held_->amount() >= std::min(bytes, kTransfers.per_key))) return;
  held_ = nullptr;
  if (timeout > 0ms) work_ = nullptr;
  held_ = budget_.transfers_.take(key_, bytes, timeout);
}

void CallBudget::hold(int64_t bytes) { hold(bytes, kMaxWait); }

void CallBudget::hold_at_once(int64_t bytes) { hold(bytes, 0ms); }

void CallBudget::work(int64_t bytes) {
  bytes = std::max(bytes, kLightWorkBytes);
  if (work_ && work_->amount() == bytes) return;
  work_ = nullptr;
  work_ = (bytes == kLightWorkBytes ? budget_.light_work_ : budget_.heavy_work_).take(key_, bytes, kMaxWait);
  if (bytes > kLargeWorkBytes && !std::exchange(has_lowered_priority_, true)) std::ignore = nice(kLargeWorkNiceness);
}

void CallBudget::rest(int64_t kept_bytes) {
  work_ = nullptr;
  if (kept_bytes <= kFreeBytes) held_ = nullptr;
  if (held_) held_->shrink(kept_bytes);
}

}  // namespace tandem
