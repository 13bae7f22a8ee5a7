#include "models/image_projection.h"

namespace tandem {
namespace {

constexpr float kEpsilon = 1e-5F;
constexpr int64_t kHeadWidth = 64;

/// The learnt queries attend to the picture and to themselves.
Value perceiver_attention(const Scope& s, const ImageProjectionConfig& c, const Value& picture, const Value& queries) {
  const int64_t inner = c.heads * kHeadWidth;
  const Value seen = layer_norm(s["norm1"], picture, kEpsilon);
  const Value normed = layer_norm(s["norm2"], queries, kEpsilon);
  const Value query = linear(s["to_q"], normed, inner, /*bias=*/false);
  const Value pairs = linear(s["to_kv"], concat_tokens(seen, normed), 2 * inner, /*bias=*/false);
  const Value h = attention(query, pairs.slice(-1, 0, inner), pairs.slice(-1, inner, 2 * inner), c.heads);
  return linear(s["to_out"], h, c.width, /*bias=*/false);
}

Value feed_forward(const Scope& s, const ImageProjectionConfig& c, const Value& x) {
  const Value h = linear(s[1], layer_norm(s[0], x, kEpsilon), c.mlp_width, /*bias=*/false);
  return linear(s[3], gelu(h), c.width, /*bias=*/false);
}

Value resample(const Scope& s, const ImageProjectionConfig& c, const Value& embedding) {
  const Value picture = linear(s["proj_in"], embedding, c.width);
  const Value learnt = s.weight("latents", {1, c.tokens, c.width}, s.precision.compute);
  Value x = s.builder->variable(learnt.broadcast({picture.batch(), c.tokens, c.width}));
  for (int64_t i = 0; i < c.depth; ++i) {
    x = x + perceiver_attention(s["layers"][i][0].as_block("Attention"), c, picture, x);
    x = x + feed_forward(s["layers"][i][1], c, x);
  }
  return layer_norm(s["norm_out"], linear(s["proj_out"], x, c.context_width), kEpsilon);
}

}  // namespace

ImageProjectionConfig ImageProjectionConfig::read(Config config) {
  const bool resamples = config.choice("kind", {"linear", "resampler"}) == "resampler";
  return {.embedding_width = config.integer("embedding_width", 1),
          .context_width = config.integer("context_width", 1),
          .tokens = config.integer("tokens", 1, 1, 1024),
          .depth = resamples ? config.integer("depth", 1, 1, 64) : 0,
          .width = config.integer("width", 1),
          .heads = config.integer("heads", 1),
          .mlp_width = config.integer("mlp_width", 1)};
}

Value project_image(const Scope& s, const ImageProjectionConfig& c, const Value& embedding) {
  if (c.resamples()) return resample(s, c, embedding);
  const Value tokens = linear(s["proj"], embedding, c.tokens * c.context_width);
  return layer_norm(s["norm"], tokens.reshape({embedding.batch(), c.tokens, c.context_width}), kEpsilon);
}

}  // namespace tandem
