// The text encoders and the VAE that a transformer needs, where they are files of their own: whether one fits, and
// which of those on the disk to take.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "weights/checkpoint/text_encoders.h"

namespace tandem {

struct NeededPart {
  /// Empty for the VAE.
  std::optional<EncoderKind> encoder;
  /// An encoder's hidden size, or the VAE's latent channels.
  int64_t width;
  /// Whether the VAE is FLUX.2's, which normalises its latents.
  bool has_batch_norm = false;

  std::string component() const { return encoder ? component_of(*encoder) : "vae"; }
  /// "a T5 encoder of width 4096"
  std::string description() const;
  bool operator==(const NeededPart&) const = default;
};

/// What the transformer of this config takes.
std::vector<NeededPart> needed_parts(Architecture architecture, Config transformer);

/// What a part is, in the same terms.
NeededPart describe_part(std::optional<EncoderKind> encoder, const Component& part);

struct FoundPart {
  std::filesystem::path path;
  Component part;
};

/// One for each of `needs`, from around the `model`'s file and then under `options.models_dirs`. Of several that fit,
/// it takes the one in the widest type, and then the first by folder and name. Any that is missing makes an InputError
/// that says which file to get.
std::vector<FoundPart> find_parts(const std::vector<NeededPart>& needs, const std::filesystem::path& model,
                                  const CheckpointOptions& options);

}  // namespace tandem
