// The graph's inputs, which ImageInputs fills, and its outputs. All are fp32 unless they say otherwise.
#pragma once

#include <string>
#include <string_view>

namespace tandem {

struct Port {
  /// Each comment says what the index counts, where there is one.
  enum class Kind {
    Tokens,          ///< Text encoders, the refiner's after the model's. int32 [chunks, positions].
    TokenFactors,    ///< The same. For each token, 0 if an embedding replaces it or else 1, and then its weight.
    TokenVectors,    ///< The same. For each token, the embedding's vector or else zeros.
    Ends,            ///< Denoisers. int32: where the first end-of-text token of each pass is.
    PassWeights,     ///< Denoisers. For the pooled text: 0 where an absent negative prompt counts as zeros.
    EmphasisFloors,  ///< The two terms that keep the divisor of `emphasize` above zero.
    TimeIds,         ///< Legs.
    Patches,         ///< Image prompts. A Resampler's unprompted pass has a row of zeros in front.
    FaceEmbedding,   ///< The same.
    PromptedPass,    ///< 1 for the prompted pass, and 0 for the other.
    ImageScale,      ///< Image prompts.
    Pixels,          ///< 0 for the image, 1 for what the mask leaves of it. From -1 to 1.
    PixelNoise,      ///< The same, for the draw from the VAE's distribution.
    Mask,            ///< At the latents' size: 1 to repaint, and then its complement.
    ControlPicture,  ///< Controls. It comes at the size of each leg. From 0 to 1.
    ControlType,     ///< Controls. int32.
    ControlFlags,    ///< Controls.
    Corners,         ///< int32 [4, pixels]: the latents of the draft that each enlarged one lies between.
    CornerWeights,
    FirstNoise,    ///< Legs.
    FirstMix,      ///< Legs: of the signal, and of FirstNoise.
    Coefficients,  ///< Legs. In each turn: the Coefficients, each control's scale, and the matrix column by column.
    TurnNoise,     ///< Legs.
    LatentStatistics,
    Preview,  ///< Legs. An output.
    Image,    ///< An output.
  };

  Kind kind;
  size_t index = 0;

  std::string name() const;
  static Port named(std::string_view name);
};

enum class Coefficient { Timestep, InputScale, Guidance, Rescale, NextSignal, NextNoise, Count };

}  // namespace tandem
