// Where each thing lies in --data-dir. The server, `keys` and `backup` share it, and only the server locks the folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "formats/file.h"

namespace tandem {

class DataLayout {
 public:
  explicit DataLayout(std::filesystem::path root) : root_(std::move(root)) {}

  /// Whether this is the form of a job's id, and so safe as a part of a path.
  static bool is_id(std::string_view name);
  static std::string new_id();

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path database() const { return root_ / "queue.sqlite"; }
  /// A backup's database, until all its files are there.
  std::filesystem::path partial_database() const { return root_ / "queue.sqlite.partial"; }
  std::filesystem::path keys() const { return root_ / "keys.json"; }
  std::filesystem::path images() const { return root_ / "images"; }
  std::filesystem::path uploads() const { return root_ / "uploads"; }
  std::filesystem::path image(const std::string& job, int index, std::string_view extension) const;
  std::filesystem::path upload(const std::string& job, size_t index) const;

 private:
  std::filesystem::path root_;
};

/// Takes `flock`'s lock on a folder, for as long as the result lives. The result is empty only if `operation` has
/// LOCK_NB and another process holds the lock: a filesystem without locks grants them all.
std::optional<Descriptor> lock_folder(const std::filesystem::path& folder, int operation);

/// Makes the folder's entries outlast a power cut.
void sync_folder(const std::filesystem::path& folder);

void close_to_others(const std::filesystem::path& path);

}  // namespace tandem
