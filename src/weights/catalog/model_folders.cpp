#include "weights/catalog/model_folders.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "base/text.h"
#include "formats/file.h"
#include "weights/catalog/yaml_files.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

/// In lower case and without "-" and "_", since each program spells them in its own way.
constexpr auto kKindsByName = std::to_array<std::pair<std::string_view, ModelKind>>({
    {"stablediffusion", ModelKind::Checkpoint},
    {"checkpoints", ModelKind::Checkpoint},
    {"diffusers", ModelKind::Checkpoint},
    {"diffusionmodels", ModelKind::Checkpoint},
    {"unet", ModelKind::Checkpoint},
    {"textencoders", ModelKind::TextEncoder},
    {"textencoder", ModelKind::TextEncoder},
    {"clip", ModelKind::TextEncoder},
    {"vae", ModelKind::Vae},
    {"lora", ModelKind::Lora},
    {"loras", ModelKind::Lora},
    {"lycoris", ModelKind::Lora},
    {"embeddings", ModelKind::Embedding},
    {"textualinversion", ModelKind::Embedding},
    {"controlnet", ModelKind::ControlNet},
    {"ipadapter", ModelKind::IpAdapter},
    {"ipadaptersxl", ModelKind::IpAdapter},
    {"invokeipadaptersxl", ModelKind::IpAdapter},
    {"clipvision", ModelKind::ImageEncoder},
    {"invokeclipvision", ModelKind::ImageEncoder},
    {"imageencoder", ModelKind::ImageEncoder},
    {"controlnetpreprocessor", ModelKind::ImageEncoder},
    {"instantid", ModelKind::InstantId},
    {"upscalemodels", ModelKind::Upscaler},
    {"esrgan", ModelKind::Upscaler},
    {"realesrgan", ModelKind::Upscaler},
    {"bsrgan", ModelKind::Upscaler},
    {"wildcards", ModelKind::Wildcard},
});

/// What A1111's extensions keep outside models/.
constexpr auto kExtensionFolders = std::to_array<std::pair<std::string_view, ModelKind>>({
    {"extensions/sd-webui-controlnet/models", ModelKind::ControlNet},
    {"extensions/sd-webui-controlnet/annotator/downloads/clip_vision", ModelKind::ImageEncoder},
    {"extensions/sd-dynamic-prompts/wildcards", ModelKind::Wildcard},
});

/// ComfyUI's portable build, Forge's one-click package and Stability Matrix have the real root one folder down.
constexpr std::array kInnerRoots = {"ComfyUI", "webui", "Data"};

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::string plain_name(std::string_view name) {
  std::string plain = to_lower(name);
  std::erase_if(plain, [](char c) { return c == '-' || c == '_'; });
  return plain;
}

std::optional<ModelKind> kind_named(std::string_view name) {
  const auto* row = std::ranges::find(kKindsByName, plain_name(name), &decltype(kKindsByName)::value_type::first);
  return row != kKindsByName.end() ? std::optional(row->second) : std::nullopt;
}

std::set<fs::path> subfolders(const fs::path& folder) {
  std::set<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (std::error_code ignored; entry->is_directory(ignored)) found.insert(entry->path());
  }
  return found;
}

bool is_models_folder(const fs::path& folder) { return plain_name(folder.filename().string()) == "models"; }

class FolderSearch {
 public:
  std::vector<ModelFolder> folders;

  void add_root(const fs::path& root) {
    add_children(root);
    for (const fs::path& child : subfolders(root)) {
      if (is_models_folder(child)) add_children(child);
    }
    add_outside_models(root);
    if (!is_models_folder(root)) return;
    if (is_folder(root / "Stable-diffusion")) add(root.parent_path() / "embeddings", ModelKind::Embedding);
    add_outside_models(root.parent_path());
  }

 private:
  void add(const fs::path& folder, std::optional<ModelKind> kind) {
    if (kind && is_folder(folder)) folders.push_back({normal_path(folder), *kind});
  }

  void add_children(const fs::path& parent) {
    // A pipeline's own unet/ holds no models.
    std::error_code absent;
    const bool is_a_pipeline = fs::exists(parent / "model_index.json", absent);
    for (const fs::path& child : subfolders(parent)) {
      const std::optional<ModelKind> kind = kind_named(child.filename().string());
      if (!is_a_pipeline || kind != ModelKind::Checkpoint) add(child, kind);
    }
  }

  void add_outside_models(const fs::path& root) {
    for (const auto& [relative, kind] : kExtensionFolders) add(root / relative, kind);
    const fs::path extra = root / "extra_model_paths.yaml";
    if (std::error_code absent; !fs::exists(extra, absent)) return;
    for (const auto& [key, folder] : read_extra_model_paths(extra)) add(folder, kind_named(key));
  }
};

}  // namespace

std::vector<ModelFolder> find_model_folders(const fs::path& root) {
  FolderSearch search;
  search.add_root(normal_path(root));
  for (const char* inner : kInnerRoots) search.add_root(normal_path(root) / inner);
  return std::move(search.folders);
}

std::vector<fs::path> roots_around(const fs::path& file) {
  const fs::path own = normal_path(file).parent_path();
  for (fs::path folder = own; folder.has_relative_path(); folder = folder.parent_path()) {
    if (kind_named(folder.filename().string()) == ModelKind::Checkpoint) return {folder.parent_path(), own};
  }
  return {own.parent_path(), own};
}

}  // namespace tandem
