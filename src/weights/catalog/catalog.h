// The models under --models-dir, by name, whether or not they can run. It opens no weights.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "weights/catalog/model_folders.h"

namespace tandem {

/// A name that stands for no model or adapter.
class UnknownName : public InputError {
 public:
  using InputError::InputError;
};

struct CatalogEntry {
  /// The path from its kind's folder, without a file's extension: "styles/ink".
  std::string name;
  std::filesystem::path path;
};

class Catalog {
 public:
  /// Each is a program's root, its models/ folder, or a flat folder of checkpoints. A missing one is an InputError.
  explicit Catalog(std::vector<std::filesystem::path> folders = {});

  const std::vector<std::filesystem::path>& folders() const { return folders_; }

  /// Scans anew on each call. Sorted, with each name once: an earlier folder wins, and then safetensors.
  std::vector<CatalogEntry> list(ModelKind kind) const;
  /// Only ever a path that `list` gives, so `name` may come from anyone. It is an entry's name or the last part of
  /// one, in any letter case, and may have backslashes, an extension or A1111's " [hash]". One that fits several
  /// entries equally well is an InputError.
  std::optional<std::filesystem::path> find(ModelKind kind, std::string_view name) const;

 private:
  std::vector<std::filesystem::path> folders_;
};

/// `Catalog::find` in a list that has been scanned already.
std::optional<std::filesystem::path> find_entry(const std::vector<CatalogEntry>& entries, std::string_view name);

}  // namespace tandem
