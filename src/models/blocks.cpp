#include "models/blocks.h"

#include "graph/ops.h"

namespace tandem {

Value resnet(const Scope& s, const Value& x, int64_t channels, const GroupNormConfig& norm,
             const std::optional<Value>& time) {
  s.as("ResnetBlock2D");
  Value h = conv(s["conv1"], silu(group_norm(s["norm1"], x, norm.groups, norm.epsilon)), channels);
  if (time) h = h + linear(s["time_emb_proj"], *time, channels).reshape({x.batch(), 1, 1, channels});
  h = conv(s["conv2"], silu(group_norm(s["norm2"], h, norm.groups, norm.epsilon)), channels);
  return (x.channels() == channels ? x : pointwise_conv(s["conv_shortcut"], x, channels)) + h;
}

Value attend(const Scope& s, const Value& x, const Value& context, int64_t heads, bool bias,
             std::span<const ImageTokens> images) {
  s.as("Attention");
  const Value query = linear(s["to_q"], x, x.channels(), bias);
  const Value key = linear(s["to_k"], context, x.channels(), bias);
  const Value value = linear(s["to_v"], context, x.channels(), bias);
  Value h = attention(query, key, value, heads);
  for (int64_t i = 0; i < std::ssize(images); ++i) {
    const Value image_key = linear(s["processor"]["to_k_ip"][i], images[i].tokens, x.channels(), /*bias=*/false);
    const Value image_value = linear(s["processor"]["to_v_ip"][i], images[i].scaled, x.channels(), /*bias=*/false);
    h = h + attention(query, image_key, image_value, heads);
  }
  return linear(s["to_out"][0], h, x.channels());
}

Value upsampler(const Scope& block, const Value& x, int64_t height, int64_t width) {
  return conv(block["upsamplers"][0].as("Upsample2D")["conv"], upsample(x, height, width), x.channels());
}

Value as_tokens(const Value& image) {
  return image.reshape({image.batch(), image.shape()[1] * image.shape()[2], image.channels()});
}

}  // namespace tandem
