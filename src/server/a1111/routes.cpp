// A1111's routes that generate images or have state. Its lists are in lists.cpp.
#include <thread>

#include "base/text.h"
#include "formats/base64.h"
#include "request/a1111/parameters.h"
#include "request/values.h"
#include "server/a1111/lists.h"
#include "server/a1111/request.h"
#include "server/a1111/settings.h"
#include "server/body.h"
#include "server/routes.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr double kMaxUnloadSeconds = 60;
/// Long enough for a blocking call to notice that its client has disconnected.
constexpr double kHangUpSeconds = 1;

Json info_of(const Job& job, const std::vector<std::string>& texts, int batch_size) {
  const Json& request = job.images.empty() ? job.request : job.images.front().at("request");
  const std::string negative = request.value("negative", "");
  const auto created = std::chrono::sys_seconds(std::chrono::seconds(static_cast<int64_t>(job.created)));
  Json info = {{"prompt", request.at("prompt")},
               {"all_prompts", std::vector(texts.size(), request.at("prompt"))},
               {"negative_prompt", negative},
               {"all_negative_prompts", std::vector(texts.size(), negative)},
               {"seed", request.at("seed")},
               {"all_seeds", Json::array()},
               {"subseed", -1},
               {"all_subseeds", std::vector(texts.size(), -1)},
               {"subseed_strength", 0},
               {"seed_resize_from_w", -1},
               {"seed_resize_from_h", -1},
               {"batch_size", batch_size},
               {"steps", member(request, "steps")},
               {"cfg_scale", member(request, "guidance")},
               {"denoising_strength", member(request, request.contains("strength") ? "strength" : "hires-strength")},
               {"clip_skip", member(request, "clip-skip")},
               {"restore_faces", false},
               {"face_restoration_model", nullptr},
               {"sd_model_hash", nullptr},
               {"sd_vae_name", member(request, "vae")},
               {"sd_vae_hash", nullptr},
               {"styles", Json::array()},
               {"extra_generation_params", Json::object()},
               {"infotexts", texts},
               {"index_of_first_image", 0},
               {"job_timestamp", formatted("{:%Y%m%d%H%M%S}", created)},
               {"version", formatted("Tandem {}", version())},
               {"warnings", job.warnings}};
  for (const Json& image : job.images) info["all_seeds"].push_back(image.at("seed"));
  if (job.images.empty()) return info;
  const Size size = parse_size(text_in(request, "size"));
  info.update({{"width", size.width},
               {"height", size.height},
               {"sampler_name", a1111_name(parse_sampler(text_in(request, "sampler")).value())},
               {"sd_model_name", job.images.front().at("model")}});
  return info;
}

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

