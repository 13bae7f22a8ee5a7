#include "base/text.h"
#include "request/prompt.h"
#include "server/body.h"
#include "server/job_text.h"
#include "server/picture_budget.h"
#include "server/reply_parts.h"
#include "server/routes.h"
#include "vision/mask.h"

namespace tandem {
namespace {

/// A signed path, with the JSON around it.
constexpr int64_t kMaxLinkBytes = 256;

enum class Operation { Generation, Edit, Variation };

struct Form {
  Json fields = Json::object();
  std::vector<Attachment> images;
  std::optional<Attachment> mask;
};

Form read_form(const HttpCall& call, Operation operation) {
  if (operation == Operation::Generation) return {parse_object(call.body)};
  if (!call.parts) throw InputError("expected multipart/form-data, with the picture as the part 'image'");
  Form form;
  for (const auto& [name, content] : *call.parts) {
    if (name != "image" && name != "image[]" && name != "mask") {
      form.fields[name] = content;
      continue;
    }
    const auto bytes = std::make_shared<const std::string>(content);
    if (name != "mask") {
      form.images.push_back({form.images.empty() ? "image" : formatted("image {}", form.images.size() + 1), bytes});
      continue;
    }
    if (form.mask) throw InputError("mask is given twice; remove one");
    form.mask = {"mask", bytes};
  }
  if (form.images.empty()) throw InputError("there is no part named 'image'");
  return form;
}

/// Here what is transparent is to be edited: in the mask, or else in the image itself.
void set_mask(const Form& form, CallBudget& budget, Request& request) {
  const Attachment& file = form.mask ? *form.mask : form.images.front();
  if (!form.mask && is_blank(decode_within(budget, file), MaskMode::Transparent)) return;
  request.mask = file;
  request.mask_mode = MaskMode::Transparent;
}

void set_pictures(const JobService& service, const Form& form, Operation operation, CallBudget& budget,
                  Request& request) {
  const bool takes_references =
      operation == Operation::Edit && service.traits(request.model).architecture == Architecture::Flux2Klein;
  if (form.images.size() > 1 && !takes_references) {
    throw ApiError(ErrorCode::Unsupported, "image: only an edit by FLUX.2 klein takes several; send one");
  }
  const bool starts_from_first = !takes_references || form.mask || request.strength;
  for (const Attachment& image : std::span(form.images).subspan(starts_from_first ? 1 : 0))
    request.references.push_back({image});
  if (!starts_from_first) return;
  request.image = form.images.front();
  if (operation == Operation::Edit) set_mask(form, budget, request);
}

/// Clients send a name such as dall-e-2 whatever the server has.
bool is_openai_model(const std::string& model) {
  const std::string name = to_lower(model.substr(model.rfind('/') + 1));
  return name.starts_with("dall-e") || name.starts_with("gpt-image") || name.starts_with("chatgpt-image");
}

void refuse_unsupported(const Json& fields) {
  if (member(fields, "stream") == true || member(fields, "stream") == "true") {
    throw ApiError(ErrorCode::Unsupported, "stream: Tandem sends whole images here; /api/v1/events has previews");
  }
  if (member(fields, "background") == "transparent")
    throw ApiError(ErrorCode::Unsupported, "background: Tandem cannot draw a transparent one");
}

Submission read_submission(const JobService& service, const HttpCall& call, const Form& form, Operation operation) {
  const Json& fields = form.fields;
  refuse_unsupported(fields);
  if (operation != Operation::Variation && member(fields, "prompt").is_null()) throw InputError("there is no prompt");
  Submission submission{service.defaults(),
                        {parse_image_format(text_in(fields, "output_format", "png")),
                         std::max(1, integer_in(fields, "output_compression", ImageEncoding().quality, 0, 100))}};
  Request& request = submission.request;
  take(request, "prompt", fields, "prompt");
  if (!request.literal) make_literal_but_for_loras(request);
  request.count = integer_in(fields, "n", 1, 1, kMaxJobImages);
  if (member(fields, "size") != "auto") take(request, "size", fields, "size");
  // Not OpenAI's, but its packages send them as `extra_body`.
  for (const char* field :
       {"seed", "steps", "guidance", "negative", "strength", "upscale", "upscaler", "redraw", "detailer"})
    take(request, field, fields, field);
  const std::string model = text_in(fields, "model");
  if (!model.empty() && (!is_openai_model(model) || service.is_listed(ModelKind::Checkpoint, model)))
    request.model = model;
  if (operation != Operation::Generation) set_pictures(service, form, operation, *call.budget, request);
  return submission;
}

Reply generate(JobService& service, const Auth& auth, HttpCall& call, Operation operation) {
  Form form = read_form(call, operation);
  call.drop_body();
  // OpenAI's default depends on its model, so without a choice the reply has both.
  const std::string wanted = text_in(form.fields, "response_format");
  if (!wanted.empty() && wanted != "url" && wanted != "b64_json")
    throw InputError("response_format {}: expected url or b64_json", quote(wanted));

  Submission submission = read_submission(service, call, form, operation);
  form = {};
  auto [ended, hold] = service.generate(std::move(submission), call);
  if (ended.status == Status::Cancelled) throw ApiError(ErrorCode::Cancelled, "job {} was cancelled", ended.id);
  const std::string site =
      formatted("{}://{}", call.header("x-forwarded-proto") == "https" ? "https" : "http", call.header("host"));
  call.budget->hold(ended.count * (std::ssize(site) + kMaxLinkBytes));
  call.budget->work(kWorkBytesPerTextByte * ended.text_bytes);
  const Job job = service.queue.history().get(call.owner(), ended.id);

  ReplyParts parts;
  parts.add_text(formatted(R"({{"created":{},"data":[)", static_cast<int64_t>(job.created)));
  for (int index = 0; index < job.count(); ++index) {
    parts.add_text(index == 0 ? "{" : ",{");
    if (wanted != "url") {
      parts.add_text(R"("b64_json":")");
      parts.add_base64(service.queue.history().file_of(job, index));
      parts.add_text(wanted.empty() ? "\"," : "\"");
    }
    if (wanted != "b64_json")
      parts.add_text(R"("url":)" + to_text(site + auth.signed_path(*call.key, job.image_url(index))));
    parts.add_text("}");
  }
  parts.add_text(
      formatted(R"(],"output_format":"{}","warnings":{}}})", name_of(job.encoding.format), to_text(job.warnings)));
  parts.keep(std::move(hold));
  return std::move(parts).into_reply("application/json");
}

Json models(const JobService& service) {
  Json data = Json::array();
  for (const ListedModel& model : service.models(ModelKind::Checkpoint)) {
    if (!model.problem.empty()) continue;
    data.push_back({{"id", model.name},
                    {"object", "model"},
                    {"created", 0},
                    {"owned_by", "tandem"},
                    {"family", name_of(model.families.at(0))}});
  }
  return {{"object", "list"}, {"data", std::move(data)}};
}

}  // namespace

void add_openai_routes(Router& router, JobService& service, const Auth& auth) {
  const auto add = [&](const char* path, Operation operation) {
    router.post(path,
                [&service, &auth, operation](HttpCall& call) { return generate(service, auth, call, operation); });
  };
  add("/v1/images/generations", Operation::Generation);
  add("/v1/images/edits", Operation::Edit);
  add("/v1/images/variations", Operation::Variation);
  router.get("/v1/models", [&](const HttpCall&) { return json_reply(models(service)); });
}

}  // namespace tandem
