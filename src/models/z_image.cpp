#include "models/z_image.h"

#include <algorithm>

namespace tandem {
namespace {

constexpr int64_t kMaxTimeWidth = 256;
constexpr float kHeadEpsilon = 1e-5F;

/// The embedded times, [calls, channels], and which of them this call has.
struct Conditions {
  Value table;
  Timesteps time;
};

Value constant(const Scope& s, float value) {
  return s.builder->constant({1}, [=] { return std::vector{value}; });
}

Value self_attention(const Scope& s, const ZImageConfig& c, const Value& x, const Value& angles) {
  const auto project = [&](const char* layer) { return linear(s[layer], x, c.width, /*bias=*/false); };
  // Values and keys come first, so that bands of rows send them while they compute the rest.
  const Value value = scaled(s, project("to_v"));
  const Value key = rotary(s["norm_k"], project("to_k"), angles, kHeadEpsilon);
  const Value query = rotary(s["norm_q"], project("to_q"), angles, kHeadEpsilon);
  return linear(s["to_out"][0], attention(query, key, value, c.heads), c.width, /*bias=*/false);
}

Value feed_forward(const Scope& s, const ZImageConfig& c, const Value& x) {
  const Value hidden = gated_linear({s["w3"]}, {s["w1"]}, x, c.width * 8 / 3, OpKind::Silu);
  return linear(s["w2"], scaled(s, hidden), c.width, /*bias=*/false);
}

/// A block has an RMSNorm before and after each branch. Their weights are multiplied by one more than a scale, and by
/// the tanh of a gate.
Value block(const Scope& s, const ZImageConfig& c, Value x, const Value& angles, const Conditions* conditions) {
  s.as_block("ZImageTransformerBlock");
  constexpr std::array kNorms = {"attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2"};
  const Value table =
      conditions != nullptr ? linear(s["adaLN_modulation"][0], conditions->table, 4 * c.width) : Value();
  const auto norm = [&](int64_t index, const Value& h) {
    const Scope layer = s[kNorms.at(index)];
    if (conditions == nullptr) return rms_norm(layer, h, c.epsilon);
    const Value weight = layer.weight("weight", {c.width}, s.precision.compute);
    const Value by = table.slice(-1, index * c.width, (index + 1) * c.width);
    const Value scale = index % 2 == 0 ? by * weight + weight : tanh(by) * weight;
    return rms_norm(layer, h, {conditions->time.current(scale)}, c.epsilon);
  };
  x = x + scaled(s, norm(1, self_attention(s["attention"], c, norm(0, x), angles)));
  return x + scaled(s, norm(3, feed_forward(s["feed_forward"], c, norm(2, x))));
}

Conditions embed_time(const Scope& s, const ZImageConfig& c, const Timesteps& time) {
  constexpr int64_t kHiddenWidth = 1024;
  // It counts time from noise to the image.
  const Value features = time_features(s, times(time.all, -1) + constant(s, 1000));
  const Value hidden = silu(linear(s["mlp"][0], features, kHiddenWidth));
  return {linear(s["mlp"][2], hidden, std::min(c.width, kMaxTimeWidth)), time};
}

Value pad_token(const Scope& s, const ZImageConfig& c, const char* name) {
  Value token = s.weight(name, {1, c.width}, s.precision.compute, s.precision.scale);
  token.scale = s.precision.scale;
  return token;
}

Value embed_caption(const Scope& s, const ZImageConfig& c, const ZImageInputs& in) {
  const Scope embedder = s["cap_embedder"].unquantised();
  const Value words = scaled(s, linear(embedder[1], rms_norm(embedder[0], in.caption, c.epsilon), c.width));
  const Value is_padding = cast(times(in.is_prompt, -1) + constant(s, 1), words.dtype());
  const Value padding = pad_token(s, c, "cap_pad_token").broadcast(words.shape()) * is_padding;
  return words * cast(in.is_prompt, words.dtype()) + padding;
}

}  // namespace

ZImageConfig ZImageConfig::read(Config config) {
  constexpr int64_t kMaxLayers = 256;
  config.choice("_class_name", {"ZImageTransformer2DModel"});
  config.require("all_patch_size", "[2]");
  config.require("all_f_patch_size", "[1]");
  config.require("qk_norm", "true");
  config.require("t_scale", "1000");
  config.ignore({"axes_lens"});
  ZImageConfig c{.width = config.integer("dim", 3840),
                 .heads = config.integer("n_heads", 30),
                 .layers = config.integer("n_layers", 30, 1, kMaxLayers),
                 .refiner_layers = config.integer("n_refiner_layers", 2, 1, kMaxLayers),
                 .latent_channels = config.integer("in_channels", 16),
                 .caption_width = config.integer("cap_feat_dim", 2560),
                 .epsilon = static_cast<float>(config.number("norm_eps", 1e-5)),
                 .rope = {config.integers("axes_dims"), config.number("rope_theta", 256)}};
  if (c.rope.axes.empty()) c.rope.axes = {32, 48, 48};
  if (c.rope.axes.size() != 3 || c.rope.head_width() * c.heads != c.width ||
      std::ranges::any_of(c.rope.axes, [](int64_t channels) { return channels % 2 != 0; })) {
    config.refuse("axes_dims", "expected three even numbers, which sum to dim over n_heads");
  }
  if (config.integer("n_kv_heads", c.heads) != c.heads) config.refuse("n_kv_heads", "it must equal n_heads");
  config.reject_unread();
  return c;
}

Value z_image(const Scope& s, const ZImageConfig& c, const ZImageInputs& in) {
  Builder& builder = *s.builder;
  const Conditions conditions = embed_time(s["t_embedder"].unquantised(), c, in.time);
  const Value patches = to_tokens(s, in.latents, PatchOrder::ChannelsLast);
  const int64_t tokens = patches.shape()[1];
  const int64_t padded = round_up(tokens, kZImageTokenMultiple);
  const int64_t words = in.caption.shape()[1];
  builder.place_in_sequence(patches, {0, padded + words});
  Value image = scaled(s, linear(s["all_x_embedder"]["2-1"].unquantised(), patches, c.width));
  if (padded > tokens) {
    image = builder.concat_sequence(
        std::array{image, pad_token(s, c, "x_pad_token").broadcast({1, padded - tokens, c.width})});
  }
  const Value angles = rotary_table(builder, c.rope,
                                    {image_positions(in.latents.shape(), words + 1),
                                     {.columns = padded - tokens},
                                     {.first = {1}, .columns = words, .column_axis = 0}});

  Value caption = embed_caption(s, c, in);
  for (int64_t i = 0; i < c.refiner_layers; ++i) {
    caption = block(s["context_refiner"][i], c, caption, angles.slice(1, padded, padded + words), nullptr);
  }
  builder.place_in_sequence(caption, {padded, padded + words});
  for (int64_t i = 0; i < c.refiner_layers; ++i) {
    image = block(s["noise_refiner"][i], c, image, angles.slice(1, 0, padded), &conditions);
  }
  Value x = builder.concat_sequence(std::array{image, caption});
  for (int64_t i = 0; i < c.layers; ++i) x = block(s["layers"][i], c, x, angles, &conditions);

  constexpr float kFinalEpsilon = 1e-6F;
  const Scope last = s["all_final_layer"]["2-1"].unquantised();
  const Value scales =
      linear(last["adaLN_modulation"][1], silu(conditions.table), c.width) + cast(constant(s, 1), s.precision.compute);
  const Value normed = layer_norm(last["norm_final"], x.slice(1, 0, tokens), {in.time.current(scales)}, kFinalEpsilon);
  return to_latents(times(linear(last["linear"], normed, patches.channels()), -1), in.latents.shape(),
                    PatchOrder::ChannelsLast);
}

}  // namespace tandem
