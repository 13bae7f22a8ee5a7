// What a front end must know of a model before it can read a request for it. It comes from the model's own headers and
// configs: no text encoder or VAE is looked for, and nothing is downloaded.
#pragma once

#include <string>
#include <vector>

#include "weights/checkpoint/separate_parts.h"

namespace tandem {

struct ModelTraits {
  Architecture architecture = Architecture::Sdxl;
  /// Whether it is shown its guidance in place of CFG, as FLUX.1-dev is.
  bool embeds_guidance = false;
  /// For a single file that does not say whether it is distilled.
  bool lacks_type = false;
  /// The text encoders and the VAE that a transformer takes.
  std::vector<NeededPart> parts;

  bool is_sdxl() const { return architecture == Architecture::Sdxl; }
  /// What the sides of its pictures are multiples of.
  int side_multiple() const;
};

/// A name on the hub stands for its cached snapshot, if there is one. Any other path stands for itself.
std::filesystem::path local_copy_of(const std::string& path);

/// Thread-safe, and remembered while the files are unchanged. A model that is still to be downloaded is judged by its
/// name. One that cannot be read counts as SDXL, and whoever opens it says what is wrong.
ModelTraits model_traits(const std::string& path, const std::string& variant);

}  // namespace tandem
