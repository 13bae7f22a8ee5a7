#include "server/a1111/reply.h"

#include "request/values.h"
#include "server/body.h"
#include "server/job_text.h"
#include "server/reply_parts.h"

namespace tandem {
namespace {

/// `info` has each image's prompts twice, as JSON within JSON.
constexpr int64_t kInfoBytesPerJobByte = 3;

Json info_of(const Job& job, const std::vector<std::string>& texts, int batch_size) {
  const Json& request = job.images.empty() ? job.request : job.images.front().at("request");
  const std::string negative = request.value("negative", "");
  const auto created = std::chrono::sys_seconds(std::chrono::seconds(static_cast<int64_t>(job.created)));
  Json info = {{"prompt", request.at("prompt")},
               {"all_prompts", Json::array()},
               {"negative_prompt", negative},
               {"all_negative_prompts", Json::array()},
               {"seed", request.at("seed")},
               {"all_seeds", Json::array()},
               {"subseed", request.value("variation-seed", Json(-1))},
               {"all_subseeds", Json::array()},
               {"subseed_strength", request.value("variation-strength", Json(0))},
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
  for (const Json& image : job.images) {
    const Json& own = image.at("request");
    info["all_seeds"].push_back(image.at("seed"));
    info["all_subseeds"].push_back(own.value("variation-seed", Json(-1)));
    info["all_prompts"].push_back(own.at("prompt"));
    info["all_negative_prompts"].push_back(own.value("negative", ""));
  }
  if (job.images.empty()) return info;
  const Size size = parse_size(text_in(request, "size"));
  info.update({{"width", size.width},
               {"height", size.height},
               {"sampler_name", a1111_name(parse_sampler(text_in(request, "sampler")).value())},
               {"sd_model_name", job.images.front().at("model")}});
  return info;
}

}  // namespace

A1111Echo::A1111Echo(Json body)
    : sends_images(member(body, "send_images") != false),
      batch_size(integer_in(body, "batch_size", 1, 1, kMaxJobImages)) {
  if (!is_set(member(body, "include_init_images"))) body["init_images"] = body["mask"] = nullptr;
  parameters = to_text(body);
}

Reply a1111_reply(History& history, const HttpCall& call, JobService::Outcome outcome, A1111Echo echo) {
  const int64_t info_bytes = kInfoBytesPerJobByte * outcome.job.text_bytes;
  call.budget->hold(std::ssize(echo.parameters) + info_bytes);
  // The files are read one at a time, and are all of one size of picture.
  const int64_t file_bytes = 2 * outcome.job.file_bytes / std::max(1, outcome.job.images_made);
  call.budget->work(kWorkBytesPerTextByte * info_bytes + file_bytes);
  const Job job = history.get(call.owner(), outcome.job.id);

  ReplyParts parts;
  parts.add_text(R"({"images":[)");
  std::vector<std::string> texts;
  for (const Json& image : job.images) {
    const std::filesystem::path file = history.file_of(job, image.at("index"));
    texts.push_back(image_parameters(read_text(file, kMaxResultFileBytes), "the stored image").value_or(""));
    if (!echo.sends_images) continue;
    parts.add_text(texts.size() == 1 ? "\"" : ",\"");
    parts.add_base64(file);
    parts.add_text("\"");
  }
  parts.add_text(formatted(R"(],"info":{},"parameters":)", to_text(to_text(info_of(job, texts, echo.batch_size)))));
  parts.add_text(std::move(echo.parameters));
  parts.add_text(formatted(R"(,"warnings":{}}})", to_text(job.warnings)));
  parts.keep(std::move(outcome.hold));
  return std::move(parts).into_reply("application/json");
}

}  // namespace tandem
