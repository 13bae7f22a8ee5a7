// The durable queue and its leases.
#include "jobs/queue/queue.h"

#include <sys/file.h>

#include <future>
#include <thread>

#include "base/log.h"
#include "jobs/queue/backup.h"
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

Submission images_of(std::string key, int count, std::string client = "a client") {
  Submission submission = images(count, std::move(client));
  submission.owner = std::move(key);
  return submission;
}

class JobQueues : public testing::Test {
 protected:
  JobQueues() {
    log::set_level(log::Level::Warning);
    reopen();
  }

  void reopen(QueueOptions options = {}) {
    if (options.folder.empty()) options.folder = temp / "data";
    queue.emplace(options, events, QueueHooks{.on_end = [this](const JobSummary& job) { ended.push_back(job.id); }},
                  [](const std::string& text) { return "[" + text + "]"; });
  }

  Job get(const std::string& id) { return queue->history().get(owner, id); }
  std::string content(const std::string& id, int index) {
    return read_text(queue->history().image(owner, id, index).file, kKiB);
  }

  std::string make(const std::string& key, std::string_view picture) {
    std::string id = queue->submit(images_of(key, 1)).id;
    queue->complete(lease(), picture, Json::object());
    return id;
  }

  Lease lease() { return queue->claim(/*idle=*/true).value().lease; }

  const std::string owner{kDefaultKey};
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
      ASSERT_EQ(queue->wait(owner, id, kHung).status, Status::Done);
      for (int i = 0; i < kImages; ++i) EXPECT_EQ(content(id, i), std::to_string(seed + i));
    }
  };
  {
    const std::array workers = {std::jthread(work), std::jthread(work), std::jthread(work)};
    std::vector<std::jthread> clients;
    for (int client = 0; client < kClients; ++client) clients.emplace_back(ask, client);
  }
  EXPECT_EQ(leases, kClients * kJobs * kImages);
  EXPECT_EQ(ended.size(), kClients * kJobs);
  EXPECT_EQ(queue->history().page(owner, {100, std::nullopt, {Status::Done}}).jobs.size(), kClients * kJobs);
}

TEST_F(JobQueues, SimultaneousRepeatsOfAKeyMakeOneJob) {
  Submission submission = images(2);
  submission.idempotency_key = "once";
  submission.digest = "first";
  std::vector<std::future<JobSummary>> repeats;
  for (int i = 0; i < 4; ++i) repeats.push_back(std::async(std::launch::async, &Queue::submit, &*queue, submission));
  std::set<std::string> ids;
  for (std::future<JobSummary>& repeat : repeats) ids.insert(repeat.get().id);
  EXPECT_EQ(ids.size(), 1);
  EXPECT_EQ(queue->waiting(), 2);

  submission.digest = "second";
  EXPECT_THROWS(ApiError, queue->submit(submission), "was used for another request");
}

TEST_F(JobQueues, CancellingEndsAWaitAndKeepsOnlyWhatWasMade) {
  const std::string id = queue->submit(images(3)).id;
  queue->complete(lease(), "made", Json::object());
  const Lease late = lease();
  std::future<JobSummary> waiter = std::async(std::launch::async, [&] { return queue->wait(owner, id, kHung); });
  queue->cancel(owner, id);
  EXPECT_EQ(waiter.get().status, Status::Cancelled);
  EXPECT_FALSE(queue->is_wanted(late));

  queue->complete(late, "late", Json::object());
  EXPECT_EQ(content(id, 0), "made");
  EXPECT_THROWS(ApiError, content(id, 1), "has no image 1");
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
  const Job job = get(id);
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
  EXPECT_THROWS(ApiError, get(secret_id), "there is no job");
  EXPECT_EQ(get(id).status, Status::Queued);
  EXPECT_EQ(content(id, 0), "first");
  EXPECT_EQ(queue->waiting(), 1);
  EXPECT_EQ(queue->claim(/*idle=*/true).value().request.seed, 101);
}

TEST_F(JobQueues, OneClientCannotFillTheQueue) {
  reopen({.max_images = 10});
  queue->submit(images(9, "ann"));
  EXPECT_THROWS(ApiError, queue->submit(images(1, "ann")), "your limit of 9");
  EXPECT_EQ(queue->submit(images(1, "bob")).status, Status::Queued);
  EXPECT_THROWS(ApiError, queue->submit(images(1, "eve")), "your limit of 10");
}

TEST_F(JobQueues, AKeyGainsNoTurnsAndNoRoomByInventingClients) {
  reopen({.max_images = 10});
  for (const char* client : {"one", "two", "three"}) queue->submit(images_of("ann", 3, client));
  EXPECT_THROWS(ApiError, queue->submit(images_of("ann", 1, "four")), "your limit of 9");
  reopen();
  queue->submit(images_of("bob", 3));
  std::vector<std::string> owners;
  std::set<std::string> jobs;
  for (int i = 0; i < 6; ++i) {
    const Lease next = lease();
    owners.push_back(next.owner);
    jobs.insert(next.job);
  }
  EXPECT_THAT(owners, ElementsAre("ann", "bob", "ann", "bob", "ann", "bob"));
  EXPECT_EQ(jobs.size(), 4);
}

