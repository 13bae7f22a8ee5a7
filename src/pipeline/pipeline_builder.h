// The pipeline's graph while it is being written, and the parts of it that have files of their own.
#pragma once

#include "graph/ops.h"
#include "pipeline/pipeline.h"
#include "pipeline/ports.h"

namespace tandem {

struct PipelineBuilder {
  Value input(Port port, const Shape& of, DType dtype = DType::F32, TensorKind role = TensorKind::Input) {
    return builder.input(port.name(), dtype, of, role);
  }
  Scope component(std::string_view name, bool of_refiner = false) {
    const std::string full = std::string(of_refiner ? kRefinerPrefix : "").append(name);
    return builder.component(full, precisions.of(full));
  }
  Shape latent_shape(Size size) const {
    return {1, size.height / config.vae.scale(), size.width / config.vae.scale(), config.vae.latent_channels};
  }

  const PipelineConfig& config;
  const Precisions& precisions;
  const GraphKey& shape;
  int branches = 1;
  Builder builder;
};

struct EncodedText {
  TextContext context;
  /// [passes, width]
  Value pooled;
};

EncodedText encode_text(PipelineBuilder& sketch, bool for_refiner);
std::vector<ImageTokens> encode_image_prompts(PipelineBuilder& sketch);

/// What inpainting brings to a leg, in fp32 and at the latents' size.
struct Inpainting {
  /// 1 to repaint, and its complement.
  Value mask, complement;
  /// An ordinary UNet has the kept part put back after each turn, from these.
  std::optional<Value> image, noise;
  /// An inpainting UNet sees this instead: the latents of what the mask leaves.
  std::optional<Value> remainder;
};

struct LegInputs {
  size_t index = 0;
  DenoisePass leg;
  EncodedText text;
  std::vector<ImageTokens> images;
  std::optional<Inpainting> inpainting;
};

/// Ends the stage in hand, which prepares the leg, and writes its loop. Returns the latents that it leaves.
Value denoise(PipelineBuilder& sketch, const LegInputs& inputs, const Value& latents);

}  // namespace tandem
