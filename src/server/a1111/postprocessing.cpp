#include "server/a1111/postprocessing.h"

#include "base/text.h"
#include "request/a1111/parameters.h"
#include "request/values.h"
#include "server/a1111/settings.h"
#include "server/body.h"
#include "server/picture_budget.h"
#include "server/reply_parts.h"

namespace tandem {
namespace {

constexpr double kDefaultScale = 2;

constexpr std::pair<std::string_view, std::string_view> kDetailerFields[] = {
    {"detailer-prompt", "ad_prompt"},         {"detailer-negative", "ad_negative_prompt"},
    {"detailer-dilation", "ad_dilate_erode"}, {"detailer-strength", "ad_denoising_strength"},
    {"detailer-blur", "ad_mask_blur"},        {"detailer-padding", "ad_inpaint_only_masked_padding"},
    {"detailer-confidence", "ad_confidence"}};

void read_unit(const Json& unit, Submission& submission) {
  const std::string model = text_in(unit, "ad_model", "None");
  if (model == "None" || member(unit, "ad_tab_enable") == false) return;
  Request& request = submission.request;
  if (!names_a_face_detector(model)) refuse_a1111_field("ad_model " + quote(model), "detector but for whole faces");
  if (std::exchange(request.detailer, true)) refuse_a1111_field("ADetailer", "second unit");
  check_a1111_fields(unit, A1111Scope::Detailer, submission.warnings);
  for (const auto& [field, key] : kDetailerFields) take(request, field, unit, key);
  if (is_set(member(unit, "ad_use_steps"))) take(request, "detailer-steps", unit, "ad_steps");
  for (const char* key : {"ad_mask_k_largest", "ad_mask_k"}) {
    if (is_set(member(unit, key))) take(request, "detailer-faces", unit, key);
  }
}

/// With a size to reach, A1111 enlarges until the picture covers it, and by default crops the rest.
double scale_in(const Json& body, const Attachment& picture) {
  if (!is_set(member(body, "resize_mode"))) return number_in(body, "upscaling_resize", kDefaultScale, 1, kMaxUpscale);
  constexpr int kDefaultSide = 512;
  const ImageHeader header = checked_header(*picture.content, picture.name);
  const double across = number_in(body, "upscaling_resize_w", kDefaultSide, 1, kMaxImageSide) / header.width;
  const double down = number_in(body, "upscaling_resize_h", kDefaultSide, 1, kMaxImageSide) / header.height;
  if (std::abs(across - down) * std::max(header.width, header.height) >= 0.5 &&
      member(body, "upscaling_crop") != false) {
    throw Unsupported(
        "Tandem has no cropping to other proportions here; send upscaling_crop false, or the picture's proportions");
  }
  if (std::max(across, down) < 1)
    throw InputError("upscaling_resize_w and upscaling_resize_h: the picture is larger than that already");
  return std::max(across, down);
}

}  // namespace

std::string read_upscaler(const std::string& name, std::string_view key) {
  if (name == "Latent") return "";
  if (name.starts_with("Latent (") || name == "Nearest")
    refuse_a1111_field(formatted("{} {}", key, quote(name)), "such upscaler");
  return parse_upscaler(name == "None" ? kLanczos : name);
}

// The units may follow two flags: whether it is on, and whether to skip img2img.
void read_adetailer(const Json& arguments, Submission& submission) {
  Request& request = submission.request;
  if (arguments[0] == false) return;
  request.detailer = false;
  for (const Json& unit : arguments) {
    if (unit.is_object()) read_unit(unit, submission);
  }
  if (request.detailer && request.image && arguments.size() > 1 && arguments[1] == true) request.strength = 0;
}

Reply enlarge_image(JobService& service, HttpCall& call) {
  Submission submission{.is_private = true};
  {
    const Json body = parse_object(call.body);
    call.drop_body();
    check_a1111_fields(body, A1111Scope::Extras, submission.warnings);
    const Attachment picture = attachment_from(member(body, "image"), "image");
    submission.request = {.image = picture,
                          .strength = 0,
                          .upscale = scale_in(body, picture),
                          .upscaler = read_upscaler(text_in(body, "upscaler_1", "None"), "upscaler_1")};
  }
  JobService::Outcome outcome = service.generate(std::move(submission), call);
  ReplyParts parts;
  parts.add_text(R"({"html_info":"","image":")");
  History& history = service.queue.history();
  const Job job = history.get(call.owner(), outcome.job.id);
  if (!job.images.empty()) parts.add_base64(history.file_of(job, 0));
  parts.add_text(R"("})");
  parts.keep(std::move(outcome.hold));
  return std::move(parts).into_reply("application/json");
}

}  // namespace tandem
