// A model, from a folder or from single files, as diffusers would see it: its configs, and where each tensor is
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
#include <vector>

#include "base/config.h"
#include "base/dtype.h"
#include "formats/tensor/tensor_file.h"
#include "weights/checkpoint/architecture.h"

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
  /// Where to look for the text encoders and the VAE that a single file lacks, after the folders beside its own.
  std::vector<std::filesystem::path> models_dirs;
  /// Files or folders, in any order. Each takes the place of the model's encoder of its kind. SDXL takes none.
  std::vector<std::filesystem::path> text_encoders;
  /// A file, a folder or a hub name, to take the place of the model's VAE.
  std::filesystem::path vae;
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

  Architecture architecture() const { return architecture_; }
  /// Whether it was distilled for few steps without CFG, as schnell and Turbo were. Empty where nothing says, and for
  /// SDXL.
  std::optional<bool> is_distilled() const { return distilled_; }
  /// What says so, for the user: "its file name".
  const std::string& variant_source() const { return variant_source_; }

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
  bool has_weights() const;
  /// By component, the files or folders of those that are not the model's own: the ones named or found elsewhere.
  const std::map<std::string, std::filesystem::path>& outside_parts() const { return outside_parts_; }

  /// `component` is "model_index", "scheduler", "vae", "text_encoder", for SDXL "unet" and else "transformer", and for
  /// SDXL and FLUX.1 "text_encoder_2". Only SDXL's "vae" and "text_encoder" can be absent.
  bool has(std::string_view component) const { return configs_.contains(component); }
  /// For a single file it is inferred from the tensors. An absent component is an InputError.
  Config config(std::string_view component) const;
  /// The JSON behind `config`.
  std::string config_text(std::string_view component) const;
  /// A file such as "tokenizer/vocab.json", if the folder has it.
  std::optional<std::string> text(std::string_view relative) const;

  /// By component and diffusers' name: "unet.conv_in.weight", "text_encoder.text_model.final_layer_norm.bias".
  /// T5's are as in T5EncoderModel, with "shared.weight". Qwen's begin with "model.", and it has no head.
  const TensorMap& tensors() const { return tensors_; }

 private:
  class Loader;

  Checkpoint() = default;

  Architecture architecture_ = Architecture::Sdxl;
  std::optional<bool> distilled_;
  std::string variant_source_;
  std::string name_;
  std::filesystem::path folder_;
  std::filesystem::path defaults_file_;
  std::string declared_defaults_;
  HubSource hub_;
  bool single_file_ = false;
  std::map<std::string, std::filesystem::path> outside_parts_;
  /// By component: the JSON, and the file that it was read or inferred from.
  std::map<std::string, std::pair<std::string, std::string>, std::less<>> configs_;
  TensorMap tensors_;
};

/// By component, the narrowest type that holds its matrices and filters exactly, but for a few small ones in fp32.
/// Where some are quantised, it is the type that suits most of the weights.
std::map<std::string, DType> stored_types(const TensorMap& tensors);

}  // namespace tandem
