// Which of a component's files hold its weights, among variants and shards. It works from names and index files, so
// it serves a folder and a hub repository alike, and opens no weights.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace tandem {

/// The limit on a config, an index or a tokenizer's file.
constexpr int64_t kMaxCheckpointText = 16 * kMiB;

/// The files that a model has, some of which may not be on this disk yet.
struct Listing {
  /// A file's path as the user knows it, for messages.
  std::string describe(const std::string& file) const { return origin / file; }
  /// A config or an index, fetched if need be.
  std::string read(const std::string& file) const;

  /// The folder or the hub name.
  std::filesystem::path origin;
  std::filesystem::path folder;
  /// Such as "unet/config.json".
  std::set<std::string> files;
  /// Brings a file into `folder`.
  std::function<void(const std::string& file)> fetch = [](const std::string&) {};
};

/// One network of a model.
struct Part {
  /// Such as "unet" or "image_encoder". It tells which library named the files.
  std::string component;
  /// Within the model's folder, and empty for that folder itself.
  std::filesystem::path folder;
};

struct WeightFiles {
  /// Empty for plain names.
  std::string variant;
  /// Every shard that there should be, whether or not it is listed.
  std::vector<std::string> files;
};

/// "unet/diffusion_pytorch_model.safetensors"
std::string plain_weight_file(const Part& part);

/// Whether it is named as diffusers and transformers name the weights beside a config.
bool has_standard_stem(const std::filesystem::path& file);

/// Takes the `wanted` variant, else plain files. With none wanted it takes fp16, else plain files, else the only
/// variant. It looks at .bin files only where there are no safetensors. Empty where the part has no weights at all;
/// an InputError where it has only other variants.
std::optional<WeightFiles> choose_weights(const Listing& listing, const Part& part, const std::string& wanted);

}  // namespace tandem
