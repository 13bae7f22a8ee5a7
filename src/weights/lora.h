// A LoRA's file in any of its spellings, matched against a model. It reads headers and alphas, and no weights.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "weights/lora_patch.h"

namespace tandem {

class Lora {
 public:
  /// Matches every key and shape against the "unet.", "text_encoder." and "text_encoder_2." tensors of `model`, and
  /// warns once of keys that match nothing. A file of which nothing matches, one for another family of models, one of
  /// an unknown algorithm, and a shape that does not fit are InputErrors.
  Lora(const std::filesystem::path& file, const TensorMap& model);

  /// By the name of the model's tensor: "unet.conv_in.weight".
  const std::map<std::string, LoraPatch>& patches() const { return patches_; }
  /// The file's keys that have no effect.
  const std::vector<std::string>& unmatched() const { return unmatched_; }

 private:
  std::map<std::string, LoraPatch> patches_;
  std::vector<std::string> unmatched_;
};

}  // namespace tandem
