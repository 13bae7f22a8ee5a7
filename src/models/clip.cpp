#include "models/clip.h"

#include "graph/ops.h"

namespace tandem {
namespace {

Value self_attention(const Scope& s, const ClipConfig& c, const Value& x) {
  const Value query = linear(s["q_proj"], x, c.width);
  const Value key = linear(s["k_proj"], x, c.width);
  const Value value = linear(s["v_proj"], x, c.width);
  return linear(s["out_proj"], attention(query, key, value, c.heads, /*causal=*/true), c.width);
}

Value mlp(const Scope& s, const ClipConfig& c, const Value& x) {
  const Value h = linear(s["fc1"], x, c.mlp_width);
  return linear(s["fc2"], c.quick_gelu ? quick_gelu(h) : gelu(h), c.width);
}

Value layer(const Scope& model, const ClipConfig& c, int64_t index, Value x) {
  const Scope s = model["encoder"]["layers"][index].as("CLIPEncoderLayer");
  x = x + self_attention(s["self_attn"], c, layer_norm(s["layer_norm1"], x, c.epsilon));
  return x + mlp(s["mlp"], c, layer_norm(s["layer_norm2"], x, c.epsilon));
}

}  // namespace

// transformers writes dozens of keys for text generation into every config, and CLIP reads none of them. So this
// is the one config in which an unknown key is no error.
ClipConfig ClipConfig::read(Config config) {
  config.choice("model_type", {"clip_text_model"});
  config.require("pruned_heads", "{}");
  const ClipConfig c{.vocabulary = config.integer("vocab_size", 49408),
                     .positions = config.integer("max_position_embeddings", 77, 77, 77),
                     .width = config.integer("hidden_size", 512),
                     .mlp_width = config.integer("intermediate_size", 2048),
                     .layers = config.integer("num_hidden_layers", 12, 1, 256),
                     .heads = config.integer("num_attention_heads", 8),
                     .projection_width = config.integer("projection_dim", 512),
                     .quick_gelu = config.choice("hidden_act", {"quick_gelu", "gelu"}) == "quick_gelu",
                     .epsilon = static_cast<float>(config.number("layer_norm_eps", 1e-5))};
  if (c.width % c.heads != 0) config.refuse("num_attention_heads", "it must divide hidden_size");
  return c;
}

Value clip_hidden(const Scope& s, const ClipConfig& c, const Value& ids) {
  const Scope embeddings = s["text_model"]["embeddings"].as("CLIPTextEmbeddings");
  Value x = embedding(embeddings["token_embedding"], ids, c.vocabulary, c.width) +
            embeddings["position_embedding"].weight("weight", {c.positions, c.width}, s.precision.compute);
  for (int64_t i = 0; i + 1 < c.layers; ++i) x = layer(s["text_model"], c, i, x);
  return x;
}

Value clip_pooled(const Scope& s, const ClipConfig& c, const Value& hidden, const Value& ends) {
  const Value last = layer(s["text_model"], c, c.layers - 1, hidden);
  const Value at_ends = gather(last.reshape({last.batch() * c.positions, c.width}), ends, last.dtype());
  const Value normed = layer_norm(s["text_model"]["final_layer_norm"], at_ends, c.epsilon);
  return linear(s["text_projection"], normed.reshape({ends.batch(), c.width}), c.projection_width, /*bias=*/false);
}

}  // namespace tandem
