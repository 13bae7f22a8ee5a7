#include "jobs/job.h"

#include <algorithm>
#include <chrono>

#include "base/text.h"
#include "jobs/digest.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {
namespace {

constexpr std::array<std::string_view, 3> kFormats = {"png", "jpeg", "webp"};

template <class Enum>
Enum parse_choice(std::string_view field, std::string_view text, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, to_lower(trim(text)));
  if (found == names.end()) throw InputError("{} {}: expected one of {}", field, quote(text), join(names));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

Status parse_status(std::string_view text) { return parse_choice<Status>("status", text, kStatuses); }

std::string_view name_of(ImageFormat format) { return kFormats.at(static_cast<size_t>(format)); }

ImageFormat parse_image_format(std::string_view text) {
  return to_lower(text) == "jpg" ? ImageFormat::Jpeg : parse_choice<ImageFormat>("format", text, kFormats);
}

std::string digest_of(Submission submission) {
  std::string all = formatted("{} {} {}", to_text(to_json(submission.request)), name_of(submission.encoding.format),
                              submission.encoding.quality);
  for (const auto& [field, file] : attachments_of(submission.request)) all += keyed_digest("", *file->content);
  return keyed_digest("", all);
}

Request request_from(const Json& fields, const std::function<std::string(size_t)>& attachment) {
  Request request;
  set_fields(request, fields);
  size_t index = 0;
  for (const auto& [field, file] : attachments_of(request))
    file->content = std::make_shared<const std::string>(attachment(index++));
  return request;
}

std::string Job::image_url(int index) const { return formatted("/api/v1/jobs/{}/images/{}", id, index); }

Json to_json(const ApiError& fault) { return {{"code", name_of(fault.code)}, {"message", fault.what()}}; }

ApiError api_error_from(const Json& json) {
  return {code_named(json.at("code").get<std::string>()), "{}", json.at("message").get<std::string>()};
}

Json to_json(Job job) {
  Json json = {{"id", job.id},
               {"status", name_of(job.status)},
               {"created", job.created},
               {"finished", job.finished ? Json(*job.finished) : Json()},
               {"count", job.count()},
               {"format", name_of(job.encoding.format)},
               {"request", {{"prompt", ""}, {"count", job.count()}}},
               {"images", Json::array()},
               {"error", job.error ? to_json(*job.error) : Json()},
               {"warnings", Json::array()},
               {"private", job.is_private}};
  if (job.is_private) {
    if (job.error) json["error"]["message"] = "the job is private";
    return json;
  }
  for (Json& image : job.images) {
    image["url"] = job.image_url(image.at("index"));
    json["images"].push_back(std::move(image));
  }
  if (job.request.contains("grid")) json["sheet"] = formatted("/api/v1/jobs/{}/sheet", job.id);
  json["request"] = std::move(job.request);
  json["warnings"] = std::move(job.warnings);
  return json;
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace tandem
