// What every API does with a request once it has read it: check it, queue it and wait for it.
#pragma once

#include "engine/loading/model_list.h"
#include "engine/loading/model_traits.h"
#include "jobs/executor.h"
#include "jobs/queue/queue.h"
#include "jobs/status_store.h"
#include "server/http.h"

namespace tandem {

class ModelLoader;

constexpr int kMaxWaitSeconds = 3600;

/// Thread-safe.
class JobService {
 public:
  /// A job that has ended. It cannot expire while `hold` lives, and a private job is removed when `hold` is released.
  struct Outcome {
    JobSummary job;
    std::shared_ptr<void> hold;
  };

  JobService(EngineOptions engine, Request defaults, Queue& its_queue, Executor& its_executor,
             StatusStore& its_status_store);

  /// What a request starts from. Fields for which a model may have its own defaults are filled in later.
  const Request& defaults() const { return fixed_defaults_; }
  std::string default_model() const;
  /// Scans for models now. The checkpoints include the default model. Paths are redacted from each `problem`.
  std::vector<ListedModel> models(ModelKind kind) const;
  /// The names of the models that can run.
  std::vector<std::string> names(ModelKind kind) const;
  bool is_listed(ModelKind kind, const std::string& name) const;
  /// The file or folder on this disk of the model that is listed under exactly this name.
  std::optional<std::filesystem::path> listed_path(ModelKind kind, const std::string& name) const;
  /// An empty name is the default model. Throws UnknownName.
  ModelTraits traits(const std::string& model) const;
  /// The size, steps and guidance of a request that leaves them open, as far as they are known without a download.
  Request usual_settings(Request request) const;

  // These take the job's key and client from the call, and give back its budget while they wait.

  /// The answer is JSON.
  std::string plan(Request request, const HttpCall& call);
  /// Submits, and returns when the job has ended or `seconds` are up.
  JobSummary submit_and_wait(Submission submission, double seconds, const HttpCall& call);
  /// Submits and waits, for the APIs whose clients cannot fetch a job later. Throws the job's error, and cancels the
  /// job if the caller disconnects or the engine stops for good. The route still holds `kept_bytes` meanwhile.
  Outcome generate(Submission submission, const HttpCall& call, int64_t kept_bytes = 0,
                   const std::function<void(const std::string& id)>& on_queued = {});

  Queue& queue;
  Executor& executor;
  StatusStore& status_store;

 private:
  JobSummary submit(Submission submission, const HttpCall& call);
  Request checked(Request request, CallBudget& budget);
  /// Fills in the model's defaults and the server's, and takes out those of the server's that are for other models.
  Request with_defaults(Request request, ModelLoader& loader) const;
  void check_engine() const;

  EngineOptions engine_;
  Request defaults_;
  Request fixed_defaults_;
  Catalog catalog_;
  Quota blocking_;
};

}  // namespace tandem
