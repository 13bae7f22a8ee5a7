// From what the user calls a model to its files on this disk, downloaded if need be.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "weights/checkpoint/checkpoint.h"
#include "weights/checkpoint/variants.h"

namespace tandem {

/// Those that a model's folder may have, and that are read if it does: "tokenizer/vocab.json".
std::vector<std::string> tokenizer_files(Architecture architecture);

/// Of a model_index.json. A pipeline that Tandem does not run is an InputError.
Architecture architecture_of(Config index);

/// For an SDXL model that was given some.
[[noreturn]] void refuse_text_encoders(const std::filesystem::path& model);

struct CheckpointFiles {
  std::filesystem::path folder;
  HubSource hub;
  /// The networks that have a config.
  std::vector<Part> parts;
  /// By component. A part's are absent only where the options need no weights.
  std::map<std::string, WeightFiles> weights;
};

/// Whether a model of this name is one file, and neither a folder, the miniature nor a hub name.
bool names_a_file(const std::filesystem::path& path);

/// For a whole pipeline in diffusers' layout, but for the components that are `replaced`, which it need not have.
CheckpointFiles find_checkpoint_files(const CheckpointOptions& options, const std::set<std::string>& replaced = {});

/// How one network lies in a folder or a hub repository.
struct ComponentLayout {
  std::string component;
  /// What messages call it, such as "--vae".
  std::string option;
  /// Where its config.json may be, best first.
  std::vector<std::string> folders;
  /// Refuses the config of another kind of model, before any weights are downloaded.
  void (*check)(Config config);
};

/// It finds one part.
CheckpointFiles find_component_files(const CheckpointOptions& options, const ComponentLayout& layout);

/// A component's tensors from all its shards, by their present names. It says so if they are not of the `variant`
/// asked.
TensorMap read_weights(const CheckpointFiles& found, const std::string& component, const std::string& variant);

/// "unet/config.json", and likewise for the other names that `Checkpoint::config` takes.
std::string config_file(std::string_view component);

}  // namespace tandem
