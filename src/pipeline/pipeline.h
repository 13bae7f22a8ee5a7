// SDXL's text-to-image pipeline, as one graph of stages: encode, prepare, denoise, decode. It names no device.
#pragma once

#include <array>
#include <functional>

#include "graph/builder.h"
#include "models/clip.h"
#include "models/unet.h"
#include "models/vae.h"
#include "pipeline/schedule.h"

namespace tandem {

constexpr std::array<std::string_view, 2> kTextEncoders = {"text_encoder", "text_encoder_2"};

struct PipelineConfig {
  std::array<ClipConfig, 2> text;
  UNetConfig unet;
  VaeConfig vae;
  SchedulerConfig scheduler;
  bool zeros_for_absent_negative = true;

  Size default_size() const;

  /// `config_of` gives the config of "model_index" or of a component. They are checked against each other too.
  static PipelineConfig read(const std::function<Config(std::string_view)>& config_of);
};

struct Precisions {
  std::array<Precision, 2> text;
  Precision unet;
  Precision vae;
  Precision vae_last_layer;
};

/// All of a request that decides its graph. The rest is input, so requests of one shape share a plan.
struct ImageShape {
  Size size;
  /// 2 with guidance: the unprompted pass, then the prompted one.
  int passes = 1;
  /// How many windows of the text encoders the longer prompt fills.
  int chunks = 1;
  /// Whether the sampler adds fresh noise in each step.
  bool adds_noise = false;

  auto operator<=>(const ImageShape&) const = default;
};

/// The names of the graph's inputs, which ImageJob fills, and of its one output.
namespace port {
constexpr std::array<std::string_view, 2> kTokens = {"tokens", "tokens_2"};
constexpr std::string_view kEnds = "ends";
constexpr std::string_view kPassWeights = "pass_weights";
constexpr std::string_view kTimeIds = "time_ids";
constexpr std::string_view kLatents = "latents";
constexpr std::string_view kCoefficients = "coefficients";
constexpr std::string_view kNoise = "noise";
constexpr std::string_view kLatentStatistics = "latent_statistics";
constexpr std::string_view kImage = "image";
}  // namespace port

/// The positions in `port::kCoefficients`.
enum class Coefficient { Timestep, InputScale, Guidance, Keep, Prediction, Noise, Count };

/// The hoisted graph. With `split_passes` each guidance pass is a lane of its own; otherwise they are one batch.
Graph build_pipeline(const PipelineConfig& config, const Precisions& precisions, const ImageShape& shape,
                     bool split_passes);

}  // namespace tandem
