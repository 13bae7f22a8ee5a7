// Tells models apart by content, wherever they lie and whatever they are called.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace tandem {

class Fingerprint {
 public:
  /// `model` is a file, a folder, "miniature" or a name on the hub, which has no files.
  Fingerprint(const std::string& model, const std::string& variant);

  bool has_files() const { return !files_.empty(); }
  /// Of the files' sizes and a little of their middles. Checkpoints mostly have one size, and few should be read whole.
  std::string quick() const;
  /// Thread-safe. A file is read once: its SHA-256 is kept in the user's cache for as long as it is unchanged.
  std::string whole() const;

 private:
  std::map<std::string, std::filesystem::path> files_;
};

}  // namespace tandem
