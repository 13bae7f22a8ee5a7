#include "models/t5.h"

#include <algorithm>
#include <cmath>

#include "graph/ops.h"

namespace tandem {
namespace {

/// Half the buckets are for each direction. Of those, half are for one distance each, and the rest grow
/// logarithmically.
int32_t bucket_of(const T5Config& c, int64_t key_less_query) {
  const int64_t half = c.buckets / 2;
  const int64_t exact = half / 2;
  const int64_t distance = std::abs(key_less_query);
  const auto ratio = [&](int64_t far) { return static_cast<double>(far) / static_cast<double>(exact); };
  int64_t bucket = distance;
  if (distance >= exact) {
    // In fp32, as transformers has it, since some distances lie exactly on a boundary.
    const float part =
        static_cast<float>(std::log(ratio(distance))) / static_cast<float>(std::log(ratio(c.max_distance)));
    bucket = std::min(half - 1, exact + static_cast<int64_t>(part * static_cast<float>(half - exact)));
  }
  return static_cast<int32_t>(bucket + (key_less_query > 0 ? half : 0));
}

ScoreBias position_bias(const Scope& s, const T5Config& c, int64_t tokens) {
  const int64_t distances = 2 * tokens - 1;
  const Value buckets = s.builder->constant({1, distances}, [=] {
    std::vector<int32_t> values;
    for (int64_t distance = 1 - tokens; distance < tokens; ++distance) values.push_back(bucket_of(c, distance));
    return values;
  });
  return {embedding(s, buckets, c.buckets, c.heads).reshape({distances, c.heads}), /*relative=*/true};
}

Value self_attention(const Scope& s, const T5Config& c, const Value& x, const ScoreBias& bias) {
  const auto project = [&](const char* layer) { return linear(s[layer], x, c.heads * c.head_width, /*bias=*/false); };
  // T5 does not divide its scores by the root of a head's width.
  const Value query = times(project("q"), std::sqrt(static_cast<float>(c.head_width)));
  const Value key = project("k");
  return linear(s["o"], attention(query, key, project("v"), c.heads, /*causal=*/false, bias), c.width, /*bias=*/false);
}

Value feed_forward(const Scope& s, const T5Config& c, const Value& x) {
  const Value hidden = gated_linear({s["wi_1"]}, {s["wi_0"]}, x, c.mlp_width, OpKind::TanhGelu);
  return linear(s["wo"], scaled(s, hidden), c.width, /*bias=*/false);
}

}  // namespace

// As for CLIP, an unknown key is no error.
T5Config T5Config::read(Config config) {
  config.choice("model_type", {"t5"});
  if (config.text("feed_forward_proj", "relu") != "gated-gelu")
    config.refuse("feed_forward_proj", "expected gated-gelu");
  const T5Config c{.vocabulary = config.integer("vocab_size", 32128),
                   .width = config.integer("d_model", 512),
                   .mlp_width = config.integer("d_ff", 2048),
                   .layers = config.integer("num_layers", 6, 1, 256),
                   .heads = config.integer("num_heads", 8),
                   .head_width = config.integer("d_kv", 64),
                   .buckets = config.integer("relative_attention_num_buckets", 32, 4),
                   .max_distance = config.integer("relative_attention_max_distance", 128),
                   .epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-6))};
  if (c.max_distance <= c.buckets / 4)
    config.refuse("relative_attention_max_distance", "it is too small for the buckets");
  return c;
}

Value t5(const Scope& s, const T5Config& c, const Value& embeddings) {
  const Scope encoder = s["encoder"];
  const Scope first = encoder["block"][0]["layer"][0]["SelfAttention"];
  const ScoreBias bias = position_bias(first["relative_attention_bias"], c, embeddings.shape()[1]);
  Value x = scaled(s, embeddings);
  for (int64_t i = 0; i < c.layers; ++i) {
    const Scope layers = encoder["block"][i].as_block("T5Block")["layer"];
    const auto normed = [&](int64_t layer) { return rms_norm(layers[layer]["layer_norm"], x, c.epsilon); };
    x = x + scaled(s, self_attention(layers[0]["SelfAttention"], c, normed(0), bias));
    x = x + feed_forward(layers[1]["DenseReluDense"], c, normed(1));
  }
  return rms_norm(encoder["final_layer_norm"], x, c.epsilon);
}

}  // namespace tandem
