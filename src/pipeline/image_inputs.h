// One image's side of the pipeline: its tokens, pictures, noise and sampler, as the graph's inputs. The model stays
// const, and all that changes while an image is made is here.
#pragma once

#include <map>
#include <span>

#include "pipeline/ports.h"
#include "pipeline/sampling_plan.h"
#include "sampling/noise.h"
#include "vision/inpaint_region.h"

namespace tandem {

/// For each text encoder, the refiner's after the model's. Null where there is no such encoder.
using Tokenizers = std::array<std::shared_ptr<const Tokenizer>, 4>;

class ImageInputs {
 public:
  /// `request` is for one image, and has its seed. Throws an InputError for what this model cannot do. It is quick,
  /// since pictures are resized only when asked for. The config must outlive the job.
  ImageInputs(const PipelineConfig& config, const Tokenizers& tokenizers, Request request, DecodedInputs decoded,
              bool previews = false);

  /// With every default filled in.
  const Request& request() const { return request_; }
  const GraphKey& shape() const { return shape_; }
  /// By leg.
  std::vector<int> model_calls() const;
  /// How many steps the first `model_calls` complete, counting through the legs.
  int steps_in(int model_calls) const;
  int steps() const { return steps_in(std::numeric_limits<int>::max()); }

  /// Writes an input of the graph, for a turn of whichever leg it belongs to. Turns must not go backwards.
  void fill(const Tensor& input, int turn, std::span<std::byte> target);

  /// What lays the model's picture over the photo. Null where that picture is the result.
  std::shared_ptr<const InpaintRegion> patch();

 private:
  using Floats = std::vector<float>;

  void lay_out_tokens(const Tokenizers& tokenizers);
  std::vector<int32_t> integers(const Port& port) const;
  Floats floats(const Port& port, const Shape& shape, int turn);
  Floats for_each_pass(const Floats& prompted, const Floats& unprompted = {}) const;
  Floats token_values(const Port& port, int64_t width) const;
  Floats time_ids(const DenoisePass& leg) const;
  bool negative_is_zeros(bool of_refiner) const;
  Image fitted(const Image& image, Size size);
  std::vector<uint8_t> pixel_mask();
  Floats pixels(bool masked);
  Floats latent_mask();
  Image edges(const Image& image, const Control& control, Size size);
  Floats control_picture(size_t index, Size size);
  Floats coefficients(const SamplingPlan::PassPlan& stretch, const ModelCall& turn) const;
  Corners corners() const;
  Size in_latents(Size size) const;
  /// Channels last.
  Floats noise(NoiseIndex draw, const Shape& shape);

  const PipelineConfig* config_;
  DecodedInputs decoded_;
  Request request_;
  SamplingPlan sampling_plan_;
  GraphKey shape_;
  /// By encoder: every window of each pass.
  std::array<std::vector<Token>, 4> tokens_;
  std::array<std::vector<int32_t>, 2> ends_;
  std::shared_ptr<const InpaintRegion> patch_;
  Noise generator_;
  size_t drawn_ = 0;
  std::map<size_t, Floats> recent_draws_;
};

}  // namespace tandem
