// From the names in a request to opened files: checkpoints, adapters, LoRAs and embeddings. What it opened lately stays
// open while its files are unchanged.
#pragma once

#include <map>

#include "base/shared_cache.h"
#include "engine/options.h"
#include "families/families.h"
#include "weights/lora/lora.h"

namespace tandem {

/// "LoRA"
std::string_view name_of(ModelKind kind);

using Warnings = std::vector<std::string>;

class ModelLoader {
 public:
  explicit ModelLoader(const EngineOptions& options);

  /// Names are looked up, and folders scanned, once between calls of this.
  void refresh(const ResolvedFiles& files = {});

  /// The path or hub name behind each name in the request. Throws UnknownName for any that cannot be found.
  Aliases named_files(const Request& request);
  /// Throws an InputError unless an image encoder that fits the adapter is named or can be found.
  void check_image_encoder(const ImagePrompt& prompt) { image_encoder(prompt); }
  /// Fills in what the request leaves to this loader, and gives every file that it needs. With those, any other
  /// makes the same of it. Nothing is downloaded.
  Aliases resolve_files(Request& request, Warnings& warnings);
  /// The paths, or names on the hub, of all that it has of a kind.
  std::vector<std::string> list_paths(ModelKind kind);

  /// An empty name is the default model.
  std::shared_ptr<const Checkpoint> checkpoint(const std::string& name);
  /// What the model's NAME.tandem.json says, or else the model itself. Nothing is downloaded.
  const Request& model_defaults(const std::string& name);
  /// The request, with the model's defaults in place of what it leaves open.
  Request with_defaults(Request request);
  ModelParts parts(const Request& request);
  /// Null where the checkpoint is without weights.
  std::shared_ptr<const Lora> lora(const std::string& name, const std::shared_ptr<const Checkpoint>& checkpoint);
  /// Those that the request lists, and those under --models-dir that its prompts mention.
  Embeddings embeddings(const Request& request, Warnings& warnings);
  const InstantIdFiles& instantid(const std::string& name, bool needs_detection);

 private:
  /// A path, or a name on the hub, with a mark that changes when any of its files does.
  struct ResolvedPath {
    std::string path;
    size_t version = 0;

    auto operator<=>(const ResolvedPath&) const = default;
  };

  ResolvedPath resolve_path(std::string path) const;
  const ResolvedPath& find(ModelKind kind, const std::string& name);
  std::string look_up(ModelKind kind, std::string name);
  const ResolvedPath& model_path_of(const std::string& name);
  const std::vector<CatalogEntry>& listed(ModelKind kind);
  ModelParts::Shared network(ModelKind kind, const ResolvedPath& place);
  ResolvedPath image_encoder(const ImagePrompt& prompt);
  std::shared_ptr<const Embedding> embedding(const ResolvedPath& place, const std::string& word);

  EngineOptions engine_;
  Catalog catalog_;

  /// What `refresh` forgets.
  struct LookupCache {
    bool is_given = false;
    std::map<std::pair<ModelKind, std::string>, ResolvedPath> places;
    std::map<ModelKind, std::vector<CatalogEntry>> lists;
    std::string default_model;
    std::map<std::string, Request> defaults;
    std::map<std::pair<std::string, bool>, InstantIdFiles> instantid;
  } lookups_;

  SharedCache<ResolvedPath, const Checkpoint> checkpoints_{4};
  SharedCache<std::pair<ModelKind, ResolvedPath>, const Component> networks_{16};
  SharedCache<std::pair<ResolvedPath, std::shared_ptr<const Checkpoint>>, const Lora> loras_{2 * kMaxLoras};
  SharedCache<std::pair<ResolvedPath, std::string>, const Embedding> embeddings_{2 * kMaxEmbeddings};
};

}  // namespace tandem
