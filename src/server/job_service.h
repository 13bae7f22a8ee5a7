// What every API does with a request once it has read it: check it, queue it and wait for it.
#pragma once

#include <semaphore>

#include "engine/loading/model_list.h"
#include "jobs/executor.h"
#include "jobs/queue/queue.h"
#include "jobs/status_store.h"
#include "server/http.h"

namespace tandem {

/// Each of these holds a thread for as long as it lasts.
constexpr int kMaxStreams = 128;
constexpr int kMaxBlockingCalls = 256;

/// A bound on how many of something there are at once.
class Quota {
 public:
  Quota(int most, std::string_view what) : limit_(most), what_(what) {}
  /// Counts for as long as the result lives. Past the bound it throws a ApiError.
  std::shared_ptr<void> take();

 private:
  int limit_;
  std::string_view what_;
  std::atomic<int> taken_ = 0;
};

/// Thread-safe.
class JobService {
 public:
  /// A job that has ended, and cannot expire while this lives. A private one is removed after that.
  struct Outcome {
    Job job;
    std::shared_ptr<void> hold;
  };

  JobService(EngineOptions engine, Request defaults, Queue& its_queue, Executor& its_executor,
             StatusStore& its_status_store);

  /// What a request starts from. The server's defaults for what a model may have its own for are filled in later.
  const Request& defaults() const { return fixed_defaults_; }
  std::string default_model() const;
  /// As they are now, with the default model among the checkpoints. No problem names a folder.
  std::vector<ListedModel> models(ModelKind kind) const;
  /// Of those that can run.
  std::vector<std::string> names(ModelKind kind) const;
  bool is_listed(ModelKind kind, const std::string& name) const;

  Job submit(Submission submission);
  /// The answer is JSON.
  std::string plan(Request request, const HttpCall& call);
  /// Submits, and returns when the job has ended or `seconds` are up.
  Job submit_and_wait(Submission submission, double seconds, const HttpCall& call);
  /// For the APIs that have no other way to collect a job: it throws the job's error, and cancels the job if the
  /// caller hangs up or the engine stops for good.
  Outcome generate(Submission submission, const HttpCall& call, const std::function<void(const Job&)>& on_queued = {});

  /// Decoded pictures are large, so only a few calls may hold some. Others wait here.
  std::shared_ptr<void> reserve_pixels();

  Queue& queue;
  Executor& executor;
  StatusStore& status_store;

 private:
  Request checked(Request request);
  void check_engine() const;

  EngineOptions engine_;
  Request defaults_;
  Request fixed_defaults_;
  Catalog catalog_;
  Quota blocking_{kMaxBlockingCalls, "calls that wait"};
  std::counting_semaphore<> pixels_{2};
};

}  // namespace tandem
