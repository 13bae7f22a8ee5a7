#include "base/text.h"
#include "request/a1111/parameters.h"
#include "request/fields.h"
#include "request/json.h"
#include "server/body.h"
#include "server/job_text.h"
#include "server/picture_budget.h"
#include "server/reply_parts.h"
#include "server/routes.h"
#include "vision/resize.h"

namespace tandem {
namespace {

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
  if (std::ranges::count(parts, "request", &HttpCall::Part::name) > 1)
    throw InputError("the part 'request' is given twice; remove one");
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

Submission read_submission(HttpCall& call, const Request& defaults) {
  Json fields = call.parts ? fields_of(*call.parts) : parse_object(call.body);
  Submission submission{
      defaults,
      {parse_image_format(text_in(fields, "format", "png")),
       integer_in(fields, "quality", ImageEncoding().quality, 1, 100)},
  };
  submission.idempotency_key = call.header("idempotency-key");
  if (submission.idempotency_key.size() > kMaxKey)
    throw InputError("Idempotency-Key: it may have at most {} bytes", kMaxKey);
  fields.erase("format");
  fields.erase("quality");
  const bool has_prompt = set_fields(submission.request, fields).contains("prompt");
  if (!has_prompt && submission.request.needs_model() && !call.path.ends_with("/plan"))
    throw InputError(R"(there is no prompt; send one such as {{"prompt": "a cat"}})");
  attach_files(submission.request, call);
  call.drop_body();
  return submission;
}

Reply job_reply(Queue& queue, const HttpCall& call, const std::string& id) {
  return {200, "application/json", job_text(queue.history(), call, id)};
}

Reply submit(JobService& service, HttpCall& call) {
  const double seconds = number_in(call.query, "wait", 0, 0, kMaxWaitSeconds);
  const JobSummary job = service.submit_and_wait(read_submission(call, service.defaults()), seconds, call);
  Reply reply;
  try {
    reply = job_reply(service.queue, call, job.id);
  } catch (const ApiError& error) {
    throw ApiError(error.code, "job {} was accepted, but cannot be shown: {}", job.id, error.what());
  }
  reply.status = seconds > 0 && job.has_ended() ? 200 : 202;
  reply.headers["Location"] = "/api/v1/jobs/" + job.id;
  return reply;
}

Reply list(History& history, const HttpCall& call) {
  std::vector<Status> statuses;
  if (const std::string names = call.parameter("status"); !names.empty()) {
    for (const std::string_view name : split(names, ',')) statuses.push_back(parse_status(name));
  }
  const std::string cursor = call.parameter("before");
  const std::optional<int64_t> before = parse_integer(cursor);
  if (!cursor.empty() && !before) throw InputError("before {}: expected the `next` of an earlier page", quote(cursor));

  const PageQuery query{integer_in(call.query, "limit", kDefaultPage, 1, kMaxPage), before, std::move(statuses)};
  const Search search(call.parameter("search"));
  const Page page = search.is_empty() ? history.page(call.owner(), query) : history.find(call.owner(), search, query);
  return {200, "application/json", page_text(history, call, page, query.statuses)};
}

Reply cancel(Queue& queue, const HttpCall& call) {
  return job_reply(queue, call, queue.cancel(call.owner(), call.captures[0]).id);
}

Reply cancel_or_remove(Queue& queue, const HttpCall& call) {
  if (!queue.history().summary(call.owner(), call.captures[0]).has_ended()) return cancel(queue, call);
  queue.remove(call.owner(), call.captures[0]);
  return {.status = 204};
}

int64_t image_index(const HttpCall& call) {
  if (const std::optional<int64_t> index = parse_integer(call.captures[1])) return *index;
  throw ApiError(ErrorCode::NotFound, "no job has an image {}", quote(call.captures[1]));
}

Reply remove_image(Queue& queue, const HttpCall& call) {
  queue.remove_image(call.owner(), call.captures[0], image_index(call));
  return {.status = 204};
}

Reply thumbnail(const std::filesystem::path& file, const HttpCall& call) {
  const int wanted = integer_in(call.query, "width", 0, 1, kMaxThumbnail);
  const Image whole = decode_within(*call.budget, file, kMaxResultFileBytes, "the stored image").image;
  const int width = std::min(whole.width, wanted);
  const Image small = resize(whole, width, std::max(1, whole.height * width / whole.width));
  return {200, "image/jpeg", encode_image(small, ImageFormat::Jpeg, "", kThumbnailQuality)};
}

Reply whole_file(const StoredImage& image) {
  ReplyParts parts;
  parts.add_file(std::make_shared<const File>(File::open(image.file)));
  return std::move(parts).into_reply(formatted("image/{}", name_of(image.format)));
}

Reply image(Queue& queue, const HttpCall& call) {
  const std::string& id = call.captures[0];
  const std::shared_ptr<void> hold = queue.hold(id);
  const int64_t index = image_index(call);
  const StoredImage stored = queue.history().image(call.owner(), id, index);
  const bool is_small = call.query.contains("width");
  Reply reply = is_small ? thumbnail(stored.file, call) : whole_file(stored);
  reply.headers = {{"Cache-Control", "private, max-age=31536000, immutable"},
                   {"Content-Disposition", formatted(R"(inline; filename="{}-{}.{}")", id.substr(0, 8), index,
                                                     name_of(is_small ? ImageFormat::Jpeg : stored.format))}};
  return reply;
}

Reply parameters(const JobService& service, const HttpCall& call) {
  call.budget->work(work_for_body(kMaxParametersBytes));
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
  Queue& queue = service.queue;
  router.post("/api/v1/jobs", [&](HttpCall& call) { return submit(service, call); });
  router.get("/api/v1/jobs", [&](const HttpCall& call) { return list(queue.history(), call); });
  router.get("/api/v1/jobs/{}", [&](const HttpCall& call) { return job_reply(queue, call, call.captures[0]); });
  router.add("DELETE", "/api/v1/jobs/{}", [&](const HttpCall& call) { return cancel_or_remove(queue, call); });
  router.post("/api/v1/jobs/{}/cancel", [&](const HttpCall& call) { return cancel(queue, call); });
  router.add(
      "GET", "/api/v1/jobs/{}/images/{}", [&](const HttpCall& call) { return image(queue, call); }, Access::UserOrLink);
  router.add("DELETE", "/api/v1/jobs/{}/images/{}", [&](const HttpCall& call) { return remove_image(queue, call); });
  router.post("/api/v1/plan", [&](HttpCall& call) {
    return Reply{200, "application/json", service.plan(read_submission(call, service.defaults()).request, call)};
  });
  router.post("/api/v1/parameters", [&](const HttpCall& call) { return parameters(service, call); });
}

}  // namespace tandem
