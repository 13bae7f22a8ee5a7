// How an Engine is set up: the model, the devices and the rules of placement. What to draw is a Request's business.
// Values are text as people type it, so that every front end gets the same spellings and the same errors.
#pragma once

#include <string>
#include <vector>

#include "weights/checkpoint.h"

namespace tandem {

struct HardwareOptions {
  /// "0,1", "all" or "cpu". Empty is every GPU, or the CPU where there is none.
  std::string devices;
  std::string slices;
  std::string link_limit;
  /// "6GiB", or "0=10GiB,1=6GiB,cpu=16GiB".
  std::string max_memory;
  /// Imagined cards in place of real ones, for planning only.
  std::string imagined;
};

struct PlacementOptions {
  std::string mode;
  /// JSON, a file, or one of accelerate's names.
  std::string device_map;
  int group_size = 0;
  std::vector<std::string> no_split;
  std::string balance;
};

struct EngineOptions {
  CheckpointOptions checkpoint{.model = "stabilityai/stable-diffusion-xl-base-1.0"};
  /// Empty is fp16 on a GPU, and on the CPU fp32 with the weights held as the checkpoint has them.
  std::string precision;
  HardwareOptions hardware;
  PlacementOptions placement;
  /// Empty is a folder in the user's cache.
  std::string offload_folder;
};

}  // namespace tandem
