// The networks that enlarge a picture: ESRGAN's RRDBNet, and Real-ESRGAN's compact SRVGGNet. Layers have the names that
// Real-ESRGAN gives them.
#pragma once

#include "base/config.h"
#include "graph/builder.h"

namespace tandem {

struct UpscalerConfig {
  bool is_compact = false;
  int64_t width = 0;
  /// An RRDBNet's blocks, or the convolutions between a compact network's first and last.
  int64_t depth = 0;
  /// The channels that each layer of a dense block adds.
  int64_t growth = 0;
  /// Of the result against the picture.
  int scale = 1;
  /// The network takes squares of this side as one pixel.
  int input_patch = 1;

  /// Each pixel that it gives is a square of this side, which is then added to the picture's own pixel.
  int output_patch() const { return is_compact ? scale : 1; }

  static UpscalerConfig read(Config config);
};

/// From [1, height, width, colours and places in a square], with values from 0 to 1, to the same.
Value upscaler(const Scope& s, const UpscalerConfig& config, const Value& pixels);

}  // namespace tandem
