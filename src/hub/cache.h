// One model's part of the cache that huggingface_hub uses too. It uses no network.
//
//   models--ORG--NAME/blobs/ETAG               a file's content, or ETAG.incomplete while it arrives
//   models--ORG--NAME/snapshots/COMMIT/FILE    a relative link to its blob
//   models--ORG--NAME/refs/BRANCH              a commit
//   .locks/models--ORG--NAME/ETAG.lock         held with flock by whoever writes the blob
//
// Commits, ETags and file names come from a server, so one that could lead out of the cache is an Error.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "formats/file.h"

namespace tandem {

/// Whether `text` has the form "owner/name" that the hub allows, or "owner/name@revision".
bool is_hub_name(std::string_view text);

struct HubName {
  /// `text` is a hub name.
  explicit HubName(std::string_view text);

  /// A whole commit hash, which can never come to mean other files.
  bool names_a_commit() const;

  std::string repository;
  /// A branch, a tag or a commit.
  std::string revision = "main";
  bool is_pinned = false;
};

class HubCache {
 public:
  HubCache(const std::filesystem::path& root, std::string_view name);

  /// The commit that the name's revision had when it was last downloaded.
  std::optional<std::string> commit() const;
  void set_commit(std::string_view commit) const;

  std::filesystem::path snapshot(std::string_view commit) const;
  std::filesystem::path snapshot_file(std::string_view commit, std::string_view file) const;
  std::filesystem::path blob(std::string_view etag) const;

  /// Waits for the right to write a blob, which lasts as long as the result. Calls `on_wait` meanwhile.
  Descriptor lock(std::string_view etag, const std::function<void()>& on_wait) const;
  /// Puts a finished blob in a snapshot. The caller holds its lock.
  void link(std::string_view etag, std::string_view commit, std::string_view file) const;

 private:
  HubName name_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace tandem
