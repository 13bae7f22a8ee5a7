#include "models/clip.h"

#include "graph/ops.h"

namespace tandem {
namespace {

Value self_attention(const Scope& s, const ClipConfig& c, const Value& x, bool causal) {
  const Value query = linear(s["q_proj"], x, c.width);
  const Value key = linear(s["k_proj"], x, c.width);
  const Value value = linear(s["v_proj"], x, c.width);
  return linear(s["out_proj"], attention(query, key, value, c.heads, causal), c.width);
}

Value mlp(const Scope& s, const ClipConfig& c, const Value& x) {
  const Value h = linear(s["fc1"], x, c.mlp_width);
  return linear(s["fc2"], c.quick_gelu ? quick_gelu(h) : gelu(h), c.width);
}

Value layer(const Scope& model, const ClipConfig& c, int64_t index, Value x, bool causal) {
  const Scope s = model["encoder"]["layers"][index].as_block("CLIPEncoderLayer");
  x = x + self_attention(s["self_attn"], c, layer_norm(s["layer_norm1"], x, c.epsilon), causal);
  return x + mlp(s["mlp"], c, layer_norm(s["layer_norm2"], x, c.epsilon));
}

// transformers writes dozens of keys for text generation into every config, and CLIP reads none of them. So this
// is the one config in which an unknown key is no error. `defaults` has the defaults of its class.
ClipConfig read_transformer(Config& config, const ClipConfig& defaults) {
  config.require("pruned_heads", "{}");
  const ClipConfig c{.width = config.integer("hidden_size", defaults.width),
                     .mlp_width = config.integer("intermediate_size", defaults.mlp_width),
                     .layers = config.integer("num_hidden_layers", 12, 1, 256),
                     .heads = config.integer("num_attention_heads", defaults.heads),
                     .projection_width = config.integer("projection_dim", 512),
                     .quick_gelu = config.choice("hidden_act", {"quick_gelu", "gelu"}) == "quick_gelu",
                     .epsilon = static_cast<float>(config.number("layer_norm_eps", 1e-5))};
  if (c.width % c.heads != 0) config.refuse("num_attention_heads", "it must divide hidden_size");
  return c;
}

Value positions(const Scope& embeddings, const ClipConfig& c) {
  return embeddings["position_embedding"].weight("weight", {c.positions, c.width}, embeddings.precision.compute);
}

}  // namespace

ClipConfig ClipConfig::read(Config config) {
  config.choice("model_type", {"clip_text_model"});
  ClipConfig c = read_transformer(config, {.width = 512, .mlp_width = 2048, .heads = 8});
  c.vocabulary = config.integer("vocab_size", 49408);
  c.positions = config.integer("max_position_embeddings", 77, 77, 77);
  return c;
}

ClipVisionConfig ClipVisionConfig::read(Config config) {
  config.choice("model_type", {"clip_vision_model"});
  config.require("num_channels", "3");
  ClipVisionConfig c{read_transformer(config, {.width = 768, .mlp_width = 3072, .heads = 12}),
                     config.integer("image_size", 224, 1, 1024), config.integer("patch_size", 32)};
  if (c.image_side % c.patch_side != 0) config.refuse("patch_size", "it must divide image_size");
  const int64_t across = c.image_side / c.patch_side;
  c.transformer.positions = across * across + 1;
  return c;
}

Value clip_tokens(const Scope& s, const ClipConfig& c, const Value& ids) {
  const Scope embeddings = s["text_model"]["embeddings"].as("CLIPTextEmbeddings");
  return embedding(embeddings["token_embedding"], ids, c.vocabulary, c.width);
}

std::vector<Value> clip_states(const Scope& s, const ClipConfig& c, const Value& tokens) {
  std::vector<Value> states = {tokens + positions(s["text_model"]["embeddings"], c)};
  for (int64_t i = 0; i + 1 < c.layers; ++i)
    states.push_back(layer(s["text_model"], c, i, states.back(), /*causal=*/true));
  return states;
}

Value clip_sentence(const Scope& s, const ClipConfig& c, const Value& hidden, const Value& ends) {
  const Value last = layer(s["text_model"], c, c.layers - 1, hidden, /*causal=*/true);
  const Value at_ends = gather(last.reshape({last.batch() * c.positions, c.width}), ends, last.dtype());
  return layer_norm(s["text_model"]["final_layer_norm"], at_ends, c.epsilon).reshape({ends.batch(), c.width});
}

Value clip_pooled(const Scope& s, const ClipConfig& c, const Value& hidden, const Value& ends) {
  return linear(s["text_projection"], clip_sentence(s, c, hidden, ends), c.projection_width, /*bias=*/false);
}

Value clip_image_hidden(const Scope& s, const ClipVisionConfig& config, const Value& patches) {
  const ClipConfig& c = config.transformer;
  const int64_t batch = patches.batch();
  const Scope model = s["vision_model"];
  const Scope embeddings = model["embeddings"].as("CLIPVisionEmbeddings");
  const Value rest = patch_conv(embeddings["patch_embedding"], patches, config.patch_side, c.width);
  const Value first = embeddings.weight("class_embedding", {c.width}, s.precision.compute);
  Value x = concat_tokens(first.broadcast({batch, 1, c.width}), rest) + positions(embeddings, c);
  x = layer_norm(model["pre_layrnorm"], x, c.epsilon);
  for (int64_t i = 0; i + 1 < c.layers; ++i) x = layer(model, c, i, x, /*causal=*/false);
  return x;
}

Value clip_image_pooled(const Scope& s, const ClipVisionConfig& config, const Value& hidden) {
  const ClipConfig& c = config.transformer;
  const Value last = layer(s["vision_model"], c, c.layers - 1, hidden, /*causal=*/false);
  const Value normed = layer_norm(s["vision_model"]["post_layernorm"], dense(last.slice(1, 0, 1)), c.epsilon);
  return linear(s["visual_projection"], normed, c.projection_width, /*bias=*/false);
}

}  // namespace tandem
