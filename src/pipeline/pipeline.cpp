#include "pipeline/pipeline.h"

#include "graph/passes.h"
#include "pipeline/pipeline_builder.h"

namespace tandem {
namespace {

using Kind = Port::Kind;

constexpr int64_t kCorners = 4;

Value latent_statistics(PipelineBuilder& sketch) {
  return sketch.input({Kind::LatentStatistics}, {2, sketch.config.vae.latent_channels});
}

Value encode_image(PipelineBuilder& sketch, size_t index, Size size) {
  const Value pixels = sketch.input({Kind::Pixels, index}, {1, size.height, size.width, 3});
  const Value noise = sketch.input({Kind::PixelNoise, index}, sketch.latent_shape(size));
  const Value z =
      vae_encode(sketch.component("vae"), sketch.config.vae, pixels, noise, sketch.precisions.vae_last_layer);
  const Value statistics = latent_statistics(sketch);
  return (z - statistics.slice(0, 1, 2)) / statistics.slice(0, 0, 1);
}

Value decode(PipelineBuilder& sketch, const Value& latents) {
  const Value statistics = latent_statistics(sketch);
  const Scope vae = sketch.component("vae");
  const Value z = cast(latents * statistics.slice(0, 0, 1) + statistics.slice(0, 1, 2), vae.precision.compute);
  return vae_decode(vae, sketch.config.vae, z, sketch.precisions.vae_last_layer);
}

/// Bilinearly, with the host to say which latents each new one lies between.
Value enlarge(PipelineBuilder& sketch, const Value& latents, const Shape& to) {
  const int64_t pixels = to[1] * to[2];
  const Value table = latents.reshape({latents.shape()[1] * latents.shape()[2], latents.channels()});
  const Value corners = gather(table, sketch.input({Kind::Corners}, {kCorners, pixels}, DType::I32), DType::F32);
  const Value parts = corners * sketch.input({Kind::CornerWeights}, {kCorners, pixels, 1});
  const Value pairs = parts.slice(0, 0, 2) + parts.slice(0, 2, kCorners);
  return (pairs.slice(0, 0, 1) + pairs.slice(0, 1, 2)).reshape(to);
}

/// A leg's first latents: noise, over `signal` if there is one.
Value add_noise(PipelineBuilder& sketch, LegInputs& in, const std::optional<Value>& signal) {
  const Value noise = sketch.input({Kind::FirstNoise, in.index}, sketch.latent_shape(in.leg.size));
  const Value mix = sketch.input({Kind::FirstMix, in.index}, {2});
  if (in.inpainting && signal) in.inpainting->noise = sketch.builder.variable(noise);
  const Value scaled = noise * mix.slice(0, 1, 2);
  return signal ? scaled + *signal * mix.slice(0, 0, 1) : scaled;
}

void write(PipelineBuilder& sketch) {
  Builder& builder = sketch.builder;
  const std::vector<DenoisePass> legs = denoise_passes(sketch.config, sketch.shape);
  const Size first_size = legs.front().size;

  builder.begin_stage("encode");
  LegInputs in{.text = encode_text(sketch, /*for_refiner=*/false), .images = encode_image_prompts(sketch)};
  const EncodedText refiner_text = legs.back().refines ? encode_text(sketch, /*for_refiner=*/true) : EncodedText();

  const bool inpaints = sketch.config.base.inpaints();
  std::optional<Value> latents;
  std::optional<Value> remainder;
  if (sketch.shape.from_image || inpaints) builder.begin_stage({.name = "encode-image", .single_device = true});
  if (sketch.shape.from_image) latents = encode_image(sketch, 0, first_size);
  if (inpaints) remainder = encode_image(sketch, 1, first_size);

  for (const DenoisePass& leg : legs) {
    builder.begin_stage("prepare");
    in.leg = leg;
    if (in.index == 0 && (sketch.shape.masked || inpaints)) {
      // A loop would be fed an input anew in every turn.
      const Shape shape = sketch.latent_shape(leg.size).with(0, 2).with(-1, 1);
      const Value masks = builder.variable(sketch.input({Kind::Mask}, shape));
      in.inpainting = {masks.slice(0, 0, 1), masks.slice(0, 1, 2), latents, std::nullopt, remainder};
    }
    if (leg.refines) {
      in.text = refiner_text;
      in.images.clear();
    } else {
      latents =
          add_noise(sketch, in, in.index == 0 ? latents : enlarge(sketch, *latents, sketch.latent_shape(leg.size)));
    }
    latents = denoise(sketch, in, *latents);
    ++in.index;
  }

  builder.begin_stage({.name = "decode", .single_device = true});
  builder.output(Port{Kind::Image}.name(), decode(sketch, *latents));
}

}  // namespace

std::vector<DenoisePass> denoise_passes(const PipelineConfig& config, const GraphKey& shape) {
  std::vector<DenoisePass> legs;
  if (shape.first_pass_size) legs.push_back({*shape.first_pass_size});
  legs.push_back({shape.size});
  if (config.refiner) legs.push_back({shape.size, /*refines=*/true});
  return legs;
}

Graph build_pipeline(const PipelineConfig& config, const Precisions& precisions, const GraphKey& shape,
                     bool cfg_parallel) {
  PipelineBuilder sketch{config, precisions, shape, cfg_parallel ? shape.cfg_branches : 1};
  write(sketch);
  Graph graph = sketch.builder.finish();
  hoist(graph);
  return graph;
}

}  // namespace tandem
