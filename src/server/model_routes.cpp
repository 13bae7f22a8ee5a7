#include "base/text.h"
#include "formats/file.h"
#include "server/picture_budget.h"
#include "server/routes.h"
#include "vision/resize.h"
#include "weights/catalog/sidecars.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxThumbnailFileBytes = 16 * kMiB;
constexpr int kThumbnailSide = 384;
constexpr int kThumbnailQuality = 85;

ModelKind kind_in(const HttpCall& call) {
  if (call.captures[0] == "checkpoints") return ModelKind::Checkpoint;
  if (call.captures[0] == "loras") return ModelKind::Lora;
  throw ApiError(ErrorCode::NotFound, "there is no list of {}; ask for checkpoints or loras", quote(call.captures[0]));
}

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    encoded += std::isalnum(byte) != 0 ? std::string(1, letter) : formatted("%{:02X}", static_cast<int>(byte));
  }
  return encoded;
}

/// It changes with the file, so that a browser may keep the picture.
std::string thumbnail_url(const HttpCall& call, const std::string& name, const fs::path& file) {
  std::error_code absent;
  const std::string version = formatted("{} {} {}", file.filename().string(), fs::file_size(file, absent),
                                        fs::last_write_time(file, absent).time_since_epoch().count());
  return formatted("{}/thumbnail?name={}&v={:x}", call.path, percent_encoded(name), std::hash<std::string>()(version));
}

Reply cards(const JobService& service, const HttpCall& call) {
  const ModelKind kind = kind_in(call);
  Json list = Json::array();
  for (const ListedModel& model : service.models(kind)) {
    if (!model.problem.empty()) continue;
    Json card = {{"name", model.name}, {"trigger_words", Json::array()}, {"thumbnail", nullptr}};
    if (const auto path = model.path.empty() ? service.listed_path(kind, model.name) : model.path) {
      card["trigger_words"] = trigger_words_of(*path);
      if (const auto file = thumbnail_beside(*path)) card["thumbnail"] = thumbnail_url(call, model.name, *file);
    }
    list.push_back(std::move(card));
  }
  return json_reply({{"models", std::move(list)}});
}

// The picture is always encoded anew, so nothing else that its file holds can reach a caller.
Reply thumbnail(const JobService& service, const HttpCall& call) {
  const std::string name = call.parameter("name");
  const std::optional<fs::path> model = service.listed_path(kind_in(call), name);
  const std::optional<fs::path> file = model ? thumbnail_beside(*model) : std::nullopt;
  if (!file) throw ApiError(ErrorCode::NotFound, "no listed model named {} has a thumbnail", quote(name));

  const Image whole = decode_within(*call.budget, *file, kMaxThumbnailFileBytes, file->filename().string()).image;
  const int longest = std::max({whole.width, whole.height, kThumbnailSide});
  const auto shrunk = [&](int side) { return std::max(1, side * kThumbnailSide / longest); };
  return {
      200,
      "image/jpeg",
      encode_image(resize(whole, shrunk(whole.width), shrunk(whole.height)), ImageFormat::Jpeg, "", kThumbnailQuality),
      {{"Cache-Control", call.query.contains("v") ? "private, max-age=31536000, immutable" : "no-store"}}};
}

}  // namespace

void add_model_routes(Router& router, JobService& service) {
  router.get("/api/v1/models/{}", [&](const HttpCall& call) { return cards(service, call); });
  router.get("/api/v1/models/{}/thumbnail", [&](const HttpCall& call) { return thumbnail(service, call); });
}

}  // namespace tandem
