// What an Engine is given: the model, the devices and the rules of placement, and then batches of requests.
// Values are text as people type it, so that every front end gets the same spellings and the same errors.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "request/request.h"
#include "weights/catalog/catalog.h"
#include "weights/checkpoint/checkpoint.h"

namespace tandem {

struct HardwareOptions {
  /// "0,1", "all" or "cpu". Empty is every GPU, or the CPU where there is none.
  std::string devices;
  std::string slices;
  std::string link_limit;
  /// "6GiB", or "0=10GiB,1=6GiB,cpu=16GiB".
  std::string max_memory;
  /// Simulated cards in place of real ones, for planning only.
  std::string simulated;
  /// Devices that have failed, to be left out whatever the rest says.
  std::vector<int> without;
};

struct PlacementOptions {
  std::string mode;
  /// JSON, a file, or one of accelerate's names.
  std::string device_map;
  int group_size = 0;
  std::vector<std::string> no_split;
  std::string balance;
};

/// Images that use the weights already loaded may pass the one whose turn it is, but only so many in a row.
constexpr int kMaxOvertakes = 7;

constexpr std::string_view kDefaultModel = "stabilityai/stable-diffusion-xl-base-1.0";

/// Names that stand for a path, or for a name on the hub.
using Aliases = std::map<std::pair<ModelKind, std::string>, std::string>;

/// All the files of a request that the server has resolved. The engine then looks for no others.
using ResolvedFiles = std::optional<Aliases>;

struct BatchRequest {
  /// Their images are numbered through, each request having `count` of them.
  std::vector<Request> requests;
  /// Where each was written, such as "prompts.txt:3", for errors. It may be empty.
  std::vector<std::string> origins;
  ResolvedFiles files;
  bool previews = false;
};

struct EngineOptions {
  /// Its `model` is for requests that name none. Empty is the one that `default_model` picks.
  CheckpointOptions checkpoint;
  std::vector<std::string> models_dirs;
  /// If set, no name is a path: it is looked up here, and then under `models_dirs`. Attachments are not its business.
  std::optional<Aliases> aliases;
  /// Empty is fp16 on a GPU, and on the CPU fp32 with the weights held as the checkpoint has them.
  std::string precision;
  HardwareOptions hardware;
  PlacementOptions placement;
  /// Empty is a folder in the user's cache.
  std::string offload_folder;
  /// Whether engines of one model in this process keep one copy of the weights that they stream.
  bool shares_host_weights = false;

  Catalog catalog() const { return Catalog({models_dirs.begin(), models_dirs.end()}); }
};

}  // namespace tandem
