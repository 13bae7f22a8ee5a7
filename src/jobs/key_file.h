// The named API keys of a data folder, in keys.json. Only their hashes are stored. It is a file of its own, so that a
// key can be added or removed whatever the state of the queue.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/job.h"
#include "jobs/queue/data_layout.h"

namespace tandem {

enum class Role { User, Admin, Metrics };
std::string_view name_of(Role role);
/// Throws an InputError that lists the names.
Role parse_role(std::string_view text);

struct ApiKey {
  /// It owns the key's jobs.
  std::string name{kDefaultKey};
  Role role = Role::Admin;
  /// The most images that it may have in the queue.
  std::optional<int> max_images;
  /// Seconds since 1970.
  int64_t created = 0;
  /// Empty once the key is removed. Its name stays taken, so that no one comes by its jobs by chance.
  std::string hash;
  /// When a key of this name was last removed, or 0. Jobs from before then are cancelled, even if it has a new key.
  double removed = 0;

  bool is_removed() const { return hash.empty(); }
};

/// A key is 192 random bits, so a slow hash or a salt would add nothing.
std::string hash_of_key(std::string_view secret);

struct NewKey {
  std::string name;
  std::optional<Role> role;
  /// 0 is no limit.
  std::optional<int> max_images;
};

/// Any number of processes may use it at once. Errors are InputErrors.
class KeyFile {
 public:
  explicit KeyFile(const DataLayout& folder) : path_(folder.keys()) {}

  const std::filesystem::path& path() const { return path_; }
  /// Also true where that cannot be found out, so that a fault never opens a server to everyone.
  bool exists() const;
  /// Removed keys included.
  std::vector<ApiKey> read() const;

  /// Returns the secret.
  std::string add(const NewKey& wanted) const;
  /// The same for a name that has or had a key. Its role and limit stay, unless they are given.
  std::string replace(const NewKey& wanted) const;
  void remove(const std::string& name) const;

 private:
  void write(const std::vector<ApiKey>& keys) const;

  std::filesystem::path path_;
};

}  // namespace tandem