/// A1111 has one set of options and one job for all its clients. Here the jobs are each client's own.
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
      if (known.contains(key) && !value.is_null() && value != known.at(key)) changed[key] = value;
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

  Json generate(const HttpCall& call, bool from_image) {
    Json body = parse_object(call.body);
    const bool has_pictures = from_image || is_set(member(body, "alwayson_scripts"));
    auto reservation = has_pictures ? service_.reserve_pixels() : nullptr;
    Submission submission = read_a1111_request(body, options(), from_image, service_);
    reservation = nullptr;
    submission.client = client_of(call);
    const Json& restores = member(body, "override_settings_restore_afterwards");
    const Json& overrides = member(body, "override_settings");
    if (!restores.is_null() && !is_set(restores) && overrides.is_object()) set_options(overrides);

    std::shared_ptr<void> listing;
    const auto [job, hold] =
        service_.generate(std::move(submission), call, [&](const Job& queued) { listing = list(queued.id, call); });
    listing = nullptr;
    Json images = Json::array();
    std::vector<std::string> texts;
    for (const Json& image : job.images) {
      const std::string content = service_.queue.read_image(job, image.at("index"));
      texts.push_back(image_parameters(content, "the stored image").value_or(""));
      if (member(body, "send_images") != false) images.push_back(encode_base64(content));
    }
    if (!is_set(member(body, "include_init_images"))) body["init_images"] = body["mask"] = nullptr;
    const std::string info = to_text(info_of(job, texts, integer_in(body, "batch_size", 1, 1, kMaxJobImages)));
    return {{"images", std::move(images)}, {"parameters", std::move(body)}, {"info", info}, {"warnings", job.warnings}};
  }

  /// The id of the caller's oldest unfinished job.
  std::optional<std::string> job_of(const HttpCall& call) {
    const std::scoped_lock lock(mutex_);
    const auto own = std::ranges::find(jobs_, client_of(call), &Listed::client);
    return own == jobs_.end() ? std::nullopt : std::optional(own->id);
  }

  Json progress(const HttpCall& call) {
    const std::optional<std::string> id = job_of(call);
    const Job job = id ? service_.queue.get(*id) : Job();
    const int count = id ? job.count() : 0;
    RunningImage now;
    for (auto& [order, image] : service_.status_store.read().running_images) {
      if (image.job == id && now.job.empty()) now = std::move(image);
    }
    const double part = now.steps > 0 ? static_cast<double>(now.done) / now.steps : 0;
    const double images_done = static_cast<double>(job.images.size()) + part;
    const bool shows = !now.preview.empty() && to_lower(call.parameter("skip_current_image")) != "true";
    return {{"progress", id ? images_done / count : 0.0},
            {"eta_relative", part > 0 ? now.watch.seconds() / part * (count - images_done) : 0.0},
            {"state",
             {{"skipped", false},
              {"interrupted", false},
              {"job", id.value_or("")},
              {"job_count", count},
              {"job_no", job.images.size()},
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
    std::unique_lock lock(mutex_);
    if (jobs_.size() > 1) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::duration<double>(kHangUpSeconds));
      lock.lock();
    }
    const bool hung_up = std::exchange(last_to_hang_up_, "") == client_of(call);
    if (hung_up && since_hang_up_.seconds() < 2 * kHangUpSeconds) return;
    lock.unlock();
    service_.queue.cancel(*id);
  }

  /// It returns when the memory is free, or a new job has taken it again.
  void unload() {
    service_.executor.unload();
    for (const Stopwatch watch; service_.status_store.read().state == EngineState::Ready &&
                                !service_.executor.has_stopped() && watch.seconds() < kMaxUnloadSeconds;) {
      std::this_thread::sleep_for(10ms);
    }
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

}  // namespace

void add_a1111_routes(Router& router, JobService& service) {
  const auto state = std::make_shared<A1111>(service);
  const auto answer = [&](const char* method, const std::string& name, std::function<Json(const HttpCall&)> handler) {
    router.add(method, "/sdapi/v1/" + name,
               [handler = std::move(handler)](const HttpCall& call) { return json_reply(handler(call)); });
  };
  const auto act = [&](const std::string& name, std::function<void(const HttpCall&)> action) {
    answer("POST", name, [action = std::move(action)](const HttpCall& call) {
      action(call);
      return Json::object();
    });
  };
  answer("POST", "txt2img", [state](const HttpCall& call) { return state->generate(call, /*from_image=*/false); });
  answer("POST", "img2img", [state](const HttpCall& call) { return state->generate(call, /*from_image=*/true); });
  answer("POST", "png-info", [](const HttpCall& call) { return png_info(parse_object(call.body)); });
  answer("GET", "progress", [state](const HttpCall& call) { return state->progress(call); });
  answer("GET", "options", [state](const HttpCall&) { return state->options(); });
  answer("POST", "options", [state](const HttpCall& call) {
    const std::vector<std::string> warnings = state->set_options(parse_object(call.body));
    return warnings.empty() ? Json::object() : Json{{"warnings", warnings}};
  });
  act("interrupt", [state](const HttpCall& call) { state->interrupt(call); });
  act("unload-checkpoint", [state](const HttpCall&) { state->unload(); });
  act("reload-checkpoint", [&service](const HttpCall&) { service.executor.load(); });
  // The folders are scanned for every call, so there is nothing to refresh.
  for (const char* name : {"refresh-checkpoints", "refresh-loras", "refresh-vae", "refresh-embeddings"})
    act(name, [](const HttpCall&) {});
  for (const char* name : {"skip", "interrogate", "extra-single-image", "extra-batch-images"}) {
    act(name, [name](const HttpCall&) { throw ApiError(ErrorCode::Unsupported, "Tandem has no {}", name); });
  }
  add_a1111_lists(router, service);
}

}  // namespace tandem
