// SDXL's prompts: tokens in chunks, both CLIP encoders, and A1111's emphasis.
#include <algorithm>

#include "base/format.h"
#include "families/sdxl/sdxl.h"
#include "graph/ops.h"
#include "pipeline/pipeline_builder.h"

namespace tandem {
namespace {

// The order of the CFG branches.
constexpr size_t kNegative = 0;
constexpr size_t kPositive = 1;

/// Emphasis gives a chunk its mean back less and less once that has fallen below a twentieth, which bounds the factor
/// at about 12. The second term is for a mean that was zero to begin with.
constexpr std::array kEmphasisFloors = {1.0F / (20 * 20 * 20 * 20), 1e-30F};

bool negative_is_zeros(const DenoiserConfig& denoiser, const Request& request) {
  const bool is_absent = !request.negative || (request.negative->empty() && !request.as_diffusers);
  return is_absent && denoiser.zeros_for_absent_negative;
}

std::array<std::vector<Phrase>, 2> phrases_of(const Request& request) {
  const std::string negative = request.negative.value_or("");
  if (request.literal) return {std::vector{Phrase{negative}}, std::vector{Phrase{request.prompt}}};
  return {parse_phrases(negative), parse_prompt(request.prompt).phrases};
}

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

/// Each prompt's hidden states at the layer that its clip skip asks for.
Value pick_layers(const std::vector<Value>& states, const GraphKey& key) {
  const auto state = [&](size_t branch) { return states.at(states.size() - 1 - key.skipped_layers.at(branch)); };
  const Value positive = state(kPositive);
  if (key.cfg_branches == 1 || key.skipped_layers[kNegative] == key.skipped_layers[kPositive]) return positive;
  const int first_positive = key.chunks[kNegative];
  return concat(state(kNegative).slice(0, 0, first_positive), positive.slice(0, first_positive, positive.batch()), 0);
}

struct TokenInputs {
  /// int32 [chunks, positions]
  Value ids;
  /// [chunks, positions, 1]: 0 where an embedding replaces the token, and else 1. Then each token's emphasis.
  Value keeps_id, weights;
  /// [chunks, positions, width]: the embedding's vector, or zeros.
  Value vectors;
};

// Weights and embeddings are inputs that a plain prompt makes neutral, so that every prompt has the same graph.
TokenInputs token_inputs(PipelineBuilder& builder, const ClipConfig& clip, size_t encoder) {
  const GraphKey& key = builder.key;
  const int64_t chunks = key.chunks[kPositive] + (key.cfg_branches == 2 ? key.chunks[kNegative] : 0);
  const Value ids =
      builder.input(formatted("token_ids.{}", encoder), {chunks, clip.positions}, [encoder](ImageInputs& image) {
        std::vector<int32_t> values;
        for (const Token& token : image.tokens().tokens.at(encoder)) values.push_back(token.id);
        return values;
      });
  const Value factors =
      builder.input(formatted("token_factors.{}", encoder), {chunks, clip.positions, 2}, [encoder](ImageInputs& image) {
        std::vector<float> values;
        for (const Token& token : image.tokens().tokens.at(encoder)) {
          values.insert(values.end(), {token.vector.empty() ? 1.0F : 0, token.weight});
        }
        return values;
      });
  const auto fill_vectors = [encoder, width = clip.width](ImageInputs& image) {
    const std::vector<Token>& tokens = image.tokens().tokens.at(encoder);
    std::vector<float> values(tokens.size() * width);
    for (size_t i = 0; i < tokens.size(); ++i) std::ranges::copy(tokens[i].vector, &values[i * width]);
    return values;
  };
  return {ids, factors.slice(-1, 0, 1), factors.slice(-1, 1, 2),
          builder.input(formatted("token_vectors.{}", encoder), {chunks, clip.positions, clip.width}, fill_vectors)};
}

/// Appends the context and the pooled text of the model, or of its refiner.
void encode_for(PipelineBuilder& builder, const DenoiserConfig& denoiser, bool refines, std::vector<Value>& results) {
  const int64_t branches = builder.key.cfg_branches;
  const Value floors = builder.input(component_name("emphasis_floors", refines), {2}, [](ImageInputs&) {
    return std::vector(kEmphasisFloors.begin(), kEmphasisFloors.end());
  });
  std::optional<Value> context;
  Value pooled;
  for (size_t i = 0; i < denoiser.text.size(); ++i) {
    if (!denoiser.text[i]) continue;
    const ClipConfig& clip = *denoiser.text[i];
    const Scope s = builder.component(component_name(kTextEncoders[i], refines));
    const size_t encoder = (refines ? kTextEncoders.size() : 0) + i;
    const TokenInputs in = token_inputs(builder, clip, encoder);
    Value tokens = clip_tokens(s, clip, in.ids);
    tokens = tokens * cast(in.keeps_id, tokens.dtype());
    tokens = tokens + cast(in.vectors, tokens.dtype());

    const std::vector<Value> states = clip_states(s, clip, tokens);
    if (i + 1 == denoiser.text.size()) {
      const Value ends = builder.input(formatted("ends.{}", encoder), {branches, 1},
                                       [encoder](ImageInputs& image) { return image.tokens().ends.at(encoder); });
      pooled = clip_pooled(s, clip, states.back(), ends);
    }
    const Value hidden = emphasize(pick_layers(states, builder.key), in.weights, floors);
    context = context ? concat(*context, hidden, -1) : hidden;
  }
  // An absent negative prompt is a weight of zero, and needs no other graph.
  const Value weights =
      builder.input(component_name("pooled_weights", refines), {branches, 1}, [&denoiser](ImageInputs& image) {
        return image.for_each_branch({1}, {negative_is_zeros(denoiser, image.request()) ? 0 : 1.0F});
      });
  results.insert(results.end(), {context.value(), pooled * cast(weights, pooled.dtype())});
}

}  // namespace

// Each chunk is encoded by itself, between its own start and end. The pooled vector is the first chunk's.
PromptTokens Sdxl::tokenize(const Tokenizers& tokenizers, const Request& request, const Embeddings& embeddings,
                            int cfg_branches, std::array<int, 2> least_chunks) const {
  constexpr std::array kNames = {"negative prompt", "prompt"};
  const std::array phrases = phrases_of(request);
  const size_t first_branch = cfg_branches == 2 ? kNegative : kPositive;
  PromptTokens all{.chunks = least_chunks};
  std::vector<std::array<std::vector<Token>, 2>> unpadded(tokenizers.clip.size());
  for (size_t i = 0; i < tokenizers.clip.size(); ++i) {
    for (size_t branch = first_branch; tokenizers.clip[i] && branch <= kPositive; ++branch) {
      unpadded[i][branch] = tokenize_prompt(phrases[branch], *tokenizers.clip[i], embeddings, i % kTextEncoders.size(),
                                            kNames[branch], request.literal);
      all.chunks[branch] =
          std::max(all.chunks[branch], static_cast<int>(unpadded[i][branch].size()) / kEncoderPositions);
    }
  }
  // Attention to zeros gives zeros however many there are, and branches of one length are quicker.
  const bool all_zeros =
      negative_is_zeros(config_.base, request) && negative_is_zeros(config_.denoiser(has_refiner()), request);
  if (cfg_branches == 1 || all_zeros) all.chunks[kNegative] = all.chunks[kPositive];

  all.tokens.resize(tokenizers.clip.size());
  all.ends.resize(tokenizers.clip.size());
  for (size_t i = 0; i < tokenizers.clip.size(); ++i) {
    for (size_t branch = first_branch; tokenizers.clip[i] && branch <= kPositive; ++branch) {
      std::vector<Token>& own = unpadded[i][branch];
      const std::vector<Token> empty = tokenize_prompt({}, *tokenizers.clip[i], {}, 0, "", request.literal);
      while (std::ssize(own) < all.chunks[branch] * kEncoderPositions)
        own.insert(own.end(), empty.begin(), empty.end());
      if (branch == kNegative && negative_is_zeros(config_.denoiser(i >= kTextEncoders.size()), request)) {
        for (Token& token : own) token.weight = 0;
      }
      const auto end = std::ranges::find(own, tokenizers.clip[i]->end(), &Token::id) - own.begin();
      all.ends[i].push_back(static_cast<int32_t>(std::ssize(all.tokens[i]) + end));
      all.tokens[i].insert(all.tokens[i].end(), own.begin(), own.end());
    }
  }
  return all;
}

std::vector<Value> Sdxl::encode_text(PipelineBuilder& builder) const {
  std::vector<Value> results;
  encode_for(builder, config_.base, /*refines=*/false, results);
  if (config_.refiner) encode_for(builder, *config_.refiner, /*refines=*/true, results);
  return results;
}

}  // namespace tandem
