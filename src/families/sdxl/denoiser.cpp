// One call of SDXL: its ControlNets, and then the UNet.
#include "base/format.h"
#include "families/sdxl/sdxl.h"
#include "graph/ops.h"
#include "pipeline/pipeline_builder.h"

namespace tandem {
namespace {

// The aesthetic scores that diffusers tells a refiner.
constexpr float kUncondScore = 2.5F;
constexpr float kCondScore = 6;

/// The original size, the crop's corner, and the target size or a score.
Value time_ids(PipelineBuilder& builder, const DenoiserConfig& denoiser, const DenoisePass& pass) {
  const auto ids = [&](float score) {
    const auto height = static_cast<float>(pass.size.height);
    const auto width = static_cast<float>(pass.size.width);
    return denoiser.has_aesthetic_score ? std::vector<float>{height, width, 0, 0, score}
                                        : std::vector<float>{height, width, 0, 0, height, width};
  };
  return builder.input(formatted("time_ids.{}", pass.index), {builder.key.cfg_branches, denoiser.time_ids()},
                       [cond = ids(kCondScore), uncond = ids(kUncondScore)](ImageInputs& image) {
                         return image.for_each_branch(cond, uncond);
                       });
}

/// `chunks` is [chunks, positions, width].
TextContext context_of(const Value& chunks, const GraphKey& key) {
  const int64_t positions = chunks.shape()[1];
  const auto [negative, positive] = key.chunks;
  if (negative == positive) return {chunks.reshape({key.cfg_branches, positive * positions, chunks.channels()})};
  return {chunks.reshape({1, chunks.batch() * positions, chunks.channels()}),
          {negative * positions, positive * positions}};
}

ControlEmbedding embed_control(PipelineBuilder& builder, const ControlNetConfig& config, size_t index,
                               const DenoisePass& pass) {
  const auto name = [&](std::string_view input) { return formatted("control_{}.{}.{}", input, index, pass.index); };
  const Scope s = builder.component(numbered("controlnet", index));
  const auto fill_picture = [index, size = pass.size, bgr = config.bgr](ImageInputs& image) {
    Image picture = image.pictures().control_picture(index, size);
    for (size_t i = 0; bgr && i < picture.rgb.size(); i += 3) std::swap(picture.rgb[i], picture.rgb[i + 2]);
    return to_floats(picture, 0);
  };
  const Value picture = builder.input(name("picture"), {1, pass.size.height, pass.size.width, 3}, fill_picture);
  if (config.types == 0) return controlnet_hint(s, config, picture);

  const auto type_of = [index](const ImageInputs& image) {
    return static_cast<int32_t>(image.request().controls.at(index).type.value());
  };
  const Value type =
      builder.input(name("type"), {1, 1}, [type_of](ImageInputs& image) { return std::vector{type_of(image)}; });
  const Value flags = builder.input(name("flags"), {config.types}, [type_of, types = config.types](ImageInputs& image) {
    std::vector<float> one_hot(types);
    one_hot.at(type_of(image)) = 1;
    return one_hot;
  });
  return union_hint(s, config, picture, type, flags);
}

/// Each ControlNet's scale in one model call, which is zero outside its range of steps.
std::vector<float> control_scales(const Request& request, const SamplingPlan::PassPlan& pass, int call, size_t count) {
  const int step = pass.sampling.model_calls.at(call).step;
  const double steps = pass.steps_to_the_end;
  // diffusers asks where a step ends, and A1111 where it begins.
  const double reached = (request.follows_a1111() ? step : step + 1) / steps;
  std::vector<float> scales;
  for (size_t i = 0; i < count; ++i) {
    const Control control = i < request.controls.size() ? request.controls[i] : Control{.scale = *request.pose_scale};
    const bool acts = step / steps >= control.start && reached <= control.end;
    scales.push_back(acts ? static_cast<float>(control.scale) : 0);
  }
  return scales;
}

class UNetCall {
 public:
  UNetCall(PipelineBuilder& builder, const SdxlConfig& config, const Conditioning& conditioning,
           const DenoisePass& pass)
      : builder_(builder), config_(config), refines_(pass.refines) {
    const size_t first_text = refines_ ? 2 : 0;
    context_ = context_of(conditioning.text.at(first_text), builder.key);
    pooled_ = conditioning.text.at(first_text + 1);
    if (!refines_) add_adapters(conditioning, pass);
    time_ids_ = time_ids(builder, config.denoiser(refines_), pass);
  }

  Value operator()(const DenoiserInputs& in) const {
    const auto own_rows = [&](const Value& all) { return all.slice(0, in.first_branch, in.end_branch); };
    const auto for_each_branch = [&](const Value& one) {
      const Shape batch = one.shape().with(0, in.end_branch - in.first_branch);
      return dense(cast(one.broadcast(batch), context_.tokens.dtype()));
    };
    const DenoiserConfig& denoiser = config_.denoiser(refines_);
    UNetInputs inputs{.timestep = in.timestep,
                      .context = context_.members(in.first_branch, in.end_branch),
                      .pooled = own_rows(pooled_),
                      .time_ids = own_rows(time_ids_)};
    if (!controls_.empty() || !denoiser.inpaints()) inputs.latents = for_each_branch(in.latents);

    std::optional<Features> residuals;
    for (int64_t i = 0; i < std::ssize(controls_); ++i) {
      UNetInputs seen = inputs;
      // InstantID's ControlNet attends to the face in place of the text.
      if (config_.has_instantid() && i + 1 == std::ssize(controls_)) seen.context = {own_rows(images_.back().tokens)};
      residuals = controlnet(builder_.component(numbered("controlnet", i)), config_.controls[i], seen, controls_[i],
                             control_scales_.slice(0, i, i + 1), residuals);
    }
    inputs.residuals = std::move(residuals);
    for (const ImageTokens& image : images_) inputs.images.push_back({own_rows(image.tokens), own_rows(image.scaled)});
    if (denoiser.inpaints()) {
      inputs.latents = for_each_branch(concat(concat(in.latents, in.mask.value(), -1), in.masked_latents.value(), -1));
    }
    return cast(unet(builder_.component(component_name("unet", refines_)), denoiser.unet, inputs), DType::F32);
  }

 private:
  void add_adapters(const Conditioning& conditioning, const DenoisePass& pass) {
    for (size_t i = 0; i < conditioning.images.size(); i += 2) {
      images_.push_back({conditioning.images[i], conditioning.images[i + 1]});
    }
    const size_t count = config_.controls.size();
    if (count == 0) return;
    for (size_t i = 0; i < count; ++i) controls_.push_back(embed_control(builder_, config_.controls[i], i, pass));
    control_scales_ =
        builder_.step_input(formatted("control_scales.{}", pass.index), {std::ssize(controls_)},
                            [pass, count](ImageInputs& image, int call) {
                              return control_scales(image.request(), image.pass_plan(pass.index), call, count);
                            });
  }

  PipelineBuilder& builder_;
  const SdxlConfig& config_;
  bool refines_;
  TextContext context_;
  Value pooled_;
  Value time_ids_;
  std::vector<ImageTokens> images_;
  std::vector<ControlEmbedding> controls_;
  Value control_scales_;
};

}  // namespace

Denoiser Sdxl::prepare(PipelineBuilder& builder, const Conditioning& conditioning, const DenoisePass& pass) const {
  return UNetCall(builder, config_, conditioning, pass);
}

}  // namespace tandem
