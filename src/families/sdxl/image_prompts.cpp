// IP-Adapters and InstantID: pictures and faces as tokens that the UNet attends to.
#include "base/format.h"
#include "families/sdxl/sdxl.h"
#include "graph/ops.h"
#include "pipeline/pipeline_builder.h"

namespace tandem {
namespace {

/// What an image prompt's projection takes, with a row for each CFG branch.
Value embed_picture(PipelineBuilder& builder, const SdxlConfig& config, size_t index) {
  const ImagePromptConfig& prompt = config.image_prompts[index];
  const int64_t branches = builder.key.cfg_branches;
  if (!prompt.encoder) {
    return builder.input("face_embedding", {branches, 1, prompt.projection.embedding_width},
                         [](ImageInputs& image) { return image.for_each_branch(image.decoded().face->embedding); });
  }

  // Unconditionally, a Resampler is given the encoding of zeros, and a plain projection is given zeros.
  const bool resamples = prompt.projection.resamples();
  const ClipVisionConfig& clip = config.image_encoders.at(*prompt.encoder);
  const Scope s = builder.component(numbered("image_encoder", *prompt.encoder));
  const auto fill_patches = [index, clip, resamples](ImageInputs& image) {
    const std::vector<float> patches =
        to_patches(image.decoded().image_prompts.at(index)->image, clip.image_side, clip.patch_side);
    return resamples ? image.for_each_branch(patches) : patches;
  };
  const Shape shape{resamples ? branches : 1, clip.transformer.positions - 1, clip.patch_side * clip.patch_side * 3};
  const Value patches = builder.input(formatted("patches.{}", index), shape, fill_patches);
  const Value hidden = clip_image_hidden(s, clip, cast(patches, s.precision.compute));
  if (resamples) return hidden;
  const Value pooled = clip_image_pooled(s, clip, hidden);
  const Value is_conditional = builder.input(formatted("is_conditional.{}", index), {branches, 1, 1},
                                             [](ImageInputs& image) { return image.for_each_branch({1}); });
  return pooled.broadcast(pooled.shape().with(0, branches)) * cast(is_conditional, pooled.dtype());
}

}  // namespace

std::vector<Value> Sdxl::encode_images(PipelineBuilder& builder) const {
  if (!config_.image_prompts.empty()) builder.begin_stage("encode-image-prompts");
  std::vector<Value> results;
  for (size_t i = 0; i < config_.image_prompts.size(); ++i) {
    const Value embedding = embed_picture(builder, config_, i);
    const Scope s = builder.component("image_proj")[static_cast<int64_t>(i)];
    const Value tokens = project_image(s, config_.image_prompts[i].projection, cast(embedding, s.precision.compute));
    const Value scale = builder.input(formatted("image_scale.{}", i), {1}, [i](ImageInputs& image) {
      const Request& request = image.request();
      const bool is_instantid = i == request.image_prompts.size();
      return std::vector{
          static_cast<float>(is_instantid ? request.face_scale.value() : request.image_prompts[i].scale)};
    });
    results.insert(results.end(), {tokens, tokens * cast(scale, tokens.dtype())});
  }
  return results;
}

}  // namespace tandem
