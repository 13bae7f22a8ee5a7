#include "models/qwen.h"

#include <algorithm>

namespace tandem {
namespace {

Value self_attention(const Scope& s, const QwenConfig& c, const Value& x, const Value& angles,
                     const std::optional<ScoreBias>& mask) {
  const auto project = [&](const char* layer, int64_t heads) {
    return linear(s[layer], x, heads * c.rope.head_width(), /*bias=*/false);
  };
  const Value query = rotary(s["q_norm"], project("q_proj", c.heads), angles, c.epsilon, c.rope.halves);
  const Value key = rotary(s["k_norm"], project("k_proj", c.key_heads), angles, c.epsilon, c.rope.halves);
  const Value mixed = attention(query, key, project("v_proj", c.key_heads), c.heads, /*causal=*/true, mask);
  return linear(s["o_proj"], mixed, c.width, /*bias=*/false);
}

Value mlp(const Scope& s, const QwenConfig& c, const Value& x) {
  const Value hidden = gated_linear({s["up_proj"]}, {s["gate_proj"]}, x, c.mlp_width, OpKind::Silu);
  return linear(s["down_proj"], scaled(s, hidden), c.width, /*bias=*/false);
}

/// transformers 5 keeps it among the "rope_parameters".
double read_theta(Config& config) {
  constexpr double kDefault = 10000;
  if (config.has("rope_scaling")) config.refuse("rope_scaling", "it must be null");
  if (!config.has("rope_parameters")) return config.number("rope_theta", kDefault);
  Config parameters = config.child("rope_parameters");
  parameters.choice("rope_type", {"default"});
  return parameters.number("rope_theta", kDefault);
}

}  // namespace

// As for CLIP, an unknown key is no error.
QwenConfig QwenConfig::read(Config config) {
  config.choice("model_type", {"qwen3"});
  config.choice("hidden_act", {"silu"});
  config.require("attention_bias", "false");
  config.require("use_sliding_window", "false");
  const int64_t heads = config.integer("num_attention_heads", 32);
  QwenConfig c{.vocabulary = config.integer("vocab_size", 151936),
               .width = config.integer("hidden_size", 4096),
               .mlp_width = config.integer("intermediate_size", 22016),
               .layers = config.integer("num_hidden_layers", 32, 2, 256),
               .heads = heads,
               .key_heads = config.integer("num_key_value_heads", heads),
               .epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6)),
               .rope = {{config.integer("head_dim", 128)}, read_theta(config), /*halves=*/true}};
  if (c.heads % c.key_heads != 0) config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  if (c.rope.head_width() % 2 != 0) config.refuse("head_dim", "it must be even");
  return c;
}

std::vector<Value> qwen_states(const Scope& s, const QwenConfig& c, const Value& embeddings, int64_t layers,
                               const std::optional<Value>& key_mask) {
  const Value angles = rotary_table(*s.builder, c.rope, {{.columns = embeddings.shape()[1], .column_axis = 0}});
  std::optional<ScoreBias> mask;
  if (key_mask) mask = {cast(*key_mask, s.precision.compute)};
  Value x = scaled(s, embeddings);
  std::vector<Value> states;
  for (int64_t i = 0; i < layers; ++i) {
    const Scope layer = s["model"]["layers"][i].as_block("Qwen3DecoderLayer");
    x = x + scaled(s, self_attention(layer["self_attn"], c, rms_norm(layer["input_layernorm"], x, c.epsilon), angles,
                                     mask));
    x = x + mlp(layer["mlp"], c, rms_norm(layer["post_attention_layernorm"], x, c.epsilon));
    states.push_back(x);
  }
  return states;
}

}  // namespace tandem
