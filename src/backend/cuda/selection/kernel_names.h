// The names of the kernels that compete for matmuls and attention. It needs no CUDA.
#pragma once

#include <string>
#include <vector>

#include "backend/cuda/kernels/matmul/mma_tiles.h"
#include "graph/capabilities.h"

namespace tandem::cuda {

/// Those that a card of this compute capability has.
inline std::vector<std::string> kernel_names(int capability) {
  std::vector<std::string> names = {"flash-128", "flash-64", "chunked", "cublas-1", "cublas-2", "cudnn"};
  for (const MmaTile& tile : kMmaTiles) names.push_back(tile.name());
  if (capability >= kAmpere) names.emplace_back("few-keys");
  if (capability == kHopper) {
    names.insert(names.end(), {"cudnn-attention", "hopper-attention", "hopper-128x160", "hopper-128x160-turns",
                               "hopper-256x160", "hopper-128x256", "hopper-128x128-turns", "hopper-256x128",
                               "hopper-128x160-turns-patch", "hopper-256x160-patch", "hopper-128x128-turns-patch"});
  }
  return names;
}

}  // namespace tandem::cuda