TEST_F(JobQueues, AKeyThatStoresLittleLosesNothingToOneThatStoresMuch) {
  reopen({.max_storage_bytes = 100});
  for (int i = 0; i < 3; ++i) make("bob", std::string(10, 'b'));
  for (int i = 0; i < 3; ++i) make("ann", std::string(30, 'a'));
  const auto jobs_of = [&](const std::string& key) { return queue->history().page(key, {100}).jobs.size(); };
  queue->expire();
  EXPECT_EQ(jobs_of("ann"), 2);
  make("ann", std::string(500, 'a'));
  queue->expire();
  EXPECT_EQ(jobs_of("ann"), 1);
  EXPECT_EQ(jobs_of("bob"), 3);
}

TEST_F(JobQueues, TheEventsOfAJobDoNotGrowWithTheSquareOfItsImages) {
  constexpr int kImages = 64;
  const Json details = {{"request", {{"prompt", std::string(16 * kKiB, 'a')}}}};
  queue->submit(images(kImages));
  int64_t bytes = 0;
  for (int64_t position = 0; queue->waiting() > 0;) {
    queue->complete(lease(), "made", details);
    for (const auto& [name, data] : events.read(owner, position, 0ms)) bytes += std::ssize(data);
  }
  // Three images fit in an event: 1 + 2 + 3 prompts, where the whole job each time would be 2,080.
  EXPECT_EQ(bytes / (16 * kKiB), 6);
}

TEST_F(JobQueues, FilesOutlastTheirJobOnlyWhileABackupIsTaken) {
  const std::string id = make(owner, "made");
  const std::filesystem::path file = queue->history().image(owner, id, 0).file;
  {
    const auto backup = lock_folder(temp / "data/images", LOCK_SH);
    queue->remove(owner, id);
    EXPECT_THROWS(ApiError, get(id), "there is no job");
    reopen();
    EXPECT_TRUE(exists(file));
  }
  queue->expire();
  EXPECT_FALSE(exists(file.parent_path()));
}

TEST_F(JobQueues, TheFilesOfARemovedJobStayWhileTheyAreSent) {
  const std::string sent = make(owner, "sent");
  const std::string other = make(owner, "other");
  const std::filesystem::path sent_file = queue->history().image(owner, sent, 0).file;
  const std::filesystem::path other_file = queue->history().image(owner, other, 0).file;
  std::shared_ptr<void> hold = queue->hold(sent);
  queue->remove(owner, sent);
  queue->remove(owner, other);
  queue->expire();
  EXPECT_THROWS(ApiError, get(sent), "there is no job");
  EXPECT_EQ(read_text(sent_file, kKiB), "sent");
  EXPECT_FALSE(std::filesystem::exists(other_file));
  hold = nullptr;
  queue->expire();
  EXPECT_FALSE(std::filesystem::exists(sent_file));
}

/// Runs `action` just before a chosen statement of the read-only connections that are opened while this lives.
class BeforeRead {
 public:
  BeforeRead() { sqlite3_auto_extension(entry()); }
  BeforeRead(const BeforeRead&) = delete;
  ~BeforeRead() { sqlite3_cancel_auto_extension(entry()); }

  static inline int statements_to_skip = -1;
  static inline std::function<void()> action;

 private:
  static int on_statement(unsigned /*kind*/, void* /*context*/, void* /*statement*/, void* /*sql*/) {
    if (statements_to_skip-- == 0) action();
    return 0;
  }
  static int on_open(sqlite3* connection) {
    if (sqlite3_db_readonly(connection, "main") != 1) return SQLITE_OK;
    return sqlite3_trace_v2(connection, SQLITE_TRACE_STMT, on_statement, nullptr);
  }
  static void (*entry())() { return reinterpret_cast<void (*)()>(on_open); }
};

TEST_F(JobQueues, AJobThatEndsWhileItIsReadIsDoneOnlyWithItsImage) {
  const BeforeRead hook;
  std::set<Status> seen;
  for (int statement = 0;; ++statement) {
    const std::string id = queue->submit(images(1)).id;
    BeforeRead::action = [this, last = lease()] { queue->complete(last, "made", Json::object()); };
    BeforeRead::statements_to_skip = statement;
    const Job job = get(id);
    if (std::exchange(BeforeRead::statements_to_skip, -1) >= 0) break;
    EXPECT_EQ(job.images.size(), job.status == Status::Done ? 1 : 0) << "it ended before statement " << statement;
    seen.insert(job.status);
  }
  EXPECT_EQ(seen.size(), 2);
}

TEST_F(JobQueues, ReadersAndBackupsSeeWholeJobsWhileOthersAreDeleted) {
  const std::string kept = make(owner, "kept");
  {
    const std::jthread writer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) queue->remove(owner, make(owner, "fleeting"));
    });
    const std::jthread reader([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) EXPECT_EQ(queue->history().page(owner, {100}).jobs.back().id, kept);
    });
    for (int i = 0; i < 10; ++i)
      EXPECT_EQ(back_up(DataLayout(temp / "data"), DataLayout(temp / std::to_string(i))).lost_files, 0);
  }
  EXPECT_TRUE(queue->health().is_sound());
  reopen({.folder = temp / "9"});
  EXPECT_EQ(content(kept, 0), "kept");
}

}  // namespace
}  // namespace tandem
