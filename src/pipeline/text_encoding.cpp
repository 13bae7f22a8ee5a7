// Prompts, in words and in pictures, as the tokens that the UNet attends to.
#include "pipeline/pipeline_builder.h"

namespace tandem {
namespace {

using Kind = Port::Kind;

/// As A1111 does: each token is multiplied by its weight, and each chunk then gets its mean back. The factor is
/// before / after, written as 1 + (before - after) after^3 / (after^4 + floors) so that it falls back to 1 as the
/// weighted mean nears zero.
Value emphasize(const Value& hidden, const Value& weights, const Value& floors) {
  const Value plain = cast(hidden, DType::F32);
  const Value weighted = plain * weights;
  const Value before = statistics(plain).mean;
  const Value after = statistics(weighted).mean;
  const Value squared = before * before;
  const Value cubed = after * after * after;
  const Value divisor = cubed * after + squared * squared * floors.slice(0, 0, 1) + floors.slice(0, 1, 2);
  return cast(weighted + weighted * ((before - after) * cubed / divisor), hidden.dtype());
}

Value pick_layers(const std::vector<Value>& states, const GraphKey& shape) {
  const auto state = [&](int prompt) { return states.at(states.size() - 1 - shape.skipped_layers.at(prompt)); };
  if (shape.cfg_branches == 1 || shape.skipped_layers[0] == shape.skipped_layers[1]) return state(1);
  return concat(state(0).slice(0, 0, shape.chunks[0]), state(1).slice(0, shape.chunks[0], state(1).batch()), 0);
}

Value embed_picture(PipelineBuilder& sketch, size_t index) {
  const ImagePromptConfig& prompt = sketch.config.image_prompts[index];
  const int64_t passes = sketch.shape.cfg_branches;
  if (!prompt.encoder)
    return sketch.input({Kind::FaceEmbedding, index}, {passes, 1, prompt.projection.embedding_width});

  const ClipVisionConfig& c = sketch.config.image_encoders.at(*prompt.encoder);
  const Scope s = sketch.component(numbered("image_encoder", *prompt.encoder));
  const bool resamples = prompt.projection.resamples();
  const Value patches = sketch.input(
      {Kind::Patches, index}, {resamples ? passes : 1, c.transformer.positions - 1, c.patch_side * c.patch_side * 3});
  const Value hidden = clip_image_hidden(s, c, cast(patches, s.precision.compute));
  if (resamples) return hidden;
  const Value pooled = clip_image_pooled(s, c, hidden);
  return pooled.broadcast(pooled.shape().with(0, passes)) *
         cast(sketch.input({Kind::PromptedPass}, {passes, 1, 1}), pooled.dtype());
}

}  // namespace

// Weights and embeddings are inputs that a plain prompt makes neutral, so that every prompt has the same graph.
EncodedText encode_text(PipelineBuilder& sketch, bool for_refiner) {
  const DenoiserConfig& denoiser = sketch.config.denoiser(for_refiner);
  const size_t which = for_refiner ? 1 : 0;
  const int64_t passes = sketch.shape.cfg_branches;
  const auto [negative_chunks, prompt_chunks] = sketch.shape.chunks;
  const int64_t chunks = passes == 2 ? negative_chunks + prompt_chunks : prompt_chunks;
  const Value floors = sketch.input({Kind::EmphasisFloors, which}, {2});
  std::optional<Value> context;
  Value pooled;
  for (size_t i = 0; i < denoiser.text.size(); ++i) {
    if (!denoiser.text[i]) continue;
    const ClipConfig& c = *denoiser.text[i];
    const Scope s = sketch.component(kTextEncoders[i], for_refiner);
    const size_t encoder = which * denoiser.text.size() + i;
    const Value ids = sketch.input({Kind::Tokens, encoder}, {chunks, c.positions}, DType::I32);
    const Value factors = sketch.input({Kind::TokenFactors, encoder}, {ids.batch(), c.positions, 2});
    Value tokens = clip_tokens(s, c, ids);
    tokens = tokens * cast(factors.slice(-1, 0, 1), tokens.dtype());
    tokens = tokens + cast(sketch.input({Kind::TokenVectors, encoder}, tokens.shape()), tokens.dtype());

    const std::vector<Value> states = clip_states(s, c, tokens);
    if (i == 1) pooled = clip_pooled(s, c, states.back(), sketch.input({Kind::Ends, which}, {passes, 1}, DType::I32));
    const Value hidden = emphasize(pick_layers(states, sketch.shape), factors.slice(-1, 1, 2), floors);
    context = context ? concat(*context, hidden, -1) : hidden;
  }
  // An absent negative prompt is a weight of zero rather than another graph.
  const Value weights = cast(sketch.input({Kind::PassWeights, which}, {passes, 1}), pooled.dtype());
  const int64_t positions = context->shape()[1];
  if (negative_chunks == prompt_chunks) {
    return {{context->reshape({passes, prompt_chunks * positions, context->channels()})}, pooled * weights};
  }
  const Value joined = context->reshape({1, chunks * positions, context->channels()});
  return {{joined, {negative_chunks * positions, prompt_chunks * positions}}, pooled * weights};
}

std::vector<ImageTokens> encode_image_prompts(PipelineBuilder& sketch) {
  std::vector<ImageTokens> all;
  for (size_t i = 0; i < sketch.config.image_prompts.size(); ++i) {
    const Value embedding = embed_picture(sketch, i);
    const Scope s = sketch.component("image_proj")[static_cast<int64_t>(i)];
    const Value tokens =
        project_image(s, sketch.config.image_prompts[i].projection, cast(embedding, s.precision.compute));
    all.push_back({tokens, tokens * cast(sketch.input({Kind::ImageScale, i}, {1}), tokens.dtype())});
  }
  return all;
}

}  // namespace tandem
