#include "models/vae.h"

#include <algorithm>

#include "base/format.h"
#include "graph/ops.h"

namespace tandem {
namespace {

constexpr size_t kMaxLevels = 4;  // A fifth would need sides that are multiples of 16.
constexpr int64_t kColours = 3;

void require_blocks(Config& config, const std::string& key, const std::string& type, size_t levels) {
  if (config.texts(key) != std::vector(levels, type)) {
    config.refuse(key, formatted("expected {} for each of block_out_channels", type));
  }
}

/// ComfyUI's fits for SDXL, FLUX.1 and FLUX.2, rounded to hundredths.
std::vector<float> usual_colours(int64_t latent_channels) {
  std::vector<float> colours = {37, -25, 11, -32, 0, 42, 0, 11, -25, 0, 43, 11, -4, -22, 0};
  if (latent_channels == 16) {
    colours = {-3, 0, 3, -2, 9,  0,  4,   -2, -2, 10, -5, 4, 8, -13, -3, -13, -3, 2,  2, -7, 2, 7,   4,  9,  -2, 2,
               8,  2, 0, 8,  -5, -9, -10, -7, 7,  7,  -4, 6, 3, 1,   9,  -3,  12, -4, 0, 0,  7, -11, -5, -8, -9};
  } else if (latent_channels == 32) {
    colours = {1,  5, -1, 21, 2,  2,  -4, -1, -35, -3, -1, 7,  2, 0,  0,  -9, 0,   3,  0, 12, 1,  1,  1,  0, -5,
               1,  3, 2,  -3, -1, -1, -1, -3, 1,   4,  1,  30, 0, 1,  9,  1,  -27, -4, 1, 1,  2,  0,  2,  0, 0,
               1,  0, 0,  1,  -1, 1,  -1, -2, 0,   0,  2,  -5, 4, 0,  -5, -7, 1,   8,  6, 37, -1, -2, -2, 1, -17,
               -2, 0, -9, 1,  -1, 1,  2,  1,  -1,  0,  1,  1,  0, -1, 0,  -3, -1,  0,  0, -5, 6,  0,  -6, -9};
  }
  for (float& factor : colours) factor /= 100;
  return colours;
}

void read_latent_statistics(Config& config, VaeConfig& c) {
  const double scaling = c.patch_epsilon ? 1 : config.number("scaling_factor", 0.18215);
  const double shift = config.number("shift_factor", 0);
  if (!(scaling > 0)) config.refuse("scaling_factor", "it must be positive");
  std::vector<double> mean = config.numbers("latents_mean");
  std::vector<double> deviation = config.numbers("latents_std");
  if (mean.empty() && deviation.empty()) {
    mean.assign(c.latent_channels, 0);
    deviation.assign(c.latent_channels, 1);
  }
  if (std::ssize(mean) != c.latent_channels || std::ssize(deviation) != c.latent_channels) {
    config.refuse("latents_mean", "it and latents_std must each have one number for each latent channel");
  }
  for (int64_t i = 0; i < c.latent_channels; ++i) {
    c.latent_scale.push_back(static_cast<float>(deviation[i] / scaling));
    c.latent_shift.push_back(static_cast<float>(mean[i] + shift));
  }
}

Value middle_block(const Scope& s, const VaeConfig& c, Value x) {
  s.as("UNetMidBlock2D");
  x = resnet(s["resnets"][0], x, x.channels(), c.norm);
  if (c.attends) {
    const Scope layer = s["attentions"][0];
    const Value h = as_tokens(group_norm(layer["group_norm"], x, c.norm.groups, c.norm.epsilon));
    x = cast(attend(layer, h, {h}, /*heads=*/1, /*bias=*/true), x.dtype()).reshape(x.shape()) + x;
  }
  return resnet(s["resnets"][1], x, x.channels(), c.norm);
}

}  // namespace

VaeConfig VaeConfig::read(Config config) {
  const bool is_flux2 = config.choice("_class_name", {"AutoencoderKL", "AutoencoderKLFlux2"}) != "AutoencoderKL";
  config.require("act_fn", R"("silu")");
  config.require("in_channels", "3");
  config.require("out_channels", "3");
  // The first is for tiling, and the VAE never runs in a type that can overflow.
  config.ignore({"sample_size", "force_upcast"});

  VaeConfig c{.channels = config.integers("block_out_channels"),
              .resnets = config.integer("layers_per_block", 1, 1, 64),
              .latent_channels = config.integer("latent_channels", is_flux2 ? 32 : 4, 1, 1024),
              .norm = {config.integer("norm_num_groups", 32), 1e-6F},
              .attends = config.flag("mid_block_add_attention", true),
              .quant_conv = config.flag("use_quant_conv", true),
              .post_quant_conv = config.flag("use_post_quant_conv", true)};
  if (c.channels.empty() || c.channels.size() > kMaxLevels) {
    config.refuse("block_out_channels", formatted("expected 1 to {} levels", kMaxLevels));
  }
  if (std::ranges::any_of(c.channels, [&](int64_t channels) { return channels % c.norm.groups != 0; })) {
    config.refuse("norm_num_groups", "it must divide each of block_out_channels");
  }
  require_blocks(config, "down_block_types", "DownEncoderBlock2D", c.channels.size());
  require_blocks(config, "up_block_types", "UpDecoderBlock2D", c.channels.size());
  if (is_flux2) {
    config.require("patch_size", "[2, 2]");
    config.ignore({"batch_norm_momentum"});
    c.patch_epsilon = static_cast<float>(config.number("batch_norm_eps", 1e-4));
  }
  read_latent_statistics(config, c);
  c.latent_colours = usual_colours(c.latent_channels);
  if (const std::vector<double> colours = config.numbers("_latent_colours"); !colours.empty()) {
    if (colours.size() != c.latent_colours.size())
      config.refuse("_latent_colours", formatted("expected {} numbers", c.latent_colours.size()));
    std::ranges::copy(colours, c.latent_colours.begin());
  }
  config.reject_unread();
  return c;
}

Value vae_decode(const Scope& s, const VaeConfig& c, const Value& latents, Precision last) {
  const Scope decoder = s["decoder"].as("Decoder");
  const int64_t levels = std::ssize(c.channels);

  Value x = c.post_quant_conv ? pointwise_conv(s["post_quant_conv"], latents, c.latent_channels) : latents;
  x = middle_block(decoder["mid_block"], c, conv(decoder["conv_in"], scaled(s, x), c.channels.back()));
  for (int64_t i = 0; i < levels; ++i) {
    const Scope block = decoder["up_blocks"][i].as("UpDecoderBlock2D");
    for (int64_t j = 0; j <= c.resnets; ++j) x = resnet(block["resnets"][j], x, c.channels[levels - 1 - i], c.norm);
    if (i + 1 < levels) x = upsampler(block, x, 2 * x.shape()[1], 2 * x.shape()[2]);
  }
  x = silu(group_norm(decoder["conv_norm_out"].in(last), x, c.norm.groups, c.norm.epsilon));
  return conv(decoder["conv_out"].in(last), x, kColours);
}

Value vae_moments(const Scope& s, const VaeConfig& c, const Value& image, Precision last) {
  // Partial sums in fp16 would cost SDXL's encoder up to 5 dB of a photograph, and cost its decoder nothing.
  Precision usual = s.precision;
  usual.fp32_sums = last.fp32_sums = true;
  const Scope encoder = s["encoder"].in(usual).as("Encoder");
  const int64_t levels = std::ssize(c.channels);
  Value x = conv(encoder["conv_in"], scaled(s, image), c.channels.front());
  for (int64_t i = 0; i < levels; ++i) {
    const Scope block = encoder["down_blocks"][i].as("DownEncoderBlock2D");
    for (int64_t j = 0; j < c.resnets; ++j) {
      // From the last level on, SDXL's sums are far larger than the part of them that holds the picture. Rounding
      // them would be most of the encoder's error, and they are few.
      if (i + 1 == levels && x.channels() == c.channels[i]) x = cast(x, DType::F32);
      x = resnet(block["resnets"][j], x, c.channels[i], c.norm);
    }
    if (i + 1 < levels) x = halving_conv(block["downsamplers"][0].as("Downsample2D")["conv"], x, x.channels());
  }
  x = middle_block(encoder["mid_block"], c, x);
  x = silu(group_norm(encoder["conv_norm_out"].in(last), x, c.norm.groups, c.norm.epsilon));
  x = conv(encoder["conv_out"].in(last), x, 2 * c.latent_channels);
  return cast(c.quant_conv ? pointwise_conv(s["quant_conv"].in(last), x, x.channels()) : x, DType::F32);
}

Value vae_encode(const Scope& s, const VaeConfig& c, const Value& image, const Value& noise, Precision last) {
  const Value x = vae_moments(s, c, image, last);
  const Value deviation = sqrt(exp(x.slice(-1, c.latent_channels, x.channels())));
  return deviation * noise + x.slice(-1, 0, c.latent_channels);
}

}  // namespace tandem
