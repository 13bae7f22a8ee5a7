#include "models/unet.h"

#include "graph/ops.h"

namespace tandem {
namespace {

using Level = UNetConfig::Level;

// diffusers fixes these two, whatever norm_eps says.
constexpr float kLayerNormEpsilon = 1e-5F;
constexpr float kTransformerNormEpsilon = 1e-6F;

Value feed_forward(const Scope& s, const Value& x) {
  const int64_t width = 4 * x.channels();
  const Value h = linear(s["net"][0]["proj"], x, 2 * width);
  return linear(s["net"][2], h.slice(-1, 0, width) * gelu(h.slice(-1, width, 2 * width)), x.channels());
}

Value transformer_block(const Scope& s, Value x, const UNetInputs& in, int64_t heads) {
  s.as_block("BasicTransformerBlock");
  const Value h = layer_norm(s["norm1"], x, kLayerNormEpsilon);
  x = x + attend(s["attn1"], h, {h}, heads, /*bias=*/false);
  x = x +
      attend(s["attn2"], layer_norm(s["norm2"], x, kLayerNormEpsilon), in.context, heads, /*bias=*/false, in.images);
  return x + feed_forward(s["ff"], layer_norm(s["norm3"], x, kLayerNormEpsilon));
}

Value transformer(const Scope& s, const UNetConfig& c, const Level& level, const Value& x, const UNetInputs& in) {
  s.as("Transformer2DModel");
  // Nothing bypasses these two, so in eight bits they would double the UNet's error.
  const auto project = [&](const char* name, const Value& h) {
    const Scope layer = s[name].unquantised();
    return c.linear_projection ? linear(layer, h, level.channels) : pointwise_conv(layer, h, level.channels);
  };
  Value h = project("proj_in", as_tokens(group_norm(s["norm"], x, c.norm.groups, kTransformerNormEpsilon)));
  for (int64_t i = 0; i < level.depth; ++i) h = transformer_block(s["transformer_blocks"][i], h, in, level.heads);
  return project("proj_out", h).reshape(x.shape()) + x;
}

}  // namespace

Value embedding_mlp(const Scope& s, const Value& x, int64_t width) {
  s.as("TimestepEmbedding");
  return linear(s["linear_2"], silu(linear(s["linear_1"], x, width)), width);
}

Value time_embedding(const Scope& s, const UNetConfig& c, const UNetInputs& in) {
  const int64_t batch = in.latents.batch();
  const int64_t first = c.levels.front().channels;
  const Value ids = in.time_ids.reshape({in.time_ids.shape().elements()});
  const Value sizes = sinusoid(s["add_time_proj"], ids, c.size_embedding_width, c.cosines_first, c.frequency_shift);
  const Value conditions = concat(in.pooled, sizes.reshape({batch, sizes.shape().elements() / batch}), -1);
  const Value added = embedding_mlp(s["add_embedding"], conditions, 4 * first);
  const Value time = sinusoid(s["time_proj"], in.timestep, first, c.cosines_first, c.frequency_shift);
  return added + embedding_mlp(s["time_embedding"], time, 4 * first);
}

Features unet_down(const Scope& s, const UNetConfig& c, Value x, const Value& time, const UNetInputs& in) {
  const int64_t levels = std::ssize(c.levels);
  std::vector<Value> skips;
  const auto keep = [&] { skips.push_back(in.residuals ? x + in.residuals->skips.at(skips.size()) : x); };
  keep();
  for (int64_t i = 0; i < levels; ++i) {
    const Level& level = c.levels[i];
    const Scope block = s["down_blocks"][i].as(level.attends_down ? "CrossAttnDownBlock2D" : "DownBlock2D");
    for (int64_t j = 0; j < level.resnets; ++j) {
      x = resnet(block["resnets"][j], x, level.channels, c.norm, time);
      if (level.attends_down) x = transformer(block["attentions"][j], c, level, x, in);
      keep();
    }
    if (i + 1 < levels) {
      x = conv(block["downsamplers"][0].as("Downsample2D")["conv"], x, level.channels, /*stride=*/2);
      keep();
    }
  }

  const Scope middle = s["mid_block"].as("UNetMidBlock2DCrossAttn");
  x = resnet(middle["resnets"][0], x, x.channels(), c.norm, time);
  if (c.attends_in_middle) {
    x = transformer(middle["attentions"][0], c, c.levels.back(), x, in);
    x = resnet(middle["resnets"][1], x, x.channels(), c.norm, time);
  }
  return {std::move(skips), in.residuals ? x + in.residuals->middle : x};
}

Value unet(const Scope& s, const UNetConfig& c, const UNetInputs& in) {
  const int64_t levels = std::ssize(c.levels);
  const Value time = silu(time_embedding(s, c, in));
  auto [skips, x] = unet_down(s, c, conv(s["conv_in"], in.latents, c.levels.front().channels), time, in);

  for (int64_t i = 0; i < levels; ++i) {
    const Level& level = c.levels[levels - 1 - i];
    const Scope block = s["up_blocks"][i].as(level.attends_up ? "CrossAttnUpBlock2D" : "UpBlock2D");
    for (int64_t j = 0; j <= level.resnets; ++j) {
      x = resnet(block["resnets"][j], concat(x, skips.back(), -1), level.channels, c.norm, time);
      skips.pop_back();
      if (level.attends_up) x = transformer(block["attentions"][j], c, level, x, in);
    }
    if (i + 1 < levels) x = upsampler(block, x, skips.back().shape()[1], skips.back().shape()[2]);
  }

  s.declare("conv_act");
  return conv(s["conv_out"], silu(group_norm(s["conv_norm_out"], x, c.norm.groups, c.norm.epsilon)), c.out_channels);
}

}  // namespace tandem
