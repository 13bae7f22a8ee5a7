#include "base/text.h"
#include "request/a1111/parameters.h"
#include "request/fields.h"
#include "request/json.h"
#include "server/body.h"
#include "server/routes.h"
#include "vision/resize.h"

namespace tandem {
namespace {

constexpr int kMaxWaitSeconds = 3600;
constexpr int kDefaultPage = 50;
constexpr int kMaxPage = 200;
constexpr size_t kMaxKey = 255;
constexpr int kMaxThumbnail = 1024;
constexpr int kThumbnailQuality = 85;

const Field* file_field(std::string name) {
  std::ranges::replace(name, '_', '-');
  const Field* field = find_field(to_lower(name));
  return field != nullptr && field->kind == Field::Kind::File ? field : nullptr;
}

/// Every part but the pictures. One named "request" is JSON, and any other is one field.
Json fields_of(const std::vector<HttpCall::Part>& parts) {
  Json fields = Json::object();
  for (const auto& [name, content] : parts) {
    if (name == "request") {
      fields.update(parse_object(content, "the part 'request'"));
    } else if (file_field(name) == nullptr) {
      Json& value = fields[name];
      if (!value.is_null() && !value.is_array()) value = Json::array({value});
      if (value.is_array()) {
        value.push_back(content);
      } else {
        value = content;
      }
    }
  }
  return fields;
}

std::string label(const Field& field, size_t index) {
  return index == 0 ? std::string(field.name) : formatted("{} {}", field.name, index + 1);
}

void attach_files(Request& request, const HttpCall& call) {
  std::map<const Field*, size_t> counts;
  // Until here, an attachment's name is the text that the client sent for it.
  for (const auto& [field, file] : attachments_of(request))
    *file = attachment_from(Json(std::move(file->name)), label(*field, counts[field]++));
  if (!call.parts) return;
  for (const auto& [name, content] : *call.parts) {
    const Field* field = file_field(name);
    if (field == nullptr) continue;
    const size_t index = counts[field]++;
    if (index > 0 && field->list.empty()) throw InputError("{} is given twice; remove one", field->name);
    field->attachment(request, index) = {label(*field, index), std::make_shared<const std::string>(content)};
  }
}

Submission read_submission(const HttpCall& call, const Request& defaults) {
  Json fields = call.parts ? fields_of(*call.parts) : parse_object(call.body);
  Submission submission{defaults,
                        {parse_image_format(text_in(fields, "format", "png")),
                         integer_in(fields, "quality", ImageEncoding().quality, 1, 100)},
                        client_of(call),
                        call.header("idempotency-key")};
  if (submission.idempotency_key.size() > kMaxKey)
    throw InputError("Idempotency-Key: it may have at most {} bytes", kMaxKey);
  fields.erase("format");
  fields.erase("quality");
  const bool has_prompt = set_fields(submission.request, fields).contains("prompt");
  if (!has_prompt && !call.path.ends_with("/plan"))
    throw InputError(R"(there is no prompt; send one such as {{"prompt": "a cat"}})");
  attach_files(submission.request, call);
  return submission;
}

Reply submit(JobService& service, const HttpCall& call) {
  const double seconds = number_in(call.query, "wait", 0, 0, kMaxWaitSeconds);
  const Job job = service.submit_and_wait(read_submission(call, service.defaults()), seconds, call);
  Reply reply = json_reply(to_json(job), seconds > 0 && job.has_ended() ? 200 : 202);
  reply.headers["Location"] = "/api/v1/jobs/" + job.id;
  return reply;
}

Reply list(Queue& queue, const HttpCall& call) {
  std::vector<Status> statuses;
  if (const std::string names = call.parameter("status"); !names.empty()) {
    for (const std::string_view name : split(names, ',')) statuses.push_back(parse_status(name));
  }
  const std::string cursor = call.parameter("before");
  const std::optional<int64_t> before = parse_integer(cursor);
  if (!cursor.empty() && !before) throw InputError("before {}: expected the `next` of an earlier page", quote(cursor));

  const int limit = integer_in(call.query, "limit", kDefaultPage, 1, kMaxPage);
  const Search search(call.parameter("search"));
  const Page page =
      search.is_empty() ? queue.page(limit, before, statuses) : queue.find(search, limit, before, statuses);
  Json jobs = Json::array();
  for (const Job& job : page.jobs) jobs.push_back(to_json(job));
  return json_reply({{"jobs", std::move(jobs)}, {"next", page.next ? Json(std::to_string(*page.next)) : Json()}});
}

Reply cancel_or_remove(Queue& queue, const std::string& id) {
  if (queue.is_active(id)) return json_reply(to_json(queue.cancel(id)));
  queue.remove(id);
  return {.status = 204};
}

int image_index(const Job& job, const HttpCall& call) {
  const int64_t index = parse_integer(call.captures[1]).value_or(-1);
  if (index < 0 || index >= job.count() || job.is_private)
    throw ApiError(ErrorCode::NotFound, "job {} has no image {}", job.id, quote(call.captures[1]));
  return static_cast<int>(index);
}

Reply remove_image(Queue& queue, const HttpCall& call) {
  const Job job = queue.get(call.captures[0]);
  queue.remove_image(job.id, image_index(job, call));
  return {.status = 204};
}

Reply image(JobService& service, const HttpCall& call) {
  const Job job = service.queue.get(call.captures[0]);
  const int index = image_index(job, call);
  std::string content = service.queue.read_image(job, index);
  ImageFormat format = job.encoding.format;
  if (call.query.contains("width")) {
    const auto reservation = service.reserve_pixels();
    const Image whole = decode_image(content, "the stored image", kMaxResultFileBytes).image;
    const int width = std::min(whole.width, integer_in(call.query, "width", 0, 1, kMaxThumbnail));
    format = ImageFormat::Jpeg;
    content = encode_image(resize(whole, width, std::max(1, whole.height * width / whole.width)), format, "",
                           kThumbnailQuality);
  }
  return {200,
          formatted("image/{}", name_of(format)),
          std::move(content),
          {{"Cache-Control", "private, max-age=31536000, immutable"},
           {"Content-Disposition",
            formatted(R"(inline; filename="{}-{}.{}")", job.id.substr(0, 8), index, name_of(format))}}};
}

Reply parameters(const JobService& service, const HttpCall& call) {
  const std::optional<std::string> text =
      image_parameters(call.parts && !call.parts->empty() ? call.parts->front().content : call.body, "the body");
  const auto rules_of = [&](const std::string& model) -> std::optional<ModelRules> {
    if (model.empty() || !service.is_listed(ModelKind::Checkpoint, model)) return std::nullopt;
    const ModelTraits traits = service.traits(model);
    return ModelRules{!traits.is_sdxl(), traits.embeds_guidance};
  };
  const std::optional<RestoredSettings> restored = read_parameters(text.value_or(""), /*has_image=*/false, rules_of);
  Json warnings = Json::array();
  if (restored && !restored->left_out.empty()) warnings.push_back("left out: " + join(restored->left_out, "; "));
  return json_reply({{"text", text ? Json(*text) : Json()},
                     {"request", restored ? to_json(restored->request) : Json()},
                     {"warnings", std::move(warnings)}});
}

}  // namespace

void add_job_routes(Router& router, JobService& service) {
  router.post("/api/v1/jobs", [&](const HttpCall& call) { return submit(service, call); });
  router.get("/api/v1/jobs", [&](const HttpCall& call) { return list(service.queue, call); });
  router.get("/api/v1/jobs/{}",
             [&](const HttpCall& call) { return json_reply(to_json(service.queue.get(call.captures[0]))); });
  router.add("DELETE", "/api/v1/jobs/{}",
             [&](const HttpCall& call) { return cancel_or_remove(service.queue, call.captures[0]); });
  router.post("/api/v1/jobs/{}/cancel",
              [&](const HttpCall& call) { return json_reply(to_json(service.queue.cancel(call.captures[0]))); });
  router.get("/api/v1/jobs/{}/images/{}", [&](const HttpCall& call) { return image(service, call); });
  router.add("DELETE", "/api/v1/jobs/{}/images/{}",
             [&](const HttpCall& call) { return remove_image(service.queue, call); });
  router.post("/api/v1/plan", [&](const HttpCall& call) {
    return Reply{200, "application/json", service.plan(read_submission(call, service.defaults()).request, call)};
  });
  router.post("/api/v1/parameters", [&](const HttpCall& call) { return parameters(service, call); });
}

}  // namespace tandem
