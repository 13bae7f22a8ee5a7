#include "weights/catalog/model_files.h"

#include "base/error.h"
#include "base/extensions.h"
#include "base/system.h"
#include "weights/checkpoint/files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, fs::path>;

/// Links may form a loop.
constexpr int kMaxDepth = 4;

void add_if_there(Files& files, const fs::path& folder, const std::string& name) {
  if (std::error_code absent; fs::is_regular_file(folder / name, absent)) files[name] = folder / name;
}

std::optional<fs::path> beside(const fs::path& file, const std::string& name) {
  const fs::path other = file.parent_path() / name;
  std::error_code absent;
  return fs::exists(other, absent) ? std::optional(other) : std::nullopt;
}

Files of_a_file(const fs::path& file) {
  Files files = {{"", file}};
  for (const auto& config : {component_config_beside(file), lora_config_beside(file)}) {
    if (config) add_if_there(files, file.parent_path(), config->filename());
  }
  // By their roles, since they take their names from the file.
  if (const auto config = ldm_config_beside(file)) files["yaml"] = *config;
  if (const auto vae = vae_beside(file)) files["vae"] = *vae;
  return files;
}

Files of_a_pipeline(const fs::path& folder, const std::string& variant) {
  const CheckpointFiles found = find_checkpoint_files({.model = folder, .variant = variant, .need_weights = false});
  Files files;
  for (const char* name : {"model_index", "scheduler"}) add_if_there(files, folder, config_file(name));
  for (const Part& part : found.parts) add_if_there(files, folder, config_file(part.component));
  for (const auto& [component, weights] : found.weights) {
    for (const std::string& shard : weights.files) add_if_there(files, folder, shard);
  }
  const fs::path index = folder / config_file("model_index");
  const Architecture architecture = architecture_of(Config(read_text(index, kMaxCheckpointText), index));
  for (const std::string& name : tokenizer_files(architecture)) add_if_there(files, folder, name);
  return files;
}

Files of_any_folder(const fs::path& folder) {
  Files files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink, error), end;
       entry != end; entry.increment(error)) {
    const fs::path name = entry->path().filename();
    const bool is_hidden = name.native().starts_with('.');
    if (is_hidden || entry.depth() == kMaxDepth) entry.disable_recursion_pending();
    if (!is_hidden &&
        (has_tensor_extension(name) || name.extension() == ".onnx" || name.native().ends_with("config.json")))
      add_if_there(files, folder, entry->path().lexically_relative(folder));
  }
  return files;
}

}  // namespace

fs::path model_path(const std::string& model) {
  return model == kMiniature ? install_folder() / "share/tandem/miniature" : fs::path(model);
}

std::optional<fs::path> component_config_beside(const fs::path& file) {
  return has_standard_stem(file) ? beside(file, "config.json") : std::nullopt;
}

std::optional<fs::path> lora_config_beside(const fs::path& file) {
  return file.stem() == "adapter_model" ? beside(file, "adapter_config.json") : std::nullopt;
}

fs::path defaults_file_of(const fs::path& model) {
  fs::path path = normal_path(model);
  if (has_tensor_extension(path) && names_a_file(path)) path.replace_extension();
  return path += ".tandem.json";
}

std::optional<fs::path> ldm_config_beside(const fs::path& file) {
  const auto yaml = beside(file, file.stem().string() + ".yaml");
  return yaml ? yaml : beside(file, file.stem().string() + ".yml");
}

std::optional<fs::path> vae_beside(const fs::path& file) {
  for (const char* extension : {"safetensors", "ckpt", "pt"}) {
    if (auto vae = beside(file, formatted("{}.vae.{}", file.stem().string(), extension))) return vae;
  }
  return std::nullopt;
}

size_t files_version(const std::string& model, const std::string& variant) {
  std::string marks;
  for (const auto& [name, file] : model_files(model, variant)) {
    std::error_code absent;
    marks += formatted("{} {} {}\n", name, fs::last_write_time(file, absent).time_since_epoch().count(),
                       fs::file_size(file, absent));
  }
  return std::hash<std::string>()(marks);
}

Files model_files(const std::string& model, const std::string& variant) {
  const fs::path root = model_path(model);
  std::error_code absent;
  if (fs::is_regular_file(root, absent)) return of_a_file(root);
  if (model.empty() || !fs::exists(root / config_file("model_index"), absent)) return of_any_folder(root);
  try {
    return of_a_pipeline(root, variant);
  } catch (const InputError&) {
    return of_any_folder(root);  // Whoever opens it says what is wrong.
  }
}

}  // namespace tandem
