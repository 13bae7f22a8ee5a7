// One turn of a loop: the ControlNets and the UNet for each branch, then guidance and the sampler on fp32 latents.
#include "pipeline/pipeline_builder.h"

namespace tandem {
namespace {

using Kind = Port::Kind;

class DenoiseLoopBuilder {
 public:
  DenoiseLoopBuilder(PipelineBuilder& sketch, const LegInputs& in)
      : sketch_(sketch),
        builder_(sketch.builder),
        shape_(sketch.shape),
        in_(in),
        denoiser_(sketch.config.denoiser(in.leg.refines)),
        rows_(1 + shape_.history + (shape_.previews ? 1 : 0)) {}

  Value write(const Value& latents) {
    for (size_t i = 0; i < sketch_.config.controls.size() && !in_.leg.refines; ++i) hints_.push_back(hint(i));
    time_ids_ = sketch_.input({Kind::TimeIds, in_.index}, {shape_.cfg_branches, denoiser_.time_ids()});
    // The latents, the sampler's history and the preview, one after another.
    const Value state = builder_.variable(latents.broadcast(latents.shape().with(0, rows_)));

    builder_.begin_stage(in_.leg.refines ? "refine" : "denoise", /*loops=*/true);
    coefficients_ = sketch_.input({Kind::Coefficients, in_.index}, {column_start(shape_.history + 3)}, DType::F32,
                                  TensorKind::StepInput);
    if (shape_.previews) builder_.output(Port{Kind::Preview, in_.index}.name(), state.slice(0, rows_ - 1, rows_));
    const Value x = state.slice(0, 0, 1);
    std::vector<Value> predictions;
    for (int branch = 0; branch < sketch_.branches; ++branch) {
      const Value output = predict(branch, x);
      for (int64_t i = 0; i < output.batch(); ++i) predictions.push_back(output.slice(0, i, i + 1));
    }
    builder_.assign(state, restore_unmasked(advance(state, guide(predictions))));
    return x;
  }

 private:
  Value number(int64_t index) const { return coefficients_.slice(0, index, index + 1); }
  Value number(Coefficient which) const { return number(static_cast<int64_t>(which)); }
  int64_t column_start(int64_t column) const {
    return static_cast<int64_t>(Coefficient::Count) + std::ssize(hints_) + column * rows_;
  }

  ControlEmbedding hint(size_t index) {
    const ControlNetConfig& c = sketch_.config.controls[index];
    const Scope s = sketch_.component(numbered("controlnet", index));
    const Value picture = sketch_.input({Kind::ControlPicture, index}, {1, in_.leg.size.height, in_.leg.size.width, 3});
    if (c.types == 0) return controlnet_hint(s, c, picture);
    const Value type = sketch_.input({Kind::ControlType, index}, {1, 1}, DType::I32);
    return union_hint(s, c, picture, type, sketch_.input({Kind::ControlFlags, index}, {c.types}));
  }

  Value predict(int branch, const Value& x) {
    builder_.begin_branch(branch);
    const int64_t batch = shape_.cfg_branches / sketch_.branches;
    const auto own = [&](const Value& all) { return all.slice(0, branch * batch, (branch + 1) * batch); };
    const auto for_each_pass = [&](const Value& one) {
      return dense(cast(one.broadcast(one.shape().with(0, batch)), in_.text.context.tokens.dtype()));
    };
    // Each branch scales the latents for itself, so that none waits for another to start.
    const Value scaled = x * number(Coefficient::InputScale);
    UNetInputs inputs{.timestep = number(Coefficient::Timestep),
                      .context = in_.text.context.members(branch * batch, (branch + 1) * batch),
                      .pooled = own(in_.text.pooled),
                      .time_ids = own(time_ids_)};
    if (!hints_.empty() || !denoiser_.inpaints()) inputs.latents = for_each_pass(scaled);

    std::optional<Features> residuals;
    for (size_t i = 0; i < hints_.size(); ++i) {
      UNetInputs seen = inputs;
      if (sketch_.config.has_instantid() && i + 1 == hints_.size()) seen.context = {own(in_.images.back().tokens)};
      const Value scale = number(static_cast<int64_t>(Coefficient::Count) + static_cast<int64_t>(i));
      residuals = controlnet(sketch_.component(numbered("controlnet", i)), sketch_.config.controls[i], seen, hints_[i],
                             scale, residuals);
    }
    inputs.residuals = std::move(residuals);
    for (const ImageTokens& image : in_.images) inputs.images.push_back({own(image.tokens), own(image.scaled)});
    if (denoiser_.inpaints()) {
      inputs.latents = for_each_pass(concat(concat(scaled, in_.inpainting->mask, -1), *in_.inpainting->remainder, -1));
    }
    return cast(unet(sketch_.component("unet", in_.leg.refines), denoiser_.unet, inputs), DType::F32);
  }

  Value guide(const std::vector<Value>& predictions) const {
    const Value& prompted = predictions.back();
    if (shape_.cfg_branches == 1) return prompted;
    const Value guided = predictions[0] + (prompted - predictions[0]) * number(Coefficient::Guidance);
    if (!shape_.rescales_guidance) return guided;
    // Lin et al., "Common Diffusion Noise Schedules and Sample Steps are Flawed", section 3.4.
    const Value wanted = statistics(prompted).variance;
    const Value rescaled = guided * sqrt(wanted / statistics(guided).variance);
    return guided + (rescaled - guided) * number(Coefficient::Rescale);
  }

  /// The sampler's matrix times the state, the prediction and fresh noise.
  Value advance(const Value& state, const Value& prediction) {
    const auto term = [&](const Value& x, int64_t column) {
      const Value factors = coefficients_.slice(0, column_start(column), column_start(column + 1));
      return x.broadcast(state.shape()) * factors.reshape({rows_, 1, 1, 1});
    };
    Value next = term(prediction, shape_.history + 1);
    for (int64_t i = 0; i <= shape_.history; ++i) next = next + term(state.slice(0, i, i + 1), i);
    if (!shape_.adds_noise) return next;
    const Value noise =
        sketch_.input({Kind::TurnNoise, in_.index}, prediction.shape(), DType::F32, TensorKind::StepInput);
    return next + term(noise, shape_.history + 2);
  }

  Value restore_unmasked(const Value& next) const {
    if (!in_.inpainting || denoiser_.inpaints()) return next;
    const Inpainting& given = *in_.inpainting;
    const Value repainted = next.slice(0, 0, 1) * given.mask;
    const Value signal = *given.image * number(Coefficient::NextSignal);
    const Value x = repainted + (signal + *given.noise * number(Coefficient::NextNoise)) * given.complement;
    return rows_ == 1 ? x : concat(x, next.slice(0, 1, rows_), 0);
  }

  PipelineBuilder& sketch_;
  Builder& builder_;
  const GraphKey& shape_;
  const LegInputs& in_;
  const DenoiserConfig& denoiser_;
  int64_t rows_;
  std::vector<ControlEmbedding> hints_;
  Value time_ids_;
  Value coefficients_;
};

}  // namespace

Value denoise(PipelineBuilder& sketch, const LegInputs& inputs, const Value& latents) {
  return DenoiseLoopBuilder(sketch, inputs).write(latents);
}

}  // namespace tandem
