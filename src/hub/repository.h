// One revision of one model on the Hugging Face hub, downloaded file by file into the standard cache. Which files
// are needed, and whether a cached copy will do, is for the caller to say.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "hub/cache.h"
#include "hub/http.h"
#include "hub/settings.h"

namespace tandem {

class PartialBlob;

/// Called for each piece of a download, and about once a second during any wait. `total` is 0 while it is unknown.
/// It may throw Cancelled, which leaves the download ready to resume.
using DownloadProgress = std::function<void(std::string_view file, int64_t done, int64_t total)>;

struct HubRevision {
  std::string commit;
  /// Its snapshot, which holds the files that have been downloaded.
  std::filesystem::path folder;
  /// All that the hub has, such as "unet/config.json".
  std::set<std::string> files;
};

/// A model or file that is absent or forbidden is an InputError, and so is any need for the network while offline.
class HubRepository {
 public:
  HubRepository(std::string_view name, HubSettings settings, DownloadProgress on_progress = {});

  /// The snapshot that the revision last pointed to. It may hold only some of the files.
  std::optional<std::filesystem::path> cached() const;

  enum class RetryPolicy { Full, Brief };
  /// Asks the hub. `Brief` is one try of two seconds, for a caller who has a copy to fall back on.
  HubRevision latest(RetryPolicy policy = RetryPolicy::Full);
  /// Puts `file` in the revision's folder, unless it is there.
  void download(const HubRevision& revision, const std::string& file);
  /// Makes this the revision that `cached` and other programs find. Until then an older one stays usable.
  void adopt(const HubRevision& revision) const;

 private:
  struct RemoteFile {
    std::string commit;
    std::string etag;
    std::optional<int64_t> size;
  };

  std::string url_of(std::string_view revision, std::string_view file) const;
  RemoteFile describe(std::string_view revision, const std::string& file);
  void receive(const std::string& file, const RemoteFile& remote, PartialBlob& partial);

  HttpResponse send(HttpRequest request);
  void check_status(const HttpResponse& response, std::string_view file) const;
  void retry(const std::function<void()>& attempt);
  void pause(std::chrono::milliseconds time) const;
  void report() const;

  HubName name_;
  HubSettings settings_;
  bool sends_token_;
  DownloadProgress on_progress_;
  HubCache cache_;
  HttpClient http_;
  struct {
    std::string file;
    int64_t done = 0;
    int64_t total = 0;
  } progress_;
};

}  // namespace tandem
