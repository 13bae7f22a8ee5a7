// From what the user calls a model to its files on this disk, downloaded if need be. It opens no weights.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "weights/checkpoint.h"
#include "weights/checkpoint_variants.h"

namespace tandem {

struct CheckpointFiles {
  std::filesystem::path folder;
  /// By component. One is absent only where the options need no weights.
  std::map<std::string, WeightFiles> weights;
};

CheckpointFiles find_checkpoint_files(const CheckpointOptions& options);

/// "unet/config.json", and likewise for the other names that `Checkpoint::config` takes.
std::string config_file(std::string_view component);

}  // namespace tandem
