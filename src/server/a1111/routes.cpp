// A1111's routes that generate images or have state. Its lists are in lists.cpp.
#include <thread>

#include "base/text.h"
#include "formats/base64.h"
#include "request/a1111/parameters.h"
#include "request/fields.h"
#include "server/a1111/lists.h"
#include "server/a1111/pictures.h"
#include "server/a1111/postprocessing.h"
#include "server/a1111/reply.h"
#include "server/a1111/request.h"
#include "server/a1111/settings.h"
#include "server/body.h"
#include "server/routes.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr double kMaxUnloadSeconds = 60;
/// Options stay in memory until the server stops.
constexpr size_t kMaxOptionBytes = 4096;
/// Long enough for a blocking call to notice that its client has disconnected.
constexpr double kHangUpSeconds = 1;

Json png_info(const Json& body) {
  const std::string text =
      image_parameters(*attachment_from(member(body, "image"), "image").content, "image").value_or("");
  Json parameters = Json::object();
  for (const auto& [key, value] : split_parameters(text)) {
    parameters[key] = value;
    // A1111 gives each side of a size a key of its own.
    const auto sides = split(value, 'x');
    if (sides.size() != 2 || !parse_integer(sides[0]) || !parse_integer(sides[1])) continue;
    parameters.update({{key + "-1", sides[0]}, {key + "-2", sides[1]}});
  }
  return {{"info", text}, {"items", Json::object()}, {"parameters", std::move(parameters)}};
}

/// A1111 has one set of options and one job for all its clients. Here each key has one of these, with its own options,
/// and the jobs are each client's own.
class A1111 {
 public:
  explicit A1111(JobService& service) : service_(service) {}

  Json options() {
    const std::scoped_lock lock(mutex_);
    Json options = options_;
    if (!is_set(options["sd_model_checkpoint"])) options["sd_model_checkpoint"] = service_.default_model();
    return options;
  }

  /// Returns its warnings.
  std::vector<std::string> set_options(const Json& given) {
    Submission trial;
    check_a1111_fields(given, A1111Scope::Setting, trial.warnings);
    Json changed = Json::object();
    for (const Json known = options(); const auto& [key, value] : given.items()) {
      if (!known.contains(key) || value.is_null() || value == known.at(key)) continue;
      if (to_text(value).size() > kMaxOptionBytes)
        throw InputError("{}: it may have at most {} bytes", key, kMaxOptionBytes);
      changed[key] = value;
    }
    apply_a1111_settings(changed, service_, trial);
    const Request& request = trial.request;
    for (const auto& [kind, name] : {std::pair(ModelKind::Checkpoint, request.model), {ModelKind::Vae, request.vae}}) {
      if (name.empty() || name == kNoVae || service_.is_listed(kind, name)) continue;
      throw ApiError(ErrorCode::UnknownModel, "{} is not among those listed{}", quote(name),
                     suggestion(name, service_.names(kind)));
    }
    const std::scoped_lock lock(mutex_);
    options_.update(changed);
    return trial.warnings;
  }

  Reply generate(HttpCall& call, bool from_image) {
    Json body = parse_object(call.body);
    const int64_t body_bytes = call.body_bytes();
    call.drop_body();
    call.budget->work(work_for_body(body_bytes) + work_for_a1111_pictures(body, from_image));
    Submission submission = read_a1111_request(body, options(), from_image, service_);
    const Json& restores = member(body, "override_settings_restore_afterwards");
    const Json& overrides = member(body, "override_settings");
    if (!restores.is_null() && !is_set(restores) && overrides.is_object()) set_options(overrides);
    A1111Echo echo(std::move(body));
    // Fitting may have made the pictures larger than they came.
    int64_t held_bytes = std::ssize(echo.parameters);
    for (const auto& [field, file] : attachments_of(submission.request)) held_bytes += std::ssize(*file->content);
    call.budget->hold_at_once(held_bytes);

    std::shared_ptr<void> listing;
    JobService::Outcome outcome = service_.generate(std::move(submission), call, std::ssize(echo.parameters),
                                                    [&](const std::string& id) { listing = list(id, call); });
    listing = nullptr;
    return a1111_reply(service_.queue.history(), call, std::move(outcome), std::move(echo));
  }

  /// The id of the caller's oldest unfinished job.
  std::optional<std::string> job_of(const HttpCall& call) {
    const std::scoped_lock lock(mutex_);
    const auto own = std::ranges::find(jobs_, client_of(call), &Listed::client);
    return own == jobs_.end() ? std::nullopt : std::optional(own->id);
  }

  Json progress(const HttpCall& call) {
    std::optional<std::string> id = job_of(call);
    JobSummary job;
    if (id && !unless_gone([&] { job = service_.queue.history().summary(call.owner(), *id); })) id.reset();
    const int count = job.count;
    RunningImage now;
    for (auto& [order, image] : service_.status_store.read().running_images) {
      if (image.job == id && now.job.empty()) now = std::move(image);
    }
    const double part = now.steps > 0 ? static_cast<double>(now.done) / now.steps : 0;
    const double images_done = job.images_made + part;
    const bool shows = !now.preview.empty() && to_lower(call.parameter("skip_current_image")) != "true";
    return {{"progress", id ? images_done / count : 0.0},
            {"eta_relative", part > 0 ? now.watch.seconds() / part * (count - images_done) : 0.0},
            {"state",
             {{"skipped", false},
              {"interrupted", false},
              {"job", id.value_or("")},
              {"job_count", count},
              {"job_no", job.images_made},
              {"sampling_step", now.done},
              {"sampling_steps", now.steps}}},
            {"current_image", shows ? Json(encode_base64(now.preview)) : Json()},
            {"textinfo", nullptr}};
  }

