#include "pipeline/pipeline.h"

#include "base/error.h"
#include "base/format.h"
#include "graph/ops.h"
#include "graph/passes.h"

namespace tandem {
namespace {

constexpr int64_t kTimeIds = 6;

/// What the UNet is told, with a row for each pass.
struct Conditions {
  Value context;
  Value pooled;
  Value time_ids;
};

class PipelineWriter {
 public:
  PipelineWriter(const PipelineConfig& config, const Precisions& precisions, const ImageShape& shape, bool split_passes)
      : config_(config), precisions_(precisions), shape_(shape), lanes_(split_passes ? shape.passes : 1) {}

  Graph write() {
    builder_.begin_stage("encode");
    const Conditions conditions = encode();

    builder_.begin_stage("prepare");
    const int64_t scale = config_.vae.scale();
    const Value latents = builder_.variable(
        input(port::kLatents, {1, shape_.size.height / scale, shape_.size.width / scale, config_.vae.latent_channels}));

    builder_.begin_stage("denoise", /*loops=*/true);
    builder_.assign(latents, step(latents, conditions));

    builder_.begin_stage("decode");
    builder_.output(std::string(port::kImage), decode(latents));
    return builder_.finish();
  }

 private:
  Value input(std::string_view name, const Shape& shape, Role role = Role::Input, DType dtype = DType::F32) {
    return builder_.input(std::string(name), dtype, shape, role);
  }

  Conditions encode() {
    const int64_t passes = shape_.passes;
    const int64_t positions = config_.text[0].positions;
    const auto scope = [&](int i) { return builder_.component(kTextEncoders[i], precisions_.text[i]); };
    const auto hidden = [&](int i) {
      const Value ids = input(port::kTokens[i], {passes * shape_.chunks, positions}, Role::Input, DType::I32);
      return clip_hidden(scope(i), config_.text[i], ids);
    };
    const Value first = hidden(0);
    const Value second = hidden(1);
    const Value pooled =
        clip_pooled(scope(1), config_.text[1], second, input(port::kEnds, {passes, 1}, Role::Input, DType::I32));
    const Value context =
        concat(first, second, -1).reshape({passes, shape_.chunks * positions, config_.unet.context_width});

    // An absent negative prompt is a weight of zero rather than another graph.
    const Value weights = cast(input(port::kPassWeights, {passes, 1}), context.dtype());
    return {context * weights.reshape({passes, 1, 1}), pooled * weights, input(port::kTimeIds, {passes, kTimeIds})};
  }

  Value step(const Value& latents, const Conditions& conditions) {
    const Value coefficients = input(port::kCoefficients, {static_cast<int64_t>(Coefficient::Count)}, Role::StepInput);
    const auto coefficient = [&](Coefficient which) {
      return coefficients.slice(0, static_cast<int64_t>(which), static_cast<int64_t>(which) + 1);
    };

    const int64_t batch = shape_.passes / lanes_;
    std::vector<Value> predictions;
    for (int lane = 0; lane < lanes_; ++lane) {
      builder_.begin_lane(lane);
      // Each lane scales the latents for itself, so that none waits for another to start.
      const Value scaled = cast(latents * coefficient(Coefficient::InputScale), precisions_.unet.compute);
      const Value x = batch == 1 ? scaled : concat(scaled, scaled, 0);
      const auto own = [&](const Value& all) { return all.slice(0, lane * batch, (lane + 1) * batch); };
      const UNetInputs inputs{x, coefficient(Coefficient::Timestep), own(conditions.context), own(conditions.pooled),
                              own(conditions.time_ids)};
      const Value output = cast(unet(builder_.component("unet", precisions_.unet), config_.unet, inputs), DType::F32);
      for (int64_t i = 0; i < batch; ++i) predictions.push_back(output.slice(0, i, i + 1));
    }

    Value prediction = predictions.back();
    if (shape_.passes == 2)
      prediction = predictions[0] + (prediction - predictions[0]) * coefficient(Coefficient::Guidance);
    const Value moved = prediction * coefficient(Coefficient::Prediction);
    const Value next = moved + latents * coefficient(Coefficient::Keep);
    if (!shape_.adds_noise) return next;
    return next + input(port::kNoise, latents.shape(), Role::StepInput) * coefficient(Coefficient::Noise);
  }

  Value decode(const Value& latents) {
    const Value statistics = input(port::kLatentStatistics, {2, config_.vae.latent_channels});
    const Value z = cast(latents * statistics.slice(0, 0, 1) + statistics.slice(0, 1, 2), precisions_.vae.compute);
    return vae_decode(builder_.component("vae", precisions_.vae), config_.vae, z, precisions_.vae_last_layer);
  }

  const PipelineConfig& config_;
  const Precisions& precisions_;
  const ImageShape& shape_;
  int lanes_;
  Builder builder_;
};

}  // namespace

Size PipelineConfig::default_size() const {
  const int side = static_cast<int>(unet.sample_size * vae.scale());
  return {side, side};
}

PipelineConfig PipelineConfig::read(const std::function<Config(std::string_view)>& config_of) {
  Config index = config_of("model_index");
  index.require("add_watermarker", "false");
  index.require("requires_aesthetics_score", "false");
  PipelineConfig c{
      .text = {ClipConfig::read(config_of(kTextEncoders[0])), ClipConfig::read(config_of(kTextEncoders[1]))},
      .unet = UNetConfig::read(config_of("unet")),
      .vae = VaeConfig::read(config_of("vae")),
      .scheduler = SchedulerConfig::read(config_of("scheduler")),
      .zeros_for_absent_negative = index.flag("force_zeros_for_empty_prompt", true)};

  const auto expect = [&](const std::string& key, int64_t value, int64_t wanted, std::string_view why) {
    if (value != wanted) config_of("unet").refuse(key, formatted("it must be {}, {}", wanted, why));
  };
  expect("in_channels", c.unet.in_channels, c.vae.latent_channels, "the VAE's latent channels");
  expect("out_channels", c.unet.out_channels, c.vae.latent_channels, "the VAE's latent channels");
  expect("cross_attention_dim", c.unet.context_width, c.text[0].width + c.text[1].width, "both text encoders' widths");
  expect("projection_class_embeddings_input_dim", c.unet.conditions_width,
         c.text[1].projection_width + kTimeIds * c.unet.size_embedding_width,
         "the pooled text and six size conditions");
  return c;
}

Graph build_pipeline(const PipelineConfig& config, const Precisions& precisions, const ImageShape& shape,
                     bool split_passes) {
  Graph graph = PipelineWriter(config, precisions, shape, split_passes).write();
  hoist(graph);
  return graph;
}

}  // namespace tandem
