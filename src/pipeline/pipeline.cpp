#include "pipeline/pipeline.h"

#include "base/format.h"
#include "graph/ops.h"
#include "graph/passes.h"
#include "pipeline/autoencoding.h"
#include "pipeline/denoise_loop.h"

namespace tandem {
namespace {

constexpr int64_t kCorners = 4;

/// The inputs that stand for the text stage's results in a pass. Where the prompts change, each call is given its own.
std::vector<Value> text_inputs(PipelineBuilder& builder, std::vector<Value> results, size_t pass) {
  for (size_t i = 0; i < results.size(); ++i) {
    const auto write = [i, pass](ImageInputs& image, int call, std::span<std::byte> target) {
      copy_input(image.encoded_text(pass, call).at(i), target);
    };
    const float scale = results[i].scale;
    results[i] =
        builder.Builder::input(formatted("encoded_text.{}.{}", pass, i), results[i].dtype(), results[i].shape(),
                               builder.key.edits_prompts ? TensorKind::StepInput : TensorKind::Input,
                               std::make_shared<const InputFiller>(write, /*needs_encoded_text=*/true));
    results[i].scale = scale;
  }
  return results;
}

/// The latents of the image, or if `masked`, of what the mask leaves of it.
Value encode_image(PipelineBuilder& builder, Size size, bool masked) {
  return encode(
      builder, masked ? "masked_pixels" : "pixels", size,
      [masked](ImageInputs& image) { return image.pictures().pixels(masked); },
      [masked](ImageInputs& image) { return image.sampling_plan().pixel_noises.at(masked ? 1 : 0); });
}

/// Bilinearly, with the host to say which four latents each new one lies between.
Value enlarge(PipelineBuilder& builder, const Value& latents) {
  const auto corners = [scale = static_cast<int>(builder.family.autoencoder().scale()), key = builder.key] {
    const auto in_latents = [&](Size size) { return Size{size.width / scale, size.height / scale}; };
    const Size from = key.first_pass_size.value();
    return bilinear_corners(in_latents(from), in_latents(covering_size(from, key.size)), in_latents(key.size));
  };
  const Shape to = builder.latent_shape(builder.key.size);
  const int64_t pixels = to[1] * to[2];
  const Value table = latents.reshape({latents.shape()[1] * latents.shape()[2], latents.channels()});
  const Value indices =
      builder.input("corners", {kCorners, pixels}, [corners](ImageInputs&) { return corners().indices; });
  const Value weights =
      builder.input("corner_weights", {kCorners, pixels, 1}, [corners](ImageInputs&) { return corners().weights; });
  const Value parts = gather(table, indices, DType::F32) * weights;
  const Value pairs = parts.slice(0, 0, 2) + parts.slice(0, 2, kCorners);
  return (pairs.slice(0, 0, 1) + pairs.slice(0, 1, 2)).reshape(to);
}

/// A pass's first latents: noise, over `signal` if there is one.
Value add_noise(PipelineBuilder& builder, LoopInputs& loop, const std::optional<Value>& signal) {
  const DenoisePass pass = loop.pass;
  const Value noise = builder.input(formatted("first_noise.{}", pass.index), builder.latent_shape(pass.size),
                                    [pass](ImageInputs& image) { return image.first_noise(pass); });
  const Value level = builder.input(formatted("initial_level.{}", pass.index), {2}, [pass](ImageInputs& image) {
    const AlphaSigma initial = image.pass_plan(pass.index).initial_level;
    return std::vector{initial.signal, initial.noise};
  });
  if (loop.inpainting && signal) loop.inpainting->noise = builder.variable(noise);
  const Value scaled = noise * level.slice(0, 1, 2);
  return signal ? scaled + *signal * level.slice(0, 0, 1) : scaled;
}

Inpainting latent_masks(PipelineBuilder& builder, Size size) {
  const Value given = builder.input("mask", builder.latent_shape(size).with(0, 2).with(-1, 1), [](ImageInputs& image) {
    return image.pictures().latent_mask(image.autoencoder());
  });
  // A loop that read the input itself would be fed it anew in every step.
  const Value masks = builder.variable(given);
  return {masks.slice(0, 0, 1), masks.slice(0, 1, 2)};
}

void build_stages(PipelineBuilder& builder, bool cfg_parallel) {
  const Family& family = builder.family;
  const GraphKey& key = builder.key;
  const std::vector<DenoisePass> passes = denoise_passes(family, key);
  const Size first_size = passes.front().size;

  builder.begin_stage("encode");
  const std::vector<Value> text = family.encode_text(builder);
  for (size_t i = 0; i < text.size(); ++i) builder.output(text_output(i), text[i]);
  Conditioning conditioning{.text = text_inputs(builder, text, 0)};
  conditioning.images = family.encode_images(builder);

  std::optional<Value> latents;
  std::optional<Value> masked_latents;
  if (key.from_image || family.takes_mask()) builder.begin_stage({.name = "encode-image", .single_site = true});
  if (key.from_image) latents = encode_image(builder, first_size, /*masked=*/false);
  if (family.takes_mask()) masked_latents = encode_image(builder, first_size, /*masked=*/true);

  LoopInputs loop{.cfg_parallel = cfg_parallel};
  for (const DenoisePass& pass : passes) {
    builder.begin_stage("prepare");
    loop.pass = pass;
    if (pass.index == 0 && (key.masked || family.takes_mask())) {
      loop.inpainting = latent_masks(builder, pass.size);
      loop.inpainting->image = latents;
      loop.inpainting->masked_latents = masked_latents;
    }
    // A refiner goes on from the latents as the pass before left them.
    if (!pass.refines) latents = add_noise(builder, loop, pass.index == 0 ? latents : enlarge(builder, *latents));
    if (key.edits_prompts && pass.index > 0) conditioning.text = text_inputs(builder, text, pass.index);
    loop.denoiser = family.prepare(builder, conditioning, pass);
    latents = denoise(builder, loop, *latents);
  }

  builder.begin_stage({.name = "decode", .single_site = true});
  builder.output(std::string(kImageOutput), decode(builder, *latents));
}

}  // namespace

Precision Precisions::of(std::string_view component, ComponentRole role) const {
  const auto found = own.find(component);
  Precision precision = found != own.end() ? found->second : usual;
  // The autoencoder is small and shows every error. FP8 is for speed, so it goes only where the time does.
  const bool suits = quantised == DType::F8 ? role == ComponentRole::Denoiser : role != ComponentRole::Autoencoder;
  if (quantised && suits) precision.quantised = quantised;
  // There int8 is for speed too. Elsewhere it only halves the weights.
  if (quantised == DType::I8 && role == ComponentRole::Denoiser) precision.quantised = DType::R8;
  return precision;
}

Precisions Precisions::with_wide_autoencoder() const {
  Precisions wide = *this;
  const DType dtype = wide_autoencoder.value();
  wide.own[std::string(kAutoencoder)] = {dtype, dtype};
  if (dtype == DType::F32) wide.vae_last_layer = {dtype, dtype};
  return wide;
}

std::string text_output(size_t index) { return formatted("text.{}", index); }
std::string preview_output(size_t pass) { return formatted("preview.{}", pass); }

std::vector<DenoisePass> denoise_passes(const Family& family, const GraphKey& key) {
  std::vector<DenoisePass> passes;
  if (key.first_pass_size) passes.push_back({0, *key.first_pass_size});
  passes.push_back({passes.size(), key.size});
  if (family.has_refiner()) passes.push_back({passes.size(), key.size, /*refines=*/true});
  return passes;
}

Graph build_pipeline(const Family& family, const Precisions& precisions, const GraphKey& key, bool cfg_parallel) {
  const Precisions chosen = key.wide_autoencoder ? precisions.with_wide_autoencoder() : precisions;
  PipelineBuilder builder(family, chosen, key);
  builder.unquantised_layers = chosen.unquantised_layers;
  build_stages(builder, cfg_parallel);
  Graph graph = builder.finish();
  hoist(graph);
  return graph;
}

}  // namespace tandem
