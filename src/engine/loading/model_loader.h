// Opens the files that a request names: checkpoints, adapters, LoRAs and embeddings. What it opened lately stays
// open while its files are unchanged.
#pragma once

#include <map>

#include "base/shared_cache.h"
#include "engine/loading/model_resolver.h"
#include "engine/loading/model_traits.h"
#include "families/families.h"
#include "vision/face_detector.h"
#include "weights/lora/lora.h"

namespace tandem {

using Warnings = std::vector<std::string>;

class ModelLoader {
 public:
  explicit ModelLoader(const EngineOptions& options);

  ModelResolver& resolver() { return resolver_; }

  /// From here on it sees files that have been added or replaced.
  void refresh(const ResolvedFiles& files = {});

  /// Throws an InputError unless an image encoder that fits the adapter is named or can be found.
  void check_image_encoder(const ImagePrompt& prompt) { image_encoder(prompt); }
  /// Fills in what the request leaves to this loader, and gives every file that it needs. With those, any other
  /// makes the same of it. Nothing is downloaded.
  Aliases resolve_files(Request& request, Warnings& warnings);

  /// An empty name is the default model.
  ModelTraits traits(const std::string& model);
  /// Whether a VAE or a text encoder has the shape that the model takes. One that cannot be read here is taken to.
  bool fits(ModelKind kind, const std::string& name, const ModelTraits& model);
  /// The request's model. One that is not SDXL has the request's text encoders and VAE in place of its own.
  std::shared_ptr<const Checkpoint> checkpoint(const Request& request);
  /// What the model's NAME.tandem.json says, or else the model itself. Nothing is downloaded.
  const Request& model_defaults(const Request& request);
  /// The request, with the model's defaults in place of what it leaves open.
  Request with_defaults(Request request);
  /// By the request's seed, from the files under --models-dir. Returns whether there was any.
  bool expand_wildcards(Request& request);
  ModelParts parts(const Request& request);
  ModelParts::Shared upscaler(const std::string& name);
  std::shared_ptr<const FaceDetector> face_detector();
  /// Null where the checkpoint is without weights.
  std::shared_ptr<const Lora> lora(const std::string& name, const std::shared_ptr<const Checkpoint>& checkpoint);
  /// Those that the request lists, and those under --models-dir that its prompts mention.
  Embeddings embeddings(const Request& request, Warnings& warnings);

 private:
  /// The parts that were found for a model when it was last opened.
  struct FoundParts {
    /// It changes when any of them does.
    int64_t generation = 0;
    std::vector<ResolvedPath> files;
  };

  /// The model, then any VAE, and then any text encoders.
  std::vector<ResolvedPath> files_of_checkpoint(const Request& request);
  void add_found_parts(const Request& request, Aliases& files);
  ModelParts::Shared component(ModelKind kind, const ResolvedPath& file);
  ResolvedPath image_encoder(const ImagePrompt& prompt);
  std::shared_ptr<const Embedding> embedding(const ResolvedPath& file, const std::string& word);

  CheckpointOptions options_;
  ModelResolver resolver_;
  std::map<std::string, Request> defaults_;
  std::map<ResolvedPath, std::vector<std::string>> wildcards_;
  std::shared_ptr<const FaceDetector> face_detector_;

  int64_t generations_ = 0;
  LruCache<std::vector<ResolvedPath>, FoundParts> found_parts_{64};
  /// By the generation of their parts.
  SharedCache<int64_t, const Checkpoint> checkpoints_{4};
  SharedCache<std::pair<ModelKind, ResolvedPath>, const Component> components_{16};
  SharedCache<std::pair<ResolvedPath, std::shared_ptr<const Checkpoint>>, const Lora> loras_{2 * kMaxLoras};
  SharedCache<std::pair<ResolvedPath, std::string>, const Embedding> embeddings_{2 * kMaxEmbeddings};
};

}  // namespace tandem
