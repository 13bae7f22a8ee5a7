// A request that the server has accepted, and what has become of it. It knows nothing of where it is kept.
#pragma once

#include <array>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/json_text.h"
#include "formats/image/image_file.h"
#include "jobs/api_error.h"
#include "request/request.h"

namespace tandem {

using Json = nlohmann::json;

inline std::string to_text(const Json& json) { return json_text(json); }

constexpr int kMaxJobImages = 256;
constexpr int kDefaultQueueImages = 2000;
/// The name of --api-key, and of every caller of a server that has no key.
constexpr std::string_view kDefaultKey = "default";

enum class Status { Queued, Running, Done, Failed, Cancelled };
constexpr std::array<std::string_view, 5> kStatuses = {"queued", "running", "done", "failed", "cancelled"};
inline std::string_view name_of(Status status) { return kStatuses.at(static_cast<size_t>(status)); }
/// Throws an InputError that lists the names.
Status parse_status(std::string_view text);

/// "png", "jpeg" or "webp": the end of a file's name, and of its media type.
std::string_view name_of(ImageFormat format);
ImageFormat parse_image_format(std::string_view text);

struct ImageEncoding {
  ImageFormat format = ImageFormat::Png;
  int quality = 90;
};

struct Submission {
  /// Its attachments have their content, and a label for a name.
  Request request;
  ImageEncoding encoding;
  /// One key's clients take turns.
  std::string client;
  /// Empty for none.
  std::string idempotency_key;
  /// Tells a repeat from another use of the same key.
  std::string digest;
  /// From reading the request.
  std::vector<std::string> warnings;
  /// It is for its caller alone: others see only that it runs, and it is removed once answered.
  bool is_private = false;
  /// The name of the API key. Keys take turns, and none sees another's jobs.
  std::string owner{kDefaultKey};
  /// The most images that this key may have in the queue.
  std::optional<int> max_images;
  /// What the client calls itself, if anything. Its idempotency keys are then its own.
  std::string client_id;
};

std::string digest_of(Submission submission);

/// A request from its JSON, and the content of each of its attachments.
Request request_from(const Json& fields, const std::function<std::string(size_t index)>& attachment);

/// What is known of a job without reading its texts, which may be megabytes.
struct JobSummary {
  std::string id;
  std::string owner;
  Status status = Status::Queued;
  double created = 0;
  std::optional<double> finished;
  int count = 0;
  int images_made = 0;
  /// The sum of its images' times on devices.
  double image_seconds = 0;
  /// About the size of its JSON.
  int64_t text_bytes = 0;
  int64_t file_bytes = 0;
  bool is_private = false;

  bool has_ended() const { return finished.has_value(); }
};

struct Job {
  std::string id;
  Status status = Status::Queued;
  /// Seconds since 1970.
  double created = 0;
  std::optional<double> finished;
  /// With its seed. Its attachments are only labels.
  Json request;
  ImageEncoding encoding;
  /// Those that are made, in order: each has "index", "seed", "size", "model", "devices", "seconds" and "request", and
  /// may have "warnings" and "revisions".
  std::vector<Json> images;
  std::optional<ApiError> error;
  /// Its own and its images', each once.
  std::vector<std::string> warnings;
  bool is_private = false;

  bool has_ended() const { return finished.has_value(); }
  int count() const { return request.at("count"); }
  std::string image_url(int index) const;
};

Json to_json(const ApiError& fault);
ApiError api_error_from(const Json& json);
/// As any client with its key may see it.
Json to_json(Job job);

double seconds_since_1970();

}  // namespace tandem
