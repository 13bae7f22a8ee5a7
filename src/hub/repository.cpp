#include "hub/repository.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "base/bytes.h"
#include "base/config.h"
#include "base/format.h"
#include "base/log.h"
#include "base/text.h"
#include "hub/blob.h"

namespace tandem {
namespace fs = std::filesystem;
using nlohmann::json;
namespace {

constexpr int kMaxRetries = 4;
constexpr std::chrono::seconds kBriefWait{2};
/// The hub counts requests in windows of five minutes.
constexpr std::chrono::seconds kMaxRetryAfter{600};
constexpr int64_t kMaxListing = 32 * kMiB;
constexpr int kPartialContent = 206;
constexpr int kRangeNotSatisfiable = 416;

HubRevision parse_listing(std::string_view text, std::string_view origin) {
  try {
    const json listing = parse_json(text, origin);
    HubRevision revision{.commit = listing.value("sha", "")};
    for (const json& file : listing.at("siblings")) revision.files.insert(file.at("rfilename").get<std::string>());
    return revision;
  } catch (const std::exception&) {
    throw Error("{} answered {} instead of a list of files; check HF_ENDPOINT and any proxy", origin, quote(text));
  }
}

/// A large file's ETag and size are those on the hub's redirect. The CDN that it leads to reports different ones.
bool describes_file(const HttpResponse& response) {
  return response.headers.contains("x-linked-etag") ||
         (response.headers.contains("etag") && response.headers.contains("x-repo-commit"));
}

std::string etag_of(const HttpResponse& response) {
  std::string etag = response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<int64_t> count_in(const HttpResponse& response, const std::string& header) {
  constexpr int64_t kMaxCount = int64_t{1} << 50;
  const auto count = parse_integer(response.header(header));
  return count >= 0 && count <= kMaxCount ? count : std::nullopt;
}

/// From Retry-After, or else from the hub's own header: `RateLimit: "api";r=0;t=55`.
std::chrono::seconds wait_asked_by(const HttpResponse& response) {
  const std::string limit = response.header("ratelimit");
  const std::string_view last = split(limit, ';').back();
  const bool has_reset = response.status == 429 && response.retry_after.count() == 0 && last.starts_with("t=");
  return has_reset ? std::chrono::seconds(parse_integer(last.substr(2)).value_or(0)) : response.retry_after;
}

/// Where in the file the response's body begins.
std::optional<int64_t> first_byte_of(const HttpResponse& response) {
  if (response.status != kPartialContent) return 0;
  const std::string range = response.header("content-range");  // "bytes 100-199/200"
  return parse_integer(split(split(range, '-').front(), ' ').back());
}

}  // namespace

HubRepository::HubRepository(std::string_view name, HubSettings settings, DownloadProgress on_progress)
    : name_(name),
      settings_(std::move(settings)),
      sends_token_(!settings_.withholds_token),
      on_progress_(std::move(on_progress)),
      cache_(settings_.cache, name),
      http_(settings_.endpoint, settings_.token) {}

std::optional<fs::path> HubRepository::cached() const {
  const auto commit = cache_.commit();
  return commit ? std::optional(cache_.snapshot(*commit)) : std::nullopt;
}

HubRevision HubRepository::latest(RetryPolicy policy) {
  progress_ = {.file = name_.repository};
  std::string listing;
  const auto collect = [&](const HttpResponse& response, std::string_view piece) {
    listing += piece;
    if (std::ssize(listing) > kMaxListing) {
      throw Error("{} lists more than {} of files for {}", response.origin, format_bytes(kMaxListing),
                  name_.repository);
    }
  };
  const auto ask = [&] {
    listing.clear();
    check_status(
        send({.url = formatted("{}/api/models/{}/revision/{}", settings_.endpoint, name_.repository, name_.revision),
              .timeout = settings_.metadata_timeout,
              .deadline = policy == RetryPolicy::Brief ? std::optional(kBriefWait) : std::nullopt,
              .on_body = collect}),
        "");
  };
  policy == RetryPolicy::Brief ? ask() : retry(ask);

  HubRevision revision = parse_listing(listing, http_.home());
  // A mirror's list may hold nothing but names.
  if (revision.commit.empty() && !revision.files.empty()) {
    revision.commit = describe(name_.revision, *revision.files.begin()).commit;
  }
  revision.folder = cache_.snapshot(revision.commit);
  return revision;
}

void HubRepository::download(const HubRevision& revision, const std::string& file) {
  std::error_code absent;
  if (fs::exists(cache_.snapshot_file(revision.commit, file), absent)) return;
  progress_ = {.file = file};
  RemoteFile remote = describe(revision.commit, file);
  remote.commit = revision.commit;
  progress_.total = remote.size.value_or(0);

  const fs::path blob = cache_.blob(remote.etag);
  const Descriptor lock = cache_.lock(remote.etag, [this] { report(); });
  const auto size = static_cast<int64_t>(fs::file_size(blob, absent));
  if (absent || size != remote.size.value_or(size)) {
    PartialBlob partial(blob);
    if (partial.size() > remote.size.value_or(partial.size())) partial.clear();
    progress_.done = partial.size();
    if (partial.size() != remote.size) retry([&] { receive(file, remote, partial); });
    if (!partial.finish([this] { report(); })) {
      throw Error("{} of {} does not match its checksum {}, so the download was deleted; try again", file,
                  name_.repository, remote.etag);
    }
  }
  cache_.link(remote.etag, revision.commit, file);
}

void HubRepository::adopt(const HubRevision& revision) const { cache_.set_commit(revision.commit); }

std::string HubRepository::url_of(std::string_view revision, std::string_view file) const {
  return formatted("{}/{}/resolve/{}/{}", settings_.endpoint, name_.repository, revision, escape_url_path(file));
}

HubRepository::RemoteFile HubRepository::describe(std::string_view revision, const std::string& file) {
  HttpResponse response;
  retry([&] {
    response = send({.url = url_of(revision, file), .timeout = settings_.metadata_timeout, .stop_at = describes_file});
    if (response.status / 100 != 3) check_status(response, file);
  });
  RemoteFile remote{response.header("x-repo-commit"), etag_of(response), count_in(response, "x-linked-size")};
  if (!remote.size && response.ok()) remote.size = count_in(response, "content-length");
  if (remote.etag.empty()) {
    throw Error("{} gave no ETag for {} of {}; check HF_ENDPOINT and any proxy", response.origin, file,
                name_.repository);
  }
  return remote;
}

void HubRepository::receive(const std::string& file, const RemoteFile& remote, PartialBlob& partial) {
  bool begun = false;
  const auto begin = [&](const HttpResponse& response) {
    const auto first = first_byte_of(response);
    if (first != partial.size()) partial.clear();  // Most likely a server that ignores Range, and starts over.
    if (first != partial.size()) throw TransientError("{} sent a part that was not asked for", response.origin);
    if (const auto length = count_in(response, "content-length"); length && !remote.size) {
      progress_.total = *first + *length;
    }
  };
  const auto store = [&](const HttpResponse& response, std::string_view piece) {
    if (!std::exchange(begun, true)) begin(response);
    if (remote.size && partial.size() + std::ssize(piece) > *remote.size) {
      partial.clear();
      throw Error("{} sent more of {} than the {} bytes it announced", response.origin, file, *remote.size);
    }
    partial.append(piece);
    progress_.done = partial.size();
    report();
  };

  const HttpResponse response = send({.url = url_of(remote.commit, file),
                                      .first_byte = partial.size(),
                                      .timeout = settings_.download_timeout,
                                      .on_body = store});
  if (response.status == kRangeNotSatisfiable) {
    partial.clear();
    throw TransientError("{} would not resume", response.origin);
  }
  check_status(response, file);
  if (partial.size() < remote.size) {
    throw TransientError("{} stopped after {} of {} bytes", response.origin, partial.size(), *remote.size);
  }
}

HttpResponse HubRepository::send(HttpRequest request) {
  if (settings_.offline) {
    throw InputError("{} is not in the cache at {}, and HF_HUB_OFFLINE is set; unset it to download",
                     quote(progress_.file), settings_.cache.string());
  }
  request.on_wait = [this] { report(); };
  request.sends_token = sends_token_;
  HttpResponse response = http_.send(request);
  // A token that has expired is refused even for a public model. One that was withheld may be needed after all.
  const bool is_refused = response.status == 401 || (!sends_token_ && response.status == 403);
  if (!is_refused || response.origin != http_.home() || settings_.token.empty()) return response;
  request.sends_token = !sends_token_;
  HttpResponse other = http_.send(request);
  if (other.status == 401 && sends_token_) return response;
  sends_token_ = request.sends_token;
  return other;
}

void HubRepository::check_status(const HttpResponse& response, std::string_view file) const {
  if (response.ok()) return;
  const int status = response.status;
  const std::string said = response.header("x-error-message");
  const std::string answer =
      formatted("{} answered HTTP {}{}", response.origin, status, said.empty() ? "" : ", " + quote(said));
  if (status == 408 || status == 429 || status >= 500) {
    TransientError busy("{}", answer);
    busy.retry_after = wait_asked_by(response);
    if (busy.retry_after > kMaxRetryAfter) throw Error("{}; try again in {} s", answer, busy.retry_after.count());
    throw TransientError(busy);
  }
  if (response.origin != http_.home() || (status != 401 && status != 403 && status != 404)) {
    throw Error("cannot download {} {}: {}", name_.repository, file, answer);
  }

  const std::string_view token = settings_.token.empty() ? "set HF_TOKEN to a token that may read it"
                                                         : "check that your HF_TOKEN is valid and may read it";
  if (status == 403 || response.header("x-error-code") == "GatedRepo") {
    throw InputError("{} is gated or forbidden ({}); accept its terms at {}/{}, and {}", quote(name_.repository),
                     answer, http_.home(), name_.repository, token);
  }
  if (status == 404 && !file.empty())
    throw InputError("{} has no file {} ({})", quote(name_.repository), quote(file), answer);
  if (status == 404 && name_.is_pinned) {
    throw InputError("{} has no revision {} ({})", quote(name_.repository), quote(name_.revision), answer);
  }
  // The hub answers 401 for a model that does not exist, so as not to reveal private ones.
  throw InputError("{} was not found here or on the hub ({}); check the spelling, or if it is private, {}",
                   quote(name_.repository), answer, token);
}

void HubRepository::retry(const std::function<void()>& attempt) {
  int64_t furthest = progress_.done;
  for (int failures = 0;; ++failures) {
    try {
      attempt();
      return;
    } catch (const TransientError& error) {
      // A long download may drop many times. Only failures that gained nothing count.
      if (progress_.done > furthest) failures = 0;
      furthest = std::max(furthest, progress_.done);
      if (failures == kMaxRetries) {
        throw Error("cannot download {}: {}; check the network and try again, and the download will resume",
                    progress_.file, error.what());
      }
      log::debug("{}: {}; trying again", progress_.file, error.what());
      if (error.retry_after.count() > 0)
        log::info("{}; waiting {} s, as it asks", error.what(), error.retry_after.count());
      pause(std::max<std::chrono::milliseconds>(error.retry_after, settings_.retry_pause * (1 << failures)));
    }
  }
}

void HubRepository::pause(std::chrono::milliseconds time) const {
  constexpr std::chrono::milliseconds kBetweenReports{250};
  do {
    report();
    std::this_thread::sleep_for(std::min(time, kBetweenReports));
    time -= kBetweenReports;
  } while (time.count() > 0);
}

void HubRepository::report() const {
  if (on_progress_) on_progress_(progress_.file, progress_.done, progress_.total);
}

}  // namespace tandem
