#include "weights/catalog/catalog.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/extensions.h"
#include "base/log.h"
#include "base/text.h"
#include "formats/tensor/tensor_file.h"
#include "weights/checkpoint/variants.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

constexpr int kMaxDepth = 8;
constexpr int64_t kMaxFiles = 200'000;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string lower_name(const fs::path& path) { return to_lower(path.filename().string()); }

/// One listing of one kind.
class Scan {
 public:
  explicit Scan(ModelKind kind) : kind_(kind) {}

  void add(const fs::path& given) {
    const std::vector<ModelFolder> roots = find_model_folders(given);
    for (const ModelFolder& root : roots) {
      // A1111 keeps IP-Adapters among its ControlNets.
      if (root.kind != kind_ && (root.kind != ModelKind::ControlNet || kind_ != ModelKind::IpAdapter)) continue;
      walk(root, "", kMaxDepth);
    }
    // In a program's root, other subfolders hold upscalers and the like, so they are not searched for checkpoints.
    if (kind_ == ModelKind::Checkpoint) walk({normal_path(given), kind_}, "", roots.empty() ? kMaxDepth : 0);
  }

  std::vector<CatalogEntry> entries() const {
    if (seen_ > kMaxFiles) log::warn("--models-dir has over {} files, and the rest were passed over", kMaxFiles);
    std::vector<CatalogEntry> entries;
    for (const auto& [name, path] : found_) entries.push_back({name, path});
    std::ranges::stable_sort(entries, {}, [](const CatalogEntry& entry) { return to_lower(entry.name); });
    return entries;
  }

 private:
  /// Safetensors first, without hidden ones. A folder that cannot be read has none.
  std::vector<fs::path> children(const fs::path& folder) {
    std::vector<fs::path> paths;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end && ++seen_ <= kMaxFiles;
         entry.increment(error)) {
      if (!entry->path().filename().native().starts_with('.')) paths.push_back(entry->path());
    }
    std::ranges::sort(paths);
    std::ranges::stable_partition(paths, [](const fs::path& p) { return lower_name(p).ends_with(".safetensors"); });
    return paths;
  }

  /// Whether the folder as a whole is one model of this kind.
  bool is_model(const fs::path& folder) {
    switch (kind_) {
      case ModelKind::Checkpoint: return is_file(folder / "model_index.json");
      case ModelKind::InstantId:
        return is_file(folder / "ip-adapter.bin") || is_file(folder / "checkpoints/ip-adapter.bin");
      case ModelKind::Vae:
      case ModelKind::ControlNet:
      case ModelKind::ImageEncoder:
      case ModelKind::TextEncoder:
        return is_file(folder / "config.json") && std::ranges::any_of(children(folder), has_standard_stem);
      default: return false;
    }
  }

  bool belongs(const fs::path& file, ModelKind folder_kind) const {
    const std::string stem = lower_name(file.stem());
    if (kind_ == ModelKind::Wildcard) return lower_name(file).ends_with(".txt") && is_file(file);
    if (!has_tensor_extension(file) || !is_file(file)) return false;
    // Forge keeps its image encoders among every preprocessor's weights.
    if (lower_name(file.parent_path()) == "controlnetpreprocessor") return stem.starts_with("clip");
    if (folder_kind == ModelKind::Checkpoint)
      return !stem.ends_with(".vae");  // A1111's VAE for the checkpoint beside it.
    const bool is_ip_adapter = stem.starts_with("ip-adapter") || stem.starts_with("ip_adapter");
    return folder_kind != ModelKind::ControlNet || is_ip_adapter == (kind_ == ModelKind::IpAdapter);
  }

  void walk(const ModelFolder& root, const fs::path& relative, int levels_left) {
    const fs::path folder = relative.empty() ? root.path : root.path / relative;
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (error || std::ranges::find(ancestors_, real) != ancestors_.end()) return;

    const bool whole = is_model(folder);
    if (whole) found_.emplace(relative.empty() ? folder.filename() : relative, folder);
    if (whole && (kind_ == ModelKind::Checkpoint || kind_ == ModelKind::InstantId)) return;
    ancestors_.push_back(real);
    for (const fs::path& child : children(folder)) {
      if (is_folder(child)) {
        if (levels_left > 0 || (levels_left == 0 && is_model(child)))
          walk(root, relative / child.filename(), levels_left - 1);
      } else if (belongs(child, root.kind) && !(whole && has_standard_stem(child))) {
        found_.emplace(relative / child.stem(), child);
      }
    }
    ancestors_.pop_back();
  }

  ModelKind kind_;
  int64_t seen_ = 0;
  /// The folders above the one being listed. A link to any of them is a loop.
  std::vector<fs::path> ancestors_;
  std::map<std::string, fs::path> found_;
};

/// What someone may mean by a name, most literal first.
std::vector<std::string> readings_of(std::string_view typed) {
  std::string name(trim(typed));
  std::ranges::replace(name, '\\', '/');
  std::vector<std::string> readings = {name};
  if (const size_t hash = name.rfind(" ["); hash != std::string::npos && name.ends_with(']')) {
    readings.push_back(name.erase(hash));
  }
  if (has_tensor_extension(name)) readings.push_back(name.erase(name.rfind('.')));
  return readings;
}

}  // namespace

Catalog::Catalog(std::vector<fs::path> folders) : folders_(std::move(folders)) {
  for (const fs::path& folder : folders_) {
    if (!is_folder(folder)) {
      throw InputError("--models-dir {}: there is no such folder; give the one that holds your models",
                       quote(folder.string()));
    }
  }
}

std::vector<CatalogEntry> Catalog::list(ModelKind kind) const {
  Scan scan(kind);
  for (const fs::path& folder : folders_) scan.add(folder);
  return scan.entries();
}

std::optional<fs::path> Catalog::find(ModelKind kind, std::string_view name) const {
  return find_entry(list(kind), name);
}

std::optional<fs::path> find_entry(const std::vector<CatalogEntry>& entries, std::string_view name) {
  for (const std::string& reading : readings_of(name)) {
    const std::string lower = to_lower(reading);
    // The names that fit exactly, those that fit but for letter case, and those that end so.
    std::array<std::vector<std::string>, 3> fits;
    for (const CatalogEntry& entry : entries) {
      const std::string candidate = to_lower(entry.name);
      if (entry.name == reading) fits[0].push_back(entry.name);
      if (candidate == lower) fits[1].push_back(entry.name);
      if (candidate.ends_with("/" + lower)) fits[2].push_back(entry.name);
    }
    for (const std::vector<std::string>& names : fits) {
      if (names.size() == 1) return std::ranges::find(entries, names[0], &CatalogEntry::name)->path;
      if (names.size() > 1) {
        throw InputError("{} fits {} models under --models-dir, such as {} and {}; give the whole name of one",
                         quote(name), names.size(), quote(names[0]), quote(names[1]));
      }
    }
  }
  return std::nullopt;
}

}  // namespace tandem
