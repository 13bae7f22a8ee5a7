// All that one image needs computed, as one graph of stages. It names no device.
//
//   encode text, [image prompts], [the image to edit], then for each pass prepare and denoise, then decode
#pragma once

#include <map>
#include <set>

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
  /// Whether the prompts change from one model call to another.
  bool edits_prompts = false;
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
  /// For a family that computes tables by model call before its loops: how many rows those have.
  int tabulated_calls = 1;
  /// The sizes at which pictures that the denoiser refers to are encoded.
  std::vector<Size> references;
  /// The autoencoder has overflowed, and runs in `Precisions::wide_autoencoder`.
  bool wide_autoencoder = false;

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
  /// By path: the layers that a file in eight bits has left in sixteen.
  std::set<std::string> unquantised_layers;
  /// Set where the autoencoder runs in a type that it could overflow: the one to take if it does.
  std::optional<DType> wide_autoencoder;

  Precision of(std::string_view component, ComponentRole role) const;
  Precisions with_wide_autoencoder() const;
};

/// SDXL's autoencoder has sums of several hundred thousand, and fp16 ends at 65,504. The scale is about 2^-7. With this
/// one every level of an 8-bit pixel is exact in fp16, which halves the encoder's error.
constexpr Precision kScaledFp16{.compute = DType::F16, .storage = DType::F16, .scale = 127.5F * 0x1p-14F};

/// What a transformer's sums are scaled by in fp16. Z-Image's and T5's need most of it.
constexpr float kTransformerFp16Scale = 0x1p-7F;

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
