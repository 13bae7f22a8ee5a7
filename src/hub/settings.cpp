#include "hub/settings.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "base/unicode.h"
#include "formats/file.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

using Names = std::initializer_list<const char*>;

std::optional<std::string> first_set(Names names) {
  for (const char* name : names) {
    if (auto value = environment(name)) return value;
  }
  return std::nullopt;
}

/// A "~" arrives unexpanded from Dockerfiles and service files.
fs::path path_from(Names names, const fs::path& fallback) {
  const std::string path = first_set(names).value_or(fallback);
  const auto home = environment("HOME");
  return home && (path == "~" || path.starts_with("~/")) ? *home + path.substr(1) : path;
}

std::chrono::seconds seconds_from(const char* name, std::chrono::seconds fallback) {
  constexpr int64_t kMaxTimeoutSeconds = 3600;
  const int64_t seconds = parse_integer(environment(name).value_or("")).value_or(0);
  return seconds > 0 ? std::chrono::seconds(std::min(seconds, kMaxTimeoutSeconds)) : fallback;
}

bool is_on(Names names) {
  const std::string value = to_lower(trim(first_set(names).value_or("")));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::optional<std::string> given_token() { return first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}); }

std::string find_token(const fs::path& saved) {
  std::optional<std::string> text = given_token();
  const std::string source = text ? "HF_TOKEN" : saved.string();
  // In a cache that several people share, the saved token may be someone else's and unreadable.
  if (!text && access(saved.c_str(), R_OK) == 0) text = read_text(saved, 64 * kKiB);
  if (!text) return "";
  const std::string_view token = trim(without_byte_order_mark(*text));
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    throw InputError("{}: a token is one word of ASCII, and this is not; copy it again from the hub's settings",
                     source);
  }
  return std::string(token);
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  if (const auto endpoint = environment("HF_ENDPOINT")) settings.endpoint = trim(*endpoint);
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();

  const fs::path home = path_from({"HF_HOME"}, user_cache_folder() / "huggingface");
  settings.cache = path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  if (!is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))
    settings.token = find_token(path_from({"HF_TOKEN_PATH"}, home / "token"));
  settings.withholds_token = !given_token() && to_lower(settings.endpoint) != kOfficialHub;

  settings.offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.metadata_timeout = seconds_from("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  settings.download_timeout = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace tandem
