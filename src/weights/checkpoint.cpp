#include "weights/checkpoint.h"

#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "base/log.h"
#include "base/text.h"
#include "weights/checkpoint_files.h"
#include "weights/checkpoint_names.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

std::string last_part(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return whole.has_filename() ? whole.filename() : whole.parent_path().filename();
}

}  // namespace

Checkpoint Checkpoint::open(const CheckpointOptions& options) {
  const CheckpointFiles found = find_checkpoint_files(options);
  Checkpoint checkpoint;
  checkpoint.name_ = last_part(options.model);
  checkpoint.folder_ = found.folder;
  for (const char* component : {"model_index", "scheduler", "text_encoder", "text_encoder_2", "vae", "unet"}) {
    if (const auto text = checkpoint.text(config_file(component))) checkpoint.configs_[component] = *text;
  }

  std::vector<std::string> substitutes;
  for (const auto& [component, weights] : found.weights) {
    for (const std::string& file : weights.files) {
      if (!options.variant.empty() && weights.variant.empty()) substitutes.push_back(file);
      for (auto& [name, tensor] : read_tensor_file(found.folder / file).tensors) {
        const auto [entry, added] =
            checkpoint.tensors_.try_emplace(component + "." + canonical_name(component, name), std::move(tensor));
        if (!added) {
          throw InputError("tensor {} is in both {} and {}; save the model again into an empty folder",
                           quote(entry->first), entry->second.file->path().string(), (found.folder / file).string());
        }
      }
    }
  }
  if (!substitutes.empty())
    log::info("found no {} files, and took the plain ones: {}", quote(options.variant), join(substitutes));
  return checkpoint;
}

Config Checkpoint::config(std::string_view component) const {
  return {config_text(component), single_file_ ? folder_ : folder_ / config_file(component)};
}

std::string Checkpoint::config_text(std::string_view component) const {
  const auto found = configs_.find(component);
  if (found == configs_.end()) throw InputError("{} has no {}", folder_.string(), component);
  return found->second;
}

std::optional<std::string> Checkpoint::text(std::string_view relative) const {
  const fs::path file = folder_ / relative;
  if (std::error_code ignored; fs::status(file, ignored).type() == fs::file_type::not_found) return std::nullopt;
  return read_text(file, kLargestCheckpointText);
}

std::optional<DType> Checkpoint::dtype(std::string_view component) const {
  const std::string prefix = formatted("{}.", component);
  std::optional<DType> common;
  for (const auto& [name, tensor] : tensors_) {
    if (!name.starts_with(prefix) || tensor.shape.size() < 2 || !tensor.dtype || tensor.dtype == DType::I32) continue;
    // Neither 16-bit type holds the other.
    common = !common || common == tensor.dtype ? tensor.dtype : DType::F32;
  }
  return common;
}

}  // namespace tandem
