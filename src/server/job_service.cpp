#include "server/job_service.h"

#include "engine/loading/model_loader.h"
#include "engine/loading/path_redactor.h"
#include "request/defaults.h"
#include "request/fields.h"
#include "request/grid.h"
#include "request/unsupported_syntax.h"
#include "server/body.h"
#include "server/picture_budget.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// How often a blocking call checks whether its client has gone or the server has stopped.
constexpr auto kPollInterval = 250ms;
/// Each holds a thread for as long as it lasts.
constexpr Quota::Limits kBlockingCalls{.total = 256, .reserve = 32, .small = 4};

/// Each may have its own prompt, from wildcards, and in a grid anything else.
void check_images(const Request& request, ModelLoader& loader) {
  const Grid grid(request);
  for (const Grid::Axis& axis : grid.axes()) {
    if (axis.field != nullptr && axis.field->kind == Field::Kind::File) {
      throw InputError("grid: the server cannot vary {}, which is a picture; send a job for each", axis.field->name);
    }
  }
  std::optional<Request> previous;
  for (int i = 0; i < request.count; ++i) {
    Request image = image_at(request, i);
    const bool has_wildcards = loader.expand_wildcards(image);
    image.seed = image.variation_seed = std::nullopt;
    if (image == previous) continue;
    if (image.needs_model() && loader.traits(image.model).is_sdxl()) check_prompt_syntax(image);
    loader.resolver().named_files(image);
    if (!has_wildcards && request.grid.empty()) break;
    previous = std::move(image);
  }
}

}  // namespace

JobService::JobService(EngineOptions engine, Request defaults, Queue& its_queue, Executor& its_executor,
                       StatusStore& its_status_store)
    : queue(its_queue),
      executor(its_executor),
      status_store(its_status_store),
      engine_(std::move(engine)),
      defaults_(std::move(defaults)),
      fixed_defaults_(without_open_fields(defaults_)),
      catalog_(engine_.catalog()),
      blocking_(kBlockingCalls, formatted("{} calls that wait", kBlockingCalls.total)) {}

std::string JobService::default_model() const { return tandem::default_model(engine_); }

std::vector<ListedModel> JobService::models(ModelKind kind) const {
  std::vector<ListedModel> models = list_models(engine_, kind);
  const PathRedactor redact(engine_);
  for (ListedModel& model : models) model.problem = redact(model.problem);
  for (const auto& [alias, path] : engine_.aliases.value()) {
    const bool is_new = alias.first == kind && std::ranges::count(models, alias.second, &ListedModel::name) == 0;
    if (!is_new) continue;
    ListedModel& model = *models.insert(models.begin(), {alias.second});
    if (kind == ModelKind::Checkpoint) model.families = {model_traits(path, engine_.checkpoint.variant).architecture};
  }
  return models;
}

std::vector<std::string> JobService::names(ModelKind kind) const {
  std::vector<std::string> names;
  for (ListedModel& model : models(kind)) {
    if (model.problem.empty()) names.push_back(std::move(model.name));
  }
  return names;
}

bool JobService::is_listed(ModelKind kind, const std::string& name) const {
  return engine_.aliases->contains({kind, name}) || catalog_.find(kind, name);
}

std::optional<std::filesystem::path> JobService::listed_path(ModelKind kind, const std::string& name) const {
  if (const auto alias = engine_.aliases->find({kind, name}); alias != engine_.aliases->end()) {
    std::error_code absent;
    if (!std::filesystem::exists(alias->second, absent)) return std::nullopt;
    return alias->second;
  }
  for (const CatalogEntry& entry : catalog_.list(kind)) {
    if (entry.name == name) return entry.path;
  }
  return std::nullopt;
}

ModelTraits JobService::traits(const std::string& model) const { return ModelLoader(engine_).traits(model); }

Request JobService::with_defaults(Request request, ModelLoader& loader) const {
  Request usual = defaults_;
  if (request.model != defaults_.model) {
    const ModelTraits model = loader.traits(request.model);
    if (!model.lacks_type) usual.model_type.reset();
    if (!model.is_sdxl()) {
      usual.clip_skip.reset();
      usual.prediction.reset();
    }
    if (!model.is_sdxl() && !request.refiner.empty() && request.refiner == defaults_.refiner) {
      request.refiner.clear();
      request.refiner_start.reset();
    }
    const bool has_usual_vae = !request.vae.empty() && request.vae != kNoVae && request.vae == defaults_.vae;
    if (has_usual_vae && !loader.fits(ModelKind::Vae, request.vae, model)) request.vae.clear();
    if (request.text_encoders == defaults_.text_encoders) {
      std::erase_if(request.text_encoders,
                    [&](const TextEncoderUse& each) { return !loader.fits(ModelKind::TextEncoder, each.name, model); });
    }
  }
  if (defaults_ == fixed_defaults_) return request;
  return fill_defaults(fill_defaults(request, loader.model_defaults(request)), usual);
}

