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
  /// A cheap digest of each file's size and a sample from its middle, which rules out most files without reading them.
  /// Sizes alone would not, as most checkpoints have the same size.
  std::string quick() const;
  /// A digest of the whole content. Thread-safe. Each file's SHA-256 is cached on disk for as long as the file is
  /// unchanged.
  std::string whole() const;

 private:
  std::map<std::string, std::filesystem::path> files_;
};

}  // namespace tandem
