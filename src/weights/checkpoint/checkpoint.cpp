#include "weights/checkpoint/checkpoint.h"

#include "base/error.h"
#include "base/extensions.h"
#include "base/format.h"
#include "weights/catalog/model_files.h"
#include "weights/checkpoint/files.h"
#include "weights/checkpoint/single_file.h"

namespace tandem {
namespace fs = std::filesystem;

std::string defaults_for_name(std::string_view name) {
  const std::string last = to_lower(fs::path(name.substr(0, name.find('@'))).filename().string());
  return last == "sdxl-turbo" || last == "sdxl_turbo" ? formatted("{{{}}}", kTurboDefaults) : "{}";
}

Checkpoint Checkpoint::open(const CheckpointOptions& options) {
  return names_a_file(options.model) ? open_file(options.model) : open_folder(options);
}

Checkpoint Checkpoint::open_file(const fs::path& file) {
  if (file.filename() == config_file("model_index")) {
    throw InputError("--model {}: give the folder that holds this file", file.string());
  }
  SingleFile model = read_single_file(file);
  Checkpoint checkpoint;
  checkpoint.name_ = has_tensor_extension(file) ? file.stem() : file.filename();
  checkpoint.folder_ = file;
  checkpoint.defaults_file_ = defaults_file_of(file);
  checkpoint.declared_defaults_ = std::move(model.defaults);
  checkpoint.single_file_ = true;
  checkpoint.configs_ = std::move(model.configs);
  checkpoint.tensors_ = std::move(model.tensors);
  return checkpoint;
}

Checkpoint Checkpoint::open_folder(const CheckpointOptions& options) {
  const CheckpointFiles found = find_checkpoint_files(options);
  Checkpoint checkpoint;
  checkpoint.hub_ = found.hub;
  checkpoint.name_ = normal_path(found.hub.repository.empty() ? options.model : found.hub.repository).filename();
  checkpoint.declared_defaults_ = defaults_for_name(checkpoint.name_);
  checkpoint.folder_ = found.folder;
  if (found.hub.repository.empty()) checkpoint.defaults_file_ = defaults_file_of(found.folder);

  const auto add_config = [&](const std::string& component) {
    checkpoint.configs_[component] = read_text(found.folder / config_file(component), kMaxCheckpointText);
  };
  add_config("model_index");
  add_config("scheduler");
  for (const Part& part : found.parts) {
    add_config(part.component);
    for (auto& [name, tensor] : read_weights(found, part.component, options.variant)) {
      checkpoint.tensors_.emplace(formatted("{}.{}", part.component, name), std::move(tensor));
    }
  }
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
  return read_text(file, kMaxCheckpointText);
}

std::map<std::string, DType> stored_types(const TensorMap& tensors) {
  std::map<std::string, DType> types;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.shape.size() < 2 || !tensor.dtype || tensor.dtype == DType::I32) continue;
    // A component that mixes types needs fp32, since neither fp16 nor bf16 holds all of the other's values.
    DType& common = types.try_emplace(name.substr(0, name.find('.')), *tensor.dtype).first->second;
    if (common != tensor.dtype) common = DType::F32;
  }
  return types;
}

}  // namespace tandem
