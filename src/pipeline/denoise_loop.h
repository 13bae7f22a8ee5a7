// The loop of one pass: the model for each CFG branch, then guidance and the sampler on fp32 latents.
#pragma once

#include "pipeline/pipeline_builder.h"

namespace tandem {

/// In fp32, at the latents' size.
struct Inpainting {
  /// 1 to repaint, and its complement.
  Value mask, complement;
  /// An ordinary model has the kept part put back after each call, from the image's latents and the first noise.
  std::optional<Value> image, noise;
  /// An inpainting model is shown this instead: the latents of what the mask leaves of the image.
  std::optional<Value> masked_latents;
};

struct LoopInputs {
  DenoisePass pass;
  Denoiser denoiser;
  std::optional<Inpainting> inpainting;
  /// See `build_pipeline`.
  bool cfg_parallel = false;
};

/// Ends the stage that prepares the pass, and builds its loop. Returns the latents that the loop leaves.
Value denoise(PipelineBuilder& builder, const LoopInputs& inputs, const Value& latents);

}  // namespace tandem
