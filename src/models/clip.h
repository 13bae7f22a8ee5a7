// CLIP's two transformers, as transformers' CLIPTextModel and CLIPVisionModel. Tokens and patches come from the
// pipeline.
#pragma once

#include <vector>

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

/// What int32 `ids` [batch, positions] stand for, before their positions are added.
Value clip_tokens(const Scope& s, const ClipConfig& config, const Value& ids);

/// The hidden states before each of the layers. SDXL conditions on the last of them.
std::vector<Value> clip_states(const Scope& s, const ClipConfig& config, const Value& tokens);

/// The embedding of whole prompts, [n, width], from the last of `clip_states`.
/// `ends` is int32 [n, 1]: where each prompt's end-of-text token is, counting through the batch.
Value clip_sentence(const Scope& s, const ClipConfig& config, const Value& hidden, const Value& ends);
/// The same after its projection, [n, projection_width].
Value clip_pooled(const Scope& s, const ClipConfig& config, const Value& hidden, const Value& ends);

struct ClipVisionConfig {
  /// Its positions are the patches and one more. It has no vocabulary.
  ClipConfig transformer;
  int64_t image_side = 0;
  int64_t patch_side = 0;

  static ClipVisionConfig read(Config config);
};

/// The hidden state before the last layer. `patches` is [batch, patches, side * side * 3], each with colours last.
Value clip_image_hidden(const Scope& s, const ClipVisionConfig& config, const Value& patches);

/// The projected embedding of whole images, [batch, 1, projection_width], from `clip_image_hidden`'s result.
Value clip_image_pooled(const Scope& s, const ClipVisionConfig& config, const Value& hidden);

}  // namespace tandem
