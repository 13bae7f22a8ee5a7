// The part of an IP-Adapter, or of InstantID, that turns an embedding of a picture into tokens for the UNet. Its
// tensors have their authors' names.
#pragma once

#include "base/config.h"
#include "graph/ops.h"

namespace tandem {

struct ImageProjectionConfig {
  int64_t embedding_width = 0;
  int64_t context_width = 0;
  int64_t tokens = 0;
  /// The rest is for a Resampler, as in the Plus forms and InstantID. The plain form has a depth of 0.
  int64_t depth = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t mlp_width = 0;

  bool resamples() const { return depth > 0; }

  static ImageProjectionConfig read(Config config);
};

/// [batch, tokens, context_width], from [batch, n, embedding_width]. Only a Resampler takes an n above 1.
Value project_image(const Scope& s, const ImageProjectionConfig& config, const Value& embedding);

}  // namespace tandem
