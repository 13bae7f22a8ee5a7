// The way that one image takes through its legs: each one's turns, and which of the seed's draws each noise is.
#pragma once

#include <optional>
#include <vector>

#include "pipeline/materials.h"
#include "pipeline/pipeline.h"
#include "pipeline/sampler.h"

namespace tandem {

/// Checks a request for one image against a model, and fills in every default. A `hires_scale` becomes a size.
Request resolve(const PipelineConfig& config, Request request, const Materials& materials);

/// The steps of a schedule, and how many of them a pass leaves out at the start.
struct PassSteps {
  int steps = 0;
  int skipped = 0;
};
/// Of the first pass, and of any hires pass. `request` has been resolved.
std::vector<PassSteps> pass_steps(const Request& request);

/// A place in `Course::draws`. Absent stands for zeros.
using Draw = std::optional<size_t>;

struct Course {
  struct Stretch {
    Leg leg;
    /// It may have no turns: img2img can begin after a refiner has taken over.
    Sampling sampling;
    /// What a control's start and end are parts of. It counts the steps that a refiner takes too.
    int steps_to_the_end = 0;
    Mix first_mix{};
    Draw first_noise;
    /// By turn.
    std::vector<Draw> noises;
  };

  /// `request` has been resolved.
  Course(const PipelineConfig& config, const Request& request);

  std::vector<Stretch> stretches;
  /// The picture's size for each draw, in diffusers' order.
  std::vector<Size> draws;
  /// The draw with which the seed's noise begins again, as it does for A1111's hires pass.
  Draw reseeded;
  /// For the VAE: of the image, and of what the mask leaves of it.
  std::array<Draw, 2> pixel_noises;
  /// Whether the image's own latents are needed.
  bool from_image = false;

 private:
  Draw draw(Size size);
  void add_pass(const PipelineConfig& config, const Request& request, Size size, PassSteps pass, bool last);
};

}  // namespace tandem