Request JobService::usual_settings(Request request) const {
  if (request.model.empty()) request.model = default_model();
  EngineOptions options = engine_;
  options.checkpoint.need_weights = false;
  ModelLoader loader(options);
  request = with_defaults(std::move(request), loader);
  request = fill_defaults(request, loader.model_defaults(request));

  // A model on the hub is opened from its snapshot, so that the hub is not asked.
  Aliases files = loader.resolver().named_files(request);
  std::string& path = files.at({ModelKind::Checkpoint, request.model});
  path = local_copy_of(path);
  if (std::error_code absent; !std::filesystem::exists(path, absent)) return request;
  Request bare{.model = request.model, .text_encoders = request.text_encoders};
  if (!loader.traits(request.model).is_sdxl()) bare.vae = request.vae;
  options.aliases = files;
  const FamilyDefaults usual = assemble_model(ModelLoader(options).parts(bare)).family->defaults(request);
  return fill_defaults(request, {.size = usual.size, .steps = usual.steps, .guidance = usual.guidance});
}

Request JobService::checked(Request request, CallBudget& budget) {
  if (request.count > kMaxJobImages)
    throw InputError("count {}: a job may have at most {} images", request.count, kMaxJobImages);
  // Neither a new file nor a restart with other options may change the model of a job that waits.
  if (request.model.empty()) request.model = default_model();
  if (!request.face && request.instantid == defaults_.instantid) request.instantid.clear();
  if (request.face && request.instantid.empty()) {
    if (const auto listed = names(ModelKind::InstantId); !listed.empty()) request.instantid = listed.front();
  }
  ModelLoader loader(engine_);
  request = with_defaults(std::move(request), loader);
  check(request);
  request.seed = first_seed(request);
  request.count = image_count(request);
  check_images(request, loader);
  if (!attachments_of(request).empty()) check_pictures(request, budget);
  return request;
}

JobSummary JobService::submit(Submission submission, const HttpCall& call) {
  submission.owner = call.owner();
  submission.max_images = call.key->max_images;
  submission.client = client_of(call);
  submission.client_id = client_id_of(call);
  if (!submission.idempotency_key.empty()) {
    Submission whole = submission;
    whole.request = fill_defaults(whole.request, defaults_);
    submission.digest = digest_of(std::move(whole));
    if (std::optional<JobSummary> job = queue.earlier(submission)) return std::move(*job);
  }
  if (executor.is_draining()) throw ApiError(ErrorCode::Unavailable, "the server is stopping, and takes no more jobs");
  submission.request = checked(std::move(submission.request), *call.budget);
  call.budget->rest();
  return queue.submit(std::move(submission));
}

void JobService::check_engine() const {
  if (const EngineStatus status = status_store.read(); status.state == EngineState::Failed) {
    throw ApiError(ErrorCode::Unavailable, "the engine cannot start: {}", status.error);
  }
}

std::string JobService::plan(Request request, const HttpCall& call) {
  const auto share = blocking_.take(call.owner());
  check_engine();
  request = checked(std::move(request), *call.budget);
  call.budget->rest();
  return executor.plan(std::move(request), call.is_abandoned);
}

JobSummary JobService::submit_and_wait(Submission submission, double seconds, const HttpCall& call) {
  const auto share = seconds > 0 ? blocking_.take(call.owner()) : nullptr;
  JobSummary job = submit(std::move(submission), call);
  if (seconds > 0) call.budget->rest(0);
  for (const Stopwatch watch;
       !job.has_ended() && watch.seconds() < seconds && !executor.has_stopped() && !call.is_abandoned();) {
    const std::chrono::milliseconds left(std::lround(1000 * (seconds - watch.seconds())));
    job = queue.wait(call.owner(), job.id, std::min(left, kPollInterval));
  }
  return job;
}

JobService::Outcome JobService::generate(Submission submission, const HttpCall& call, int64_t kept_bytes,
                                         const std::function<void(const std::string&)>& on_queued) {
  const auto share = blocking_.take(call.owner());
  check_engine();
  Outcome outcome{submit(std::move(submission), call)};
  call.budget->rest(kept_bytes);
  JobSummary& job = outcome.job;
  outcome.hold = queue.hold(job.id);
  if (job.is_private) {
    outcome.hold = {nullptr, [this, job, hold = outcome.hold](void*) mutable {
                      hold = nullptr;
                      queue.discard(job.owner, job.id);
                    }};
  }
  if (on_queued) on_queued(job.id);
  // The watchdog bounds the time that an engine takes. This bounds the time without one, as in a cluster that no worker
  // joins.
  for (Stopwatch unserved; !job.has_ended();) {
    const EngineStatus status = status_store.read();
    if (status.can_serve()) unserved = {};
    const bool engine_is_down =
        executor.has_stopped() || status.state == EngineState::Failed || unserved.seconds() > kMaxWaitSeconds;
    job = engine_is_down || call.is_abandoned() ? queue.cancel(job.owner, job.id)
                                                : queue.wait(job.owner, job.id, kPollInterval);
    if (engine_is_down && job.status == Status::Cancelled)
      throw ApiError(ErrorCode::Unavailable, "the engine has stopped; try again later");
  }
  if (const std::optional<ApiError> error = queue.history().error(job.owner, job.id)) throw ApiError(*error);
  return outcome;
}

}  // namespace tandem
