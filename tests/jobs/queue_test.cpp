// The durable queue and its leases. Whose turn it is is left to the tests of the server.
#include "jobs/queue/queue.h"

#include <future>
#include <thread>

#include "base/log.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

/// Ends a wait that would never end.
constexpr auto kHung = 120s;

Submission images(int count, std::string client = "ann", uint64_t seed = 100) {
  return {.request = {.prompt = "a red circle", .seed = seed, .count = count}, .client = std::move(client)};
}

class JobQueues : public testing::Test {
 protected:
  JobQueues() {
    log::set_level(log::Level::Warning);
    reopen();
  }

  void reopen(int max_images = kDefaultQueueImages) {
    queue.emplace(
        QueueOptions{.folder = temp / "data", .max_images = max_images}, events,
        [this](const Job& job) { ended.push_back(job.id); }, [](const std::string& text) { return "[" + text + "]"; });
  }

  Lease lease() { return queue->claim(/*idle=*/true).value().lease; }

  const test::TempFolder temp;
  EventLog events;
  std::vector<std::string> ended;
  std::optional<Queue> queue;
};

TEST_F(JobQueues, EachImageIsLeasedOnceAmongManyThreads) {
  constexpr int kClients = 3;
  constexpr int kJobs = 3;
  constexpr int kImages = 4;
  std::atomic<int> leases = 0;
  const auto work = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::optional<LeasedImage> image = queue->claim(/*idle=*/true);
      if (!image) {
        std::this_thread::sleep_for(1ms);
        continue;
      }
      ++leases;
      queue->begin(image->lease);
      queue->complete(image->lease, std::to_string(*image->request.seed), Json::object());
    }
  };
  const auto ask = [&](int client) {
    for (int number = 0; number < kJobs; ++number) {
      const int seed = 1000 * client + 100 * number;
      const std::string id = queue->submit(images(kImages, std::to_string(client), seed)).id;
      const std::shared_ptr<void> hold = queue->hold(id);
      queue->expire();
      const Job job = queue->wait(id, kHung);
      ASSERT_EQ(job.status, Status::Done);
      for (int i = 0; i < kImages; ++i) EXPECT_EQ(queue->read_image(job, i), std::to_string(seed + i));
    }
  };
  {
    const std::array workers = {std::jthread(work), std::jthread(work), std::jthread(work)};
    std::vector<std::jthread> clients;
    for (int client = 0; client < kClients; ++client) clients.emplace_back(ask, client);
  }
  EXPECT_EQ(leases, kClients * kJobs * kImages);
  EXPECT_EQ(ended.size(), kClients * kJobs);
  EXPECT_EQ(queue->page(100, std::nullopt, {Status::Done}).jobs.size(), kClients * kJobs);
}

TEST_F(JobQueues, SimultaneousRepeatsOfAKeyMakeOneJob) {
  Submission submission = images(2);
  submission.idempotency_key = "once";
  submission.digest = "first";
  std::vector<std::future<Job>> repeats;
  for (int i = 0; i < 4; ++i) repeats.push_back(std::async(std::launch::async, &Queue::submit, &*queue, submission));
  std::set<std::string> ids;
  for (std::future<Job>& repeat : repeats) ids.insert(repeat.get().id);
  EXPECT_EQ(ids.size(), 1);
  EXPECT_EQ(queue->waiting(), 2);

  submission.digest = "second";
  EXPECT_THROWS(ApiError, queue->submit(submission), "was used for another request");
}

TEST_F(JobQueues, CancellingEndsAWaitAndKeepsOnlyWhatWasMade) {
  const std::string id = queue->submit(images(3)).id;
  queue->complete(lease(), "made", Json::object());
  const Lease late = lease();
  std::future<Job> waiter = std::async(std::launch::async, [&] { return queue->wait(id, kHung); });
  queue->cancel(id);
  EXPECT_EQ(waiter.get().status, Status::Cancelled);
  EXPECT_FALSE(queue->is_wanted(late));

  queue->complete(late, "late", Json::object());
  const Job job = queue->get(id);
  EXPECT_EQ(queue->read_image(job, 0), "made");
  EXPECT_THROWS(ApiError, queue->read_image(job, 1), "has no image 1");
  EXPECT_EQ(queue->waiting(), 0);
  EXPECT_THAT(ended, ElementsAre(id));
}

TEST_F(JobQueues, AnImageThatCrashesIsRetriedAloneAndFailsTheThirdTime) {
  const std::string id = queue->submit(images(1)).id;
  queue->release(lease(), /*may_be_to_blame=*/false);
  for (const bool has_crashed : {false, true, true}) {
    if (has_crashed) {
      EXPECT_FALSE(queue->claim(/*idle=*/false));
    }
    const Lease attempt = lease();
    EXPECT_EQ(attempt.run_alone, has_crashed);
    queue->report_crash(attempt, "it was killed");
  }
  const Job job = queue->get(id);
  ASSERT_EQ(job.status, Status::Failed);
  EXPECT_EQ(job.error->code, ErrorCode::EngineCrashed);
  EXPECT_STREQ(job.error->what(), "[the engine died 3 times on image 0; the last time, it was killed]");
}

TEST_F(JobQueues, ARestartRequeuesLeasedImagesAndRemovesPrivateJobs) {
  const std::string id = queue->submit(images(2)).id;
  queue->complete(lease(), "first", Json::object());
  queue->begin(lease());
  Submission secret = images(1);
  secret.is_private = true;
  const std::string secret_id = queue->submit(secret).id;

  reopen();
  EXPECT_THROWS(ApiError, queue->get(secret_id), "there is no job");
  EXPECT_EQ(queue->get(id).status, Status::Queued);
  EXPECT_EQ(queue->read_image(queue->get(id), 0), "first");
  EXPECT_EQ(queue->waiting(), 1);
  EXPECT_EQ(queue->claim(/*idle=*/true).value().request.seed, 101);
}

TEST_F(JobQueues, OneClientCannotFillTheQueue) {
  reopen(/*max_images=*/10);
  queue->submit(images(9, "ann"));
  EXPECT_THROWS(ApiError, queue->submit(images(1, "ann")), "your limit of 9");
  EXPECT_EQ(queue->submit(images(1, "bob")).status, Status::Queued);
  EXPECT_THROWS(ApiError, queue->submit(images(1, "eve")), "your limit of 10");
}

}  // namespace
}  // namespace tandem
