// All that one image needs computed, as one graph of stages. It names no device.
//
//   encode, [encode-image], then for each leg prepare and denoise, then decode
#pragma once

#include "graph/graph.h"
#include "pipeline/config.h"

namespace tandem {

/// All of a request, beside its networks, that decides its graph. The rest is input, so requests of one shape share a
/// plan.
struct GraphKey {
  /// Of the finished picture.
  Size size;
  /// 2 with guidance: the unprompted pass, then the prompted one.
  int cfg_branches = 1;
  /// How many windows of the text encoders the negative prompt and the prompt fill. Without guidance they are equal.
  std::array<int, 2> chunks{1, 1};
  /// The sampler's: see Sampling.
  int history = 0;
  bool adds_noise = false;
  bool rescales_guidance = false;
  /// By how many layers the negative prompt and the prompt stop short of the usual one.
  std::array<int, 2> skipped_layers{};
  /// Whether the latents of a given image are needed, and whether there is a mask.
  bool from_image = false;
  bool masked = false;
  /// Of a first pass, which a second enlarges.
  std::optional<Size> first_pass_size;
  /// Whether each turn of a loop hands back what the turn before expected the picture to be.
  bool previews = false;

  auto operator<=>(const GraphKey&) const = default;
};

/// One loop of denoising.
struct DenoisePass {
  Size size;
  bool refines = false;
};

/// A draft if there is one, the model's own, and a refiner's if there is one.
std::vector<DenoisePass> denoise_passes(const PipelineConfig& config, const GraphKey& shape);

/// The hoisted graph. With `cfg_parallel` each guidance pass is a branch of its own; otherwise they are one batch.
Graph build_pipeline(const PipelineConfig& config, const Precisions& precisions, const GraphKey& shape,
                     bool cfg_parallel);

}  // namespace tandem
