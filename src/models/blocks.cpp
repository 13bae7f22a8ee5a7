#include "models/blocks.h"

#include <numeric>

#include "graph/ops.h"

namespace tandem {

namespace {

Value attend_each(const Value& query, const Value& key, const Value& value, std::span<const int64_t> lengths,
                  int64_t heads) {
  if (lengths.empty()) return attention(query, key, value, heads);
  std::optional<Value> all;
  for (int64_t i = 0, first = 0; i < std::ssize(lengths); first += lengths[i++]) {
    const int64_t end = first + lengths[i];
    const Value own = attention(query.slice(0, i, i + 1), key.slice(1, first, end), value.slice(1, first, end), heads);
    all = all ? concat(*all, own, 0) : own;
  }
  return *all;
}

}  // namespace

TextContext TextContext::members(int64_t first, int64_t end) const {
  if (lengths.empty()) return {tokens.slice(0, first, end)};
  const auto start_of = [&](int64_t member) {
    return std::accumulate(lengths.begin(), lengths.begin() + member, int64_t{0});
  };
  TextContext part{tokens.slice(1, start_of(first), start_of(end))};
  if (end - first > 1) part.lengths.assign(lengths.begin() + first, lengths.begin() + end);
  return part;
}

Value resnet(const Scope& s, const Value& x, int64_t channels, const GroupNormConfig& norm,
             const std::optional<Value>& time) {
  s.as_block("ResnetBlock2D");
  const auto activated = [&](const Scope& layer, const Value& y) {
    return scaled(s, silu(group_norm(layer, y, norm.groups, norm.epsilon)));
  };
  Value h = conv(s["conv1"], activated(s["norm1"], x), channels);
  if (time) h = h + linear(s["time_emb_proj"], *time, channels).reshape({x.batch(), 1, 1, channels});
  h = conv(s["conv2"], activated(s["norm2"], h), channels);
  if (x.channels() == channels) return x + cast(h, x.dtype());
  return pointwise_conv(s["conv_shortcut"].unquantised(), x, channels) + h;
}

Value attend(const Scope& s, const Value& x, const TextContext& context, int64_t heads, bool bias,
             std::span<const ImageTokens> images) {
  s.as_block("Attention");
  const Value query = linear(s["to_q"], x, x.channels(), bias);
  const Value key = linear(s["to_k"], context.tokens, x.channels(), bias);
  const Value value = linear(s["to_v"], context.tokens, x.channels(), bias);
  Value h = attend_each(query, key, value, context.lengths, heads);
  for (int64_t i = 0; i < std::ssize(images); ++i) {
    const Value image_key = linear(s["processor"]["to_k_ip"][i], images[i].tokens, x.channels(), /*bias=*/false);
    const Value image_value = linear(s["processor"]["to_v_ip"][i], images[i].scaled, x.channels(), /*bias=*/false);
    h = h + attention(query, image_key, image_value, heads);
  }
  return linear(s["to_out"][0], scaled(s, h), x.channels());
}

Value upsampler(const Scope& block, const Value& x, int64_t height, int64_t width) {
  // Only filters of 16 bits are folded with the upsampling, which more than halves the work.
  return conv(block["upsamplers"][0].as("Upsample2D")["conv"].unquantised(), upsample(x, height, width), x.channels());
}

Value as_tokens(const Value& image) {
  return image.reshape({image.batch(), image.shape()[1] * image.shape()[2], image.channels()});
}

}  // namespace tandem
