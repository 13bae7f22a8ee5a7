// From the names in a request to paths, or names on the hub. It opens no model.
#pragma once

#include <map>

#include "engine/options.h"
#include "weights/adapters/component.h"

namespace tandem {

/// "LoRA"
std::string_view name_of(ModelKind kind);

/// The folders near an IP-Adapter in which its authors keep image encoders.
std::vector<std::string> encoders_beside(const std::filesystem::path& adapter);

/// Where the text encoders and VAEs of the options' own models are looked for, beside --models-dir.
std::vector<std::filesystem::path> roots_around_aliases(const EngineOptions& options);

/// A path, or a name on the hub, with a hash that changes when any of its files does.
struct ResolvedPath {
  std::string path;
  size_t version = 0;

  auto operator<=>(const ResolvedPath&) const = default;
};

class ModelResolver {
 public:
  explicit ModelResolver(const EngineOptions& options);

  /// Names are looked up, and folders scanned, once between calls of this.
  void refresh(const ResolvedFiles& files = {});
  bool has_given_files() const { return lookups_.is_given; }

  /// Throws UnknownName.
  const ResolvedPath& find(ModelKind kind, const std::string& name);
  /// An empty name is the default model.
  const ResolvedPath& model_path_of(const std::string& name);
  ResolvedPath resolve_path(std::string path) const;
  const InstantIdFiles& instantid(const std::string& name, bool needs_detection);
  /// What each name in the request stands for.
  Aliases named_files(const Request& request);

  /// What is under --models-dir, or among the given files.
  const std::vector<CatalogEntry>& listed(ModelKind kind);
  /// Those, whatever else the options name of this kind, and the parts that lie beside models and adapters.
  std::vector<std::string> list_paths(ModelKind kind);

 private:
  std::string look_up(ModelKind kind, std::string name);

  EngineOptions options_;
  Catalog catalog_;
  /// What `refresh` forgets.
  struct LookupCache {
    bool is_given = false;
    std::map<std::pair<ModelKind, std::string>, ResolvedPath> paths;
    std::map<ModelKind, std::vector<CatalogEntry>> lists;
    std::string default_model;
    std::map<std::pair<std::string, bool>, InstantIdFiles> instantid;
  } lookups_;
};

}  // namespace tandem
