// An SDXL model, from a folder or a single file, as diffusers would see it: its configs, and where each tensor is
// stored. It reads no tensor's data, and does not know which tensors a model needs.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/config.h"
#include "base/dtype.h"
#include "formats/tensor/tensor_file.h"

namespace tandem {

constexpr std::array kTokenizers = {"tokenizer", "tokenizer_2"};

struct CheckpointOptions {
  /// A folder, a file, a hub name or "miniature".
  std::string model;
  /// Such as "fp16". If empty, each component takes its fp16 files, else its plain ones, else its only variant.
  std::string variant;
  /// If false, weights are never downloaded, and a component whose weights are absent has no tensors.
  bool need_weights = true;
  /// Called often while a file downloads, and during any wait for the hub, with counts of bytes. `total` is 0 while it
  /// is unknown. It may throw Cancelled.
  std::function<void(std::string_view file, int64_t done, int64_t total)> on_download;
};

/// Where on the hub a model or a network is from. All is empty for one that is not.
struct HubSource {
  std::string repository;
  std::string commit;
  /// That the revision has changed, or could not be asked about.
  std::string warning;
};

/// What a model that is known by its name needs, such as SDXL Turbo, as NAME.tandem.json would say it. Else "{}".
std::string defaults_for_name(std::string_view name);

class Checkpoint {
 public:
  static Checkpoint open(const CheckpointOptions& options);

  /// Short, for an image's metadata: the last part of the path or of the hub name, without a file's extension.
  const std::string& name() const { return name_; }
  /// For a single file, that file.
  const std::filesystem::path& folder() const { return folder_; }
  /// Where NAME.tandem.json would be: beside the file or the folder. Empty for a model from the hub.
  const std::filesystem::path& defaults_file() const { return defaults_file_; }
  /// What its metadata or its name says of its defaults, as that file would.
  const std::string& declared_defaults() const { return declared_defaults_; }
  bool is_single_file() const { return single_file_; }
  const HubSource& hub() const { return hub_; }
  /// False only where it was opened without `need_weights`, and its denoiser's files are absent.
  bool has_weights() const { return tensors().contains("unet.conv_in.weight"); }

  /// `component` is "model_index", "scheduler", "unet", "vae", "text_encoder" or "text_encoder_2".
  /// Only "vae" and "text_encoder" can be absent.
  bool has(std::string_view component) const { return configs_.contains(component); }
  /// For a single file it is inferred from the tensors. An absent component is an InputError.
  Config config(std::string_view component) const;
  /// The JSON behind `config`.
  std::string config_text(std::string_view component) const;
  /// A file such as "tokenizer/vocab.json", if the folder has it.
  std::optional<std::string> text(std::string_view relative) const;

  /// By component and diffusers' name: "unet.conv_in.weight", "text_encoder.text_model.final_layer_norm.bias".
  const TensorMap& tensors() const { return tensors_; }

 private:
  Checkpoint() = default;
  static Checkpoint open_file(const std::filesystem::path& file);
  static Checkpoint open_folder(const CheckpointOptions& options);

  std::string name_;
  std::filesystem::path folder_;
  std::filesystem::path defaults_file_;
  std::string declared_defaults_;
  HubSource hub_;
  bool single_file_ = false;
  std::map<std::string, std::string, std::less<>> configs_;
  TensorMap tensors_;
};

/// By component, the narrowest type that holds every matrix and filter exactly.
std::map<std::string, DType> stored_types(const TensorMap& tensors);

}  // namespace tandem
