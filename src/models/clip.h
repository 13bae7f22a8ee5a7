// CLIP's text transformer, as transformers' CLIPTextModel. Tokens come from the pipeline.
#pragma once

#include "base/config.h"
#include "graph/builder.h"

namespace tandem {

struct ClipConfig {
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t projection_width = 0;
  bool quick_gelu = false;
  float epsilon = 0;

  static ClipConfig read(Config config);
};

/// The hidden state before the last layer, which is what SDXL conditions on. `ids` is int32 [batch, positions].
Value clip_hidden(const Scope& s, const ClipConfig& config, const Value& ids);

/// The projected embedding of whole prompts, [n, projection_width], from `clip_hidden`'s result.
/// `ends` is int32 [n, 1]: where each prompt's end-of-text token is, counting through the batch.
Value clip_pooled(const Scope& s, const ClipConfig& config, const Value& hidden, const Value& ends);

}  // namespace tandem
