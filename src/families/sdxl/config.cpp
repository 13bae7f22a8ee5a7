#include "families/sdxl/config.h"

#include <algorithm>

#include "base/error.h"

namespace tandem {
namespace {

void expect(const Config& config, const std::string& key, int64_t value, int64_t wanted, std::string_view why) {
  if (value != wanted) config.refuse(key, formatted("it must be {}, {}", wanted, why));
}

}  // namespace

std::string numbered(std::string_view component, size_t index) {
  return index == 0 ? std::string(component) : formatted("{}_{}", component, index + 1);
}

DenoiserConfig DenoiserConfig::read(const std::function<std::optional<Config>(std::string_view)>& config_of) {
  Config index = config_of("model_index").value();
  index.require("add_watermarker", "false");
  const Config unet = config_of("unet").value();
  DenoiserConfig c{.unet = UNetConfig::read(unet),
                   .scheduler = SchedulerConfig::read(config_of("scheduler").value()),
                   .zeros_for_absent_negative = index.flag("force_zeros_for_empty_prompt", true),
                   .has_aesthetic_score = index.flag("requires_aesthetics_score", false)};
  if (c.scheduler.prediction == Prediction::Flow) {
    throw InputError("{}: this scheduler is for flow models, and SDXL is none", c.scheduler.source);
  }
  int64_t width = 0;
  for (size_t i = 0; i < c.text.size(); ++i) {
    if (const auto config = config_of(kTextEncoders[i])) width += c.text[i].emplace(ClipConfig::read(*config)).width;
  }
  expect(unet, "cross_attention_dim", c.unet.context_width, width,
         c.text[0] ? "both text encoders' widths" : "as the model has no text_encoder but the second");
  expect(unet, "projection_class_embeddings_input_dim", c.unet.conditions_width,
         c.text[1].value().projection_width + c.time_ids() * c.unet.size_embedding_width,
         formatted("the pooled text and {} conditions, as requires_aesthetics_score is {}", c.time_ids(),
                   c.has_aesthetic_score));
  if (c.unet.in_channels != 2 * c.unet.out_channels + 1) {
    expect(unet, "in_channels", c.unet.in_channels, c.unet.out_channels,
           formatted("as out_channels is, or {} for inpainting", 2 * c.unet.out_channels + 1));
  }
  return c;
}

Size SdxlConfig::default_size() const {
  const int side = static_cast<int>(base.unet.sample_size * vae.scale());
  return {side, side};
}

void SdxlConfig::set_vae(const Config& config) {
  vae = VaeConfig::read(config);
  if (Config(config).number("shift_factor", 0) != 0) config.refuse("shift_factor", "SDXL's latents are not shifted");
  expect(config, "latent_channels", vae.latent_channels, base.unet.out_channels, "the UNet's out_channels");
}

void SdxlConfig::set_refiner(DenoiserConfig config, std::string_view source) {
  if (config.inpaints()) throw InputError("{} is an inpainting model, which cannot be a refiner", source);
  if (config.unet.out_channels != vae.latent_channels) {
    throw InputError("{}: its latents have {} channels, and the model's {}", source, config.unet.out_channels,
                     vae.latent_channels);
  }
  if (config.scheduler.training_sigmas != base.scheduler.training_sigmas) {
    throw InputError("{} was trained on other noise levels than the model, so it cannot take over from it", source);
  }
  // It goes on down the model's own schedule.
  const Prediction prediction = config.scheduler.prediction;
  config.scheduler = base.scheduler;
  config.scheduler.prediction = prediction;
  refiner = std::move(config);
}

void SdxlConfig::add_control(const Config& config, int64_t stored_types) {
  const ControlNetConfig& control = controls.emplace_back(ControlNetConfig::read(config, stored_types));
  const UNetConfig& body = control.body;
  constexpr std::string_view kWhy = "as the model has; this ControlNet is for another";
  const auto alike = [](const auto& a, const auto& b) { return a.channels == b.channels && a.resnets == b.resnets; };
  if (!std::ranges::equal(body.levels, base.unet.levels, alike)) {
    config.refuse("block_out_channels", formatted("it and layers_per_block must be {}", kWhy));
  }
  expect(config, "in_channels", body.in_channels, vae.latent_channels, kWhy);
  if (body.attends_in_middle) expect(config, "cross_attention_dim", body.context_width, base.unet.context_width, kWhy);
  expect(config, "projection_class_embeddings_input_dim", body.conditions_width,
         base.text[1]->projection_width + base.time_ids() * body.size_embedding_width, kWhy);
  if (control.hint_channels.size() != vae.channels.size()) {
    config.refuse("conditioning_embedding_out_channels",
                  formatted("expected {} levels, {}", vae.channels.size(), kWhy));
  }
}

void SdxlConfig::add_image_prompt(const Config& config, std::optional<size_t> encoder) {
  const ImageProjectionConfig projection = ImageProjectionConfig::read(config);
  if (projection.context_width != base.unet.context_width) {
    throw InputError("{}: its tokens are {} wide, and the model's {}; this adapter is for another model",
                     config.source(), projection.context_width, base.unet.context_width);
  }
  image_prompts.push_back({projection, encoder});
}

}  // namespace tandem
