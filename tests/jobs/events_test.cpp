// The event log and the status store, with readers and writers on several threads.
#include <gmock/gmock.h>

#include <thread>

#include "jobs/status_store.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

/// Ends a wait that would never end.
constexpr auto kHung = 120s;
constexpr int kThreads = 3;
/// Of each thread. The log has room for them all.
constexpr int kWrites = 100;

std::vector<std::string> names_of(const EventLog::Events& events) {
  std::vector<std::string> names;
  for (const auto& event : events) names.push_back(event.name);
  return names;
}

TEST(EventLogs, EveryReaderGetsEachWritersEventsInOrder) {
  EventLog log;
  const auto read = [&] {
    std::map<std::string, int> counts;
    for (int64_t position = 0; position < kThreads * kWrites;) {
      const EventLog::Events events = log.read("ann", position, kHung);
      ASSERT_FALSE(events.empty());
      for (const auto& event : events) ASSERT_EQ(event.data, std::to_string(counts[event.name]++));
    }
    EXPECT_EQ(counts, (std::map<std::string, int>{{"0", kWrites}, {"1", kWrites}, {"2", kWrites}}));
  };
  const auto write = [&](int writer) {
    for (int i = 0; i < kWrites; ++i) log.publish("ann", std::to_string(writer), std::to_string(i));
  };
  std::vector<std::jthread> threads;
  for (int i = 0; i < kThreads; ++i) threads.emplace_back(read);
  for (int i = 0; i < kThreads; ++i) threads.emplace_back(write, i);
}

TEST(EventLogs, AReaderThatIsFarBehindIsToldToResync) {
  EventLog log;
  log.publish("ann", "earlier", "{}");
  int64_t position = log.end();
  log.publish("ann", "later", "{}");
  EXPECT_THAT(names_of(log.read("ann", position, 0ms)), ElementsAre("later"));
  for (int i = 0; i < 10'000; ++i) log.publish("ann", "missed", "{}");
  EXPECT_THAT(names_of(log.read("ann", position, 0ms)), ElementsAre("resync"));
  log.publish("ann", "next", "{}");
  EXPECT_THAT(names_of(log.read("ann", position, 0ms)), ElementsAre("next"));
}

TEST(StatusStores, AChangeIsSeenWholeAndNoneIsLost) {
  EventLog log;
  StatusStore store(log, {});
  const auto change_and_read = [&] {
    for (int i = 0; i < kWrites; ++i) {
      store.change([](EngineStatus& status) {
        ++status.restarts;
        status.error += '.';
      });
      store.sample();
      const EngineStatus seen = store.read();
      ASSERT_EQ(std::ssize(seen.error), seen.restarts);
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < kThreads; ++i) threads.emplace_back(change_and_read);
  }
  EXPECT_EQ(store.read().restarts, kThreads * kWrites);
  int64_t position = 0;
  size_t events = 0;
  while (const size_t more = log.read("ann", position, 0ms).size()) events += more;
  EXPECT_EQ(events, kThreads * kWrites);
}

TEST(StatusStores, OnlyItsOwnKeyLearnsOfAnImage) {
  EventLog log;
  StatusStore store(log, {});
  store.change([](EngineStatus& status) {
    status.devices[0].info = {{"id", 0}};
    status.running_images[0] = {.job = "anns", .devices = {0}, .steps = 4, .owner = "ann"};
  });
  store.note_steps(0, 2, "abc");
  for (const std::string key : {"ann", "bob"}) {
    int64_t position = 0;
    const EventLog::Events events = log.read(key, position, 0ms);
    ASSERT_EQ(events.size(), key == "ann" ? 2 : 1);
    EXPECT_EQ(Json::parse(events[0].data)["devices"][0]["job"], key == "ann" ? Json("anns") : Json());
  }
}

TEST(StatusStores, APrivateImagesPreviewGoesInNoEvent) {
  EventLog log;
  StatusStore store(log, {});
  store.change([](EngineStatus& status) {
    status.running_images[0] = {.job = "open", .steps = 4, .owner = "ann"};
    status.running_images[1] = {.job = "secret", .steps = 4, .is_private = true, .owner = "ann"};
  });
  store.note_steps(0, 2, "abc");
  store.note_steps(1, 3, "abc");

  int64_t position = 0;
  const EventLog::Events events = log.read("ann", position, 0ms);
  ASSERT_THAT(names_of(events), ElementsAre("devices", "progress", "progress"));
  EXPECT_EQ(events[1].data, R"({"done":2,"id":"open","index":0,"preview":"data:image/jpeg;base64,YWJj","steps":4})");
  EXPECT_EQ(events[2].data, R"({"done":3,"id":"secret","index":0,"steps":4})");
}

}  // namespace
}  // namespace tandem
