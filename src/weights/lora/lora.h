// A LoRA's file in any of its spellings, matched against a model. It reads headers and alphas, and no weights.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "weights/adapters/component.h"
#include "weights/lora/patch.h"

namespace tandem {

class Lora {
 public:
  /// Matches every key and shape against the denoiser's and the text encoders' tensors of `model`. These are
  /// InputErrors: a file of which nothing matches, or some of the denoiser's weights do not; one for another family of
  /// models, or of an unknown algorithm; a change to a table of T5 or Qwen; and a shape that does not fit.
  Lora(const std::filesystem::path& file, const TensorMap& model);

  /// By the name of the model's tensor: "unet.conv_in.weight".
  const std::map<std::string, LoraPatch>& patches() const { return patches_; }
  /// The file's keys that have no effect.
  const std::vector<std::string>& unmatched() const { return unmatched_; }
  /// A sentence about those keys. Empty where there are none.
  const std::string& warning() const { return warning_; }
  /// The textual inversions that come in the file, by their words.
  const std::map<std::string, TextEmbedding>& embeddings() const { return embeddings_; }

 private:
  void add_patches(std::map<std::string, LoraPatch> patches, const std::filesystem::path& file);
  void read_embeddings(const TensorMap& bundled, const std::filesystem::path& file);

  std::map<std::string, LoraPatch> patches_;
  std::vector<std::string> unmatched_;
  std::string warning_;
  std::map<std::string, TextEmbedding> embeddings_;
};

/// Throws an InputError for a file that is no LoRA for any family that Tandem runs, as far as its keys show.
void check_lora(const TensorFile& stored, const std::filesystem::path& file);

/// What A1111 also calls it in a prompt. Empty where its trainer left no name.
std::string lora_alias(const TensorFile& stored);

}  // namespace tandem