  /// SillyTavern both hangs up and interrupts, and all its users are one client. So an interrupt that comes with a
  /// hang-up is for the job that the hang-up has cancelled.
  void interrupt(const HttpCall& call) {
    const std::optional<std::string> id = job_of(call);
    if (!id) return;
    call.budget->rest(0);
    std::unique_lock lock(mutex_);
    if (jobs_.size() > 1) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::duration<double>(kHangUpSeconds));
      lock.lock();
    }
    const bool hung_up = std::exchange(last_to_hang_up_, "") == client_of(call);
    if (hung_up && since_hang_up_.seconds() < 2 * kHangUpSeconds) return;
    lock.unlock();
    unless_gone([&] { service_.queue.cancel(call.owner(), *id); });
  }

 private:
  struct Listed {
    std::string id;
    std::string client;
  };

  /// Lists the job as the caller's, for `progress` and `interrupt`, for as long as the result lives.
  std::shared_ptr<void> list(const std::string& id, const HttpCall& call) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back({id, client_of(call)});
    return {nullptr, [this, id, &call](void*) {
              const std::scoped_lock again(mutex_);
              jobs_.erase(std::ranges::find(jobs_, id, &Listed::id));
              if (!call.is_abandoned()) return;
              last_to_hang_up_ = client_of(call);
              since_hang_up_ = {};
            }};
  }

  JobService& service_;
  std::mutex mutex_;
  Json options_ = default_a1111_settings();
  std::vector<Listed> jobs_;
  std::string last_to_hang_up_;
  Stopwatch since_hang_up_;
};

/// Thread-safe.
class A1111ByKey {
 public:
  explicit A1111ByKey(JobService& service) : service_(service) {}

  A1111& of(const HttpCall& call) {
    const std::scoped_lock lock(mutex_);
    return states_.try_emplace(call.owner(), service_).first->second;
  }

 private:
  JobService& service_;
  std::mutex mutex_;
  std::map<std::string, A1111> states_;
};

/// It returns when the memory is free, or a new job has taken it again.
void unload(JobService& service, const HttpCall& call) {
  call.budget->rest(0);
  service.executor.unload();
  for (const Stopwatch watch; service.status_store.read().state == EngineState::Ready &&
                              !service.executor.has_stopped() && watch.seconds() < kMaxUnloadSeconds;) {
    std::this_thread::sleep_for(10ms);
  }
}

}  // namespace

void add_a1111_routes(Router& router, JobService& service) {
  const auto states = std::make_shared<A1111ByKey>(service);
  const auto answer = [&](const char* method, const std::string& name, std::function<Json(const HttpCall&)> handler) {
    router.add(method, "/sdapi/v1/" + name,
               [handler = std::move(handler)](const HttpCall& call) { return json_reply(handler(call)); });
  };
  const auto act = [&](const std::string& name, std::function<void(const HttpCall&)> action,
                       Access access = Access::User) {
    const auto handler = [action = std::move(action)](const HttpCall& call) {
      action(call);
      return json_reply(Json::object());
    };
    router.add("POST", "/sdapi/v1/" + name, handler, access);
  };
  router.post("/sdapi/v1/txt2img",
              [states](HttpCall& call) { return states->of(call).generate(call, /*from_image=*/false); });
  router.post("/sdapi/v1/img2img",
              [states](HttpCall& call) { return states->of(call).generate(call, /*from_image=*/true); });
  router.post("/sdapi/v1/extra-single-image", [&service](HttpCall& call) { return enlarge_image(service, call); });
  answer("POST", "png-info", [](const HttpCall& call) {
    call.budget->work(work_for_body(call.body_bytes() + kMaxParametersBytes));
    return png_info(parse_object(call.body));
  });
  answer("GET", "progress", [states](const HttpCall& call) { return states->of(call).progress(call); });
  answer("GET", "options", [states](const HttpCall& call) { return states->of(call).options(); });
  answer("POST", "options", [states](const HttpCall& call) {
    const std::vector<std::string> warnings = states->of(call).set_options(parse_object(call.body));
    return warnings.empty() ? Json::object() : Json{{"warnings", warnings}};
  });
  act("interrupt", [states](const HttpCall& call) { states->of(call).interrupt(call); });
  act("unload-checkpoint", [&service](const HttpCall& call) { unload(service, call); }, Access::Admin);
  act("reload-checkpoint", [&service](const HttpCall&) { service.executor.load(); });
  // The folders are scanned for every call, so there is nothing to refresh.
  for (const char* name : {"refresh-checkpoints", "refresh-loras", "refresh-vae", "refresh-embeddings"})
    act(name, [](const HttpCall&) {});
  for (const char* name : {"skip", "interrogate", "extra-batch-images"}) {
    act(name, [name](const HttpCall&) { throw ApiError(ErrorCode::Unsupported, "Tandem has no {}", name); });
  }
  add_a1111_lists(router, service);
}

}  // namespace tandem
