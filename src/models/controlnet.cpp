#include "models/controlnet.h"

#include "graph/ops.h"

namespace tandem {
namespace {

constexpr float kLayerNormEpsilon = 1e-5F;
constexpr int64_t kMaxTypes = 64;

// The authors' attention runs along the batch axis, where every entry has the same image, so its output is just V.
Value type_layer(const Scope& s, Value x) {
  const int64_t width = x.channels();
  const Value projected = packed_projections(s["attn"], layer_norm(s["ln_1"], x, kLayerNormEpsilon));
  x = x + linear(s["attn"]["out_proj"], projected.slice(-1, 2 * width, 3 * width), width);
  const Value h = linear(s["mlp"]["c_fc"], layer_norm(s["ln_2"], x, kLayerNormEpsilon), 4 * width);
  return x + linear(s["mlp"]["c_proj"], quick_gelu(h), width);
}

}  // namespace

ControlNetConfig ControlNetConfig::read(Config config, int64_t stored_types) {
  const bool is_union = config.choice("_class_name", {"ControlNetModel", "ControlNetUnionModel"}) != "ControlNetModel";
  config.require("conditioning_channels", "3");
  ControlNetConfig c{.body = UNetConfig::read_down_half(config),
                     .hint_channels = config.integers("conditioning_embedding_out_channels"),
                     .bgr = config.choice("controlnet_conditioning_channel_order", {"rgb", "bgr"}) == "bgr",
                     .types = config.integer("num_control_type", is_union ? 6 : 0, 0, kMaxTypes),
                     .type_layers = config.integer("num_trans_layer", 1, 1, kMaxTypes)};
  if (stored_types > 0) c.types = stored_types;
  if (c.hint_channels.empty()) c.hint_channels = {16, 32, 96, 256};
  // The first two can only be the first level's channels, and the heads make no difference: see `type_layer`.
  config.ignore({"num_trans_channel", "num_proj_channel", "num_trans_head"});
  config.reject_unread();
  return c;
}

ControlEmbedding controlnet_hint(const Scope& s, const ControlNetConfig& c, const Value& picture) {
  const Scope layers = s["controlnet_cond_embedding"].as_block("ControlNetConditioningEmbedding");
  Value x = silu(conv(layers["conv_in"], cast(picture, s.precision.compute), c.hint_channels.front()));
  for (int64_t i = 1; i < std::ssize(c.hint_channels); ++i) {
    x = silu(conv(layers["blocks"][2 * i - 2], x, x.channels()));
    x = silu(conv(layers["blocks"][2 * i - 1], x, c.hint_channels[i], /*stride=*/2));
  }
  return {conv(layers["conv_out"], x, c.body.levels.front().channels)};
}

ControlEmbedding union_hint(const Scope& s, const ControlNetConfig& c, const Value& picture, const Value& type,
                            const Value& flags) {
  const Value features = controlnet_hint(s, c, picture).features;
  const int64_t width = features.channels();
  const Value tasks = s.weight("task_embedding", {c.types, width}, s.precision.compute);
  const Value means = channel_means(features);
  Value x = means + gather(tasks, type, means.dtype()).reshape({1, width});
  for (int64_t i = 0; i < c.type_layers; ++i) x = type_layer(s["transformer_layes"][i], x);
  const Value shifted = features + linear(s["spatial_ch_projs"], x, width);

  const UNetConfig& body = c.body;
  const Value waves =
      sinusoid(s["control_type_proj"], flags, body.size_embedding_width, body.cosines_first, body.frequency_shift);
  return {shifted, embedding_mlp(s["control_add_embedding"], waves.reshape({1, waves.shape().elements()}), 4 * width)};
}

Features controlnet(const Scope& s, const ControlNetConfig& c, const UNetInputs& in, const ControlEmbedding& hint,
                    const Value& scale, const std::optional<Features>& before) {
  const Value embedded = time_embedding(s, c.body, in);
  const Value time = silu(hint.time ? embedded + *hint.time : embedded);
  const Value x = conv(s["conv_in"], in.latents, hint.features.channels()) + hint.features;
  Features features = unet_down(s, c.body, x, time, in);

  const Value factor = cast(scale, x.dtype());
  const auto project = [&](const Scope& layer, Value& feature, const Value* earlier) {
    feature = pointwise_conv(layer, feature, feature.channels()) * factor;
    if (earlier != nullptr) feature = feature + *earlier;
  };
  for (int64_t i = 0; i < std::ssize(features.skips); ++i) {
    project(s["controlnet_down_blocks"][i], features.skips[i], before ? &before->skips.at(i) : nullptr);
  }
  project(s["controlnet_mid_block"], features.middle, before ? &before->middle : nullptr);
  return features;
}

}  // namespace tandem
