// All that one image needs computed, as one graph of stages. It names no device.
//
//   encode text, [image prompts], [the image to edit], then for each pass prepare and denoise, then decode
#pragma once

#include <map>

#include "graph/graph.h"
#include "pipeline/family.h"

namespace tandem {

/// All of a request, beside its networks, that decides its graph. The rest is input, so requests with equal keys share
/// a plan.
struct GraphKey {
  /// Of the finished picture.
  Size size;
  /// 2 with CFG: the unconditional branch, then the conditional one.
  int cfg_branches = 1;
  /// See PromptTokens.
  std::array<int, 2> chunks{1, 1};
  /// The sampler's: see Sampling.
  int history = 0;
  bool adds_noise = false;
  bool rescales_guidance = false;
  /// By how many layers the text encoders stop short of the usual one, for the negative prompt and the prompt.
  std::array<int, 2> skipped_layers{};
  /// Whether the latents of a given image are needed, and whether there is a mask.
  bool from_image = false;
  bool masked = false;
  /// Set where a hires pass follows.
  std::optional<Size> first_pass_size;
  /// Whether each model call hands back the clean latents that the call before it estimated.
  bool previews = false;

  auto operator<=>(const GraphKey&) const = default;
};

struct Precisions {
  Precision usual;
  /// Of the layer after the autoencoder's last norm, both ways.
  Precision vae_last_layer;
  /// By component, where it is not the usual.
  std::map<std::string, Precision, std::less<>> own;
  /// For the components that it suits.
  std::optional<DType> quantised;

  Precision of(std::string_view component, ComponentRole role) const;
};

/// The text stage hands all its results to the host, and later stages take them as inputs. So it is run only for a
/// prompt that is not cached.
constexpr int kTextStage = 0;

// The names of the graph's outputs.
constexpr std::string_view kImageOutput = "image";
std::string text_output(size_t index);
std::string preview_output(size_t pass);

std::vector<DenoisePass> denoise_passes(const Family& family, const GraphKey& key);

/// The hoisted graph. With `cfg_parallel` each CFG branch has ops of its own; otherwise they are one batch.
Graph build_pipeline(const Family& family, const Precisions& precisions, const GraphKey& key, bool cfg_parallel);

}  // namespace tandem
