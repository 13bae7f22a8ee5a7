// Prompts, in words and in pictures, as the tokens that the UNet attends to.
#include "pipeline/sketch.h"

namespace tandem {
namespace {

using Kind = Port::Kind;

/// As A1111 does: each token is multiplied by its weight, and each chunk then gets its mean back.
Value emphasize(const Value& hidden, const Value& weights) {
  const Value plain = cast(hidden, DType::F32);
  const Value weighted = plain * weights;
  const Value before = statistics(plain).mean;
  return cast(weighted * (before / statistics(weighted).mean), hidden.dtype());
}

Value pick_layers(const std::vector<Value>& states, const ImageShape& shape) {
  const auto state = [&](int prompt) { return states.at(states.size() - 1 - shape.skipped_layers.at(prompt)); };
  if (shape.passes == 1 || shape.skipped_layers[0] == shape.skipped_layers[1]) return state(1);
  return concat(state(0).slice(0, 0, shape.chunks), state(1).slice(0, shape.chunks, 2 * shape.chunks), 0);
}

Value embed_picture(Sketch& sketch, size_t index) {
  const ImagePromptConfig& prompt = sketch.config.image_prompts[index];
  const int64_t passes = sketch.shape.passes;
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
EncodedText encode_text(Sketch& sketch, bool for_refiner) {
  const DenoiserConfig& denoiser = sketch.config.denoiser(for_refiner);
  const size_t which = for_refiner ? 1 : 0;
  const int64_t passes = sketch.shape.passes;
  std::optional<Value> context;
  Value pooled;
  for (size_t i = 0; i < denoiser.text.size(); ++i) {
    if (!denoiser.text[i]) continue;
    const ClipConfig& c = *denoiser.text[i];
    const Scope s = sketch.component(kTextEncoders[i], for_refiner);
    const size_t encoder = which * denoiser.text.size() + i;
    const Value ids = sketch.input({Kind::Tokens, encoder}, {passes * sketch.shape.chunks, c.positions}, DType::I32);
    const Value factors = sketch.input({Kind::TokenFactors, encoder}, {ids.batch(), c.positions, 2});
    Value tokens = clip_tokens(s, c, ids);
    tokens = tokens * cast(factors.slice(-1, 0, 1), tokens.dtype());
    tokens = tokens + cast(sketch.input({Kind::TokenVectors, encoder}, tokens.shape()), tokens.dtype());

    const std::vector<Value> states = clip_states(s, c, tokens);
    if (i == 1) pooled = clip_pooled(s, c, states.back(), sketch.input({Kind::Ends, which}, {passes, 1}, DType::I32));
    const Value hidden = emphasize(pick_layers(states, sketch.shape), factors.slice(-1, 1, 2));
    context = context ? concat(*context, hidden, -1) : hidden;
  }
  // An absent negative prompt is a weight of zero rather than another graph.
  const Value weights = cast(sketch.input({Kind::PassWeights, which}, {passes, 1}), pooled.dtype());
  const Value rows = context->reshape({passes, sketch.shape.chunks * context->shape()[1], context->channels()});
  return {rows * weights.reshape({passes, 1, 1}), pooled * weights};
}

std::vector<ImageTokens> encode_image_prompts(Sketch& sketch) {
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
