// From the names in a request to opened files: checkpoints, adapters, LoRAs and embeddings. What it opened lately stays
// open while its files are unchanged.
#pragma once

#include <map>

#include "base/shared_cache.h"
#include "engine/model.h"
#include "engine/options.h"
#include "weights/lora.h"

namespace tandem {

/// "LoRA"
std::string_view name_of(ModelKind kind);

using Warnings = std::vector<std::string>;

class Shelf {
 public:
  explicit Shelf(const EngineOptions& options);

  /// Names are looked up, and folders scanned, once between calls of this.
  void refresh(const GivenFiles& files = {});

  /// The path or hub name behind each name in the request. Throws UnknownName for any that cannot be found.
  Aliases named_files(const Request& request);
  /// Throws an InputError unless an image encoder that fits the adapter is named or can be found.
  void check_image_encoder(const ImagePrompt& prompt) { image_encoder(prompt); }
  /// Fills in what the request leaves to this shelf, and gives every file that it needs. With those, any other shelf
  /// makes the same of it. Nothing is downloaded.
  Aliases settle(Request& request, Warnings& warnings);
  /// The paths, or names on the hub, of all that it has of a kind.
  std::vector<std::string> stock(ModelKind kind);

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
  struct Place {
    std::string path;
    size_t mark = 0;

    auto operator<=>(const Place&) const = default;
  };

  Place place_of(std::string path) const;
  const Place& find(ModelKind kind, const std::string& name);
  std::string look_up(ModelKind kind, std::string name) const;
  const Place& model_place(const std::string& name);
  const std::vector<CatalogEntry>& listed(ModelKind kind);
  ModelParts::Shared network(ModelKind kind, const Place& place);
  Place image_encoder(const ImagePrompt& prompt);
  std::shared_ptr<const Embedding> embedding(const Place& place, const std::string& word);

  EngineOptions engine_;
  Catalog catalog_;

  /// What `refresh` forgets.
  struct Findings {
    bool is_given = false;
    std::map<std::pair<ModelKind, std::string>, Place> places;
    std::map<ModelKind, std::vector<CatalogEntry>> lists;
    std::string default_model;
    std::map<std::string, Request> defaults;
    std::map<std::pair<std::string, bool>, InstantIdFiles> instantid;
  } found_;

  SharedCache<Place, const Checkpoint> checkpoints_{4};
  SharedCache<std::pair<ModelKind, Place>, const Network> networks_{16};
  SharedCache<std::pair<Place, std::shared_ptr<const Checkpoint>>, const Lora> loras_{2 * kMaxLoras};
  SharedCache<std::pair<Place, std::string>, const Embedding> embeddings_{2 * kMaxEmbeddings};
};

}  // namespace tandem
