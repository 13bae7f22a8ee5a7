// From the names in a request to opened files: checkpoints, adapters, LoRAs and embeddings. What it opened lately stays
// open while its files are unchanged.
#pragma once

#include <map>
#include <set>

#include "base/shared_cache.h"
#include "engine/model.h"
#include "engine/options.h"
#include "weights/lora.h"

namespace tandem {

/// "LoRA"
std::string_view name_of(ModelKind kind);

class Shelf {
 public:
  explicit Shelf(const EngineOptions& options);

  /// Names are looked up, and folders scanned, once between calls of this.
  void refresh(const GivenFiles& files = {});

  /// Throws UnknownName for any that cannot be found. It opens nothing.
  void check_names(const Request& request);
  /// Fills in what the request leaves to this shelf, and gives every file that it needs. With those, any other shelf
  /// makes the same of it. Nothing is downloaded.
  Aliases settle(Request& request);
  /// The paths, or names on the hub, of all that it has of a kind.
  std::vector<std::string> stock(ModelKind kind);

  /// An empty name is the default model.
  std::shared_ptr<const Checkpoint> checkpoint(const std::string& name);
  /// The request, with what the checkpoint's NAME.tandem.json says in place of what it leaves open.
  Request with_defaults(Request request, const Checkpoint& checkpoint);
  ModelParts parts(const Request& request);
  /// Null where the checkpoint is without weights.
  std::shared_ptr<const Lora> lora(const std::string& name, const std::shared_ptr<const Checkpoint>& checkpoint);
  /// Those that the request lists, and those under --models-dir that its prompts mention.
  Embeddings embeddings(const Request& request);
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
  Aliases named_files(const Request& request);
  const std::vector<CatalogEntry>& listed(ModelKind kind);
  ModelParts::Shared network(ModelKind kind, const Place& place);
  Place image_encoder(const ImagePrompt& prompt);
  std::shared_ptr<const Embedding> embedding(const Place& place, const std::string& word);

  CheckpointOptions options_;
  std::optional<Aliases> aliases_;
  Catalog catalog_;

  /// What `refresh` forgets.
  struct Findings {
    bool is_given = false;
    std::map<std::pair<ModelKind, std::string>, Place> places;
    std::map<ModelKind, std::vector<CatalogEntry>> lists;
    std::map<std::filesystem::path, Request> defaults;
    std::map<std::pair<std::string, bool>, InstantIdFiles> instantid;
    std::set<std::string> passed_over;
  } found_;

  SharedCache<Place, const Checkpoint> checkpoints_{4};
  SharedCache<std::pair<ModelKind, Place>, const Network> networks_{16};
  SharedCache<std::pair<Place, std::shared_ptr<const Checkpoint>>, const Lora> loras_{2 * kMaxLoras};
  SharedCache<std::pair<Place, std::string>, const Embedding> embeddings_{2 * kMaxEmbeddings};
};

}  // namespace tandem
