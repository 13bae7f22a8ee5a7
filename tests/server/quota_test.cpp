// How a quota is shared between keys.
#include "server/quota.h"

#include <atomic>
#include <future>
#include <thread>

#include "jobs/api_error.h"
#include "support/throws.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// Ends a wait that would never end.
constexpr auto kHung = 120s;

TEST(Quotas, TheReserveIsOnlyForKeysThatHoldLittle) {
  Quota quota({.total = 10, .per_key = 8, .reserve = 3, .small = 2}, "ten");
  const auto anns = quota.take("ann", 8);
  EXPECT_THROWS(ApiError, quota.take("ann", 1), "the limit of ten");
  EXPECT_THROWS(ApiError, quota.take("bob", 3), "the limit of ten");
  const auto bobs = quota.take("bob", 2);
  const auto eves = quota.take("eve", 2);
  EXPECT_THROWS(ApiError, quota.take("joe", 2), "the limit of ten");
  anns->shrink(5);
  EXPECT_EQ(quota.take("joe", 4)->amount(), 4);
}

TEST(Quotas, ALargeShareIsNotPassedWhileItWaits) {
  Quota quota({.total = 10}, "ten");
  auto first = quota.take("ann", 5);
  auto large = std::async(std::launch::async, [&] { return quota.take("bob", 10, kHung); });
  const auto has_room = [&] {
    try {
      return quota.take("eve", 1) != nullptr;
    } catch (const ApiError&) {
      return false;
    }
  };
  while (has_room()) std::this_thread::sleep_for(1ms);
  first = nullptr;
  EXPECT_EQ(large.get()->amount(), 10);
}

TEST(Quotas, ManyThreadsNeverHoldMoreThanTheLimits) {
  Quota quota({.total = 10, .shares_per_key = 1}, "ten");
  std::atomic<int64_t> held = 0;
  std::array<int, 3> rounds{};
  const auto use = [&](int thread) {
    for (int i = 0; i < 200; ++i) {
      const int key = thread % 3;
      const auto share = quota.take(std::to_string(key), 1 + (thread + i) % 10, kHung);
      EXPECT_LE(held += share->amount(), 10);
      ++rounds.at(key);
      held -= share->amount();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 9; ++i) threads.emplace_back(use, i);
  }
  EXPECT_THAT(rounds, testing::Each(600));
}

}  // namespace
}  // namespace tandem
