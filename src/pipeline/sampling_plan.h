// The passes of one image: the model calls of each, and which of the seed's draws each noise is.
#pragma once

#include <optional>
#include <vector>

#include "pipeline/decoded_inputs.h"
#include "pipeline/pipeline.h"
#include "sampling/sampler.h"

namespace tandem {

/// Checks a request for one image against a model, and fills in every default. A `hires_scale` becomes a size.
Request resolve(const Family& family, Request request, const DecodedInputs& decoded);

/// The steps of a schedule, and how many of them a pass leaves out at the start.
struct PassSteps {
  int steps = 0;
  int skipped = 0;
};
/// Of the first pass, and of any hires pass. `request` has been resolved.
std::vector<PassSteps> pass_steps(const Request& request, Prediction prediction);

/// An index into `SamplingPlan::draws`. Absent stands for zeros.
using NoiseIndex = std::optional<size_t>;

struct SamplingPlan {
  struct PassPlan {
    /// It may have no model calls: img2img can begin after a refiner has taken over.
    Sampling sampling;
    /// The steps of which a ControlNet's start and end are fractions. Those that a refiner takes count too.
    int steps_to_the_end = 0;
    AlphaSigma initial_level{};
    NoiseIndex first_noise;
    /// By model call.
    std::vector<NoiseIndex> noises;
  };

  /// `request` has been resolved.
  SamplingPlan(const Family& family, const Request& request);

  std::vector<PassPlan> passes;
  /// The picture's size for each draw, in diffusers' order.
  std::vector<Size> draws;
  /// The draw with which the seed's noise begins again, as it does for A1111's hires pass.
  NoiseIndex reseeded;
  /// For the VAE: of the image, and of what the mask leaves of it.
  std::array<NoiseIndex, 2> pixel_noises;
  /// Whether the image's own latents are needed.
  bool from_image = false;

 private:
  NoiseIndex draw(Size size);
  void add_pass(const Family& family, const Request& request, Size size, PassSteps pass, bool last);
};

}  // namespace tandem
