#include "models/upscaler.h"

#include "base/format.h"
#include "graph/ops.h"

namespace tandem {
namespace {

constexpr int64_t kColours = 3;
constexpr float kLeakySlope = 0.2F, kResidualScale = 0.2F;

class RrdbNet {
 public:
  RrdbNet(const Scope& s, const UpscalerConfig& c) : s_(s), c_(c) {
    const int64_t channels = std::max(c.width, c.growth);
    slopes_ =
        cast(s.builder->constant({channels}, [=] { return std::vector(channels, kLeakySlope); }), s.precision.compute);
  }

  Value build(const Value& pixels) const {
    const Value first = conv(s_["conv_first"], pixels, c_.width);
    Value x = first;
    for (int64_t i = 0; i < c_.depth; ++i) x = block(s_["body"][i].as_block("RRDB"), x);
    x = conv(s_["conv_body"], x, c_.width) + first;
    for (int level = 1; 1 << level <= c_.scale * c_.input_patch; ++level) {
      x = leaky(conv(s_[formatted("conv_up{}", level)], upsample(x, 2 * x.shape()[1], 2 * x.shape()[2]), c_.width));
    }
    return conv(s_["conv_last"], leaky(conv(s_["conv_hr"], x, c_.width)), kColours);
  }

 private:
  Value leaky(const Value& x) const { return prelu(x, slopes_.slice(0, 0, x.channels())); }

  Value dense_block(const Scope& s, const Value& x) const {
    Value all = x;
    for (const char* layer : {"conv1", "conv2", "conv3", "conv4"})
      all = concat(all, leaky(conv(s[layer], all, c_.growth)), -1);
    return conv_times(s["conv5"], all, c_.width, kResidualScale) + x;
  }

  Value block(const Scope& s, const Value& x) const {
    return times(dense_block(s["rdb3"], dense_block(s["rdb2"], dense_block(s["rdb1"], x))), kResidualScale) + x;
  }

  const Scope s_;
  const UpscalerConfig& c_;
  Value slopes_;
};

Value compact(const Scope& body, const UpscalerConfig& c, Value x) {
  for (int64_t i = 0; i <= c.depth; ++i) {
    x = prelu(conv(body[2 * i], x, c.width), body[2 * i + 1].weight("weight", {c.width}, body.precision.compute));
  }
  return conv(body[2 * c.depth + 2], x, kColours * c.scale * c.scale);
}

}  // namespace

UpscalerConfig UpscalerConfig::read(Config config) {
  constexpr int64_t kMaxWidth = 512, kMaxDepth = 128, kMaxScale = 16;
  return {.is_compact = config.flag("compact", false),
          .width = config.integer("width", 0, 1, kMaxWidth),
          .depth = config.integer("depth", 0, 0, kMaxDepth),
          .growth = config.integer("growth", 1, 1, kMaxWidth),
          .scale = static_cast<int>(config.integer("scale", 0, 1, kMaxScale)),
          .input_patch = static_cast<int>(config.integer("input_patch", 1))};
}

Value upscaler(const Scope& s, const UpscalerConfig& config, const Value& pixels) {
  const Value x = cast(pixels, s.precision.compute);
  return config.is_compact ? compact(s["body"], config, x) : RrdbNet(s, config).build(x);
}

}  // namespace tandem
