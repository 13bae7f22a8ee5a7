// FLUX.1 dev and schnell: CLIP gives one vector for the prompt, and T5 its tokens.
#include <algorithm>

#include "base/format.h"
#include "families/tokenizers.h"
#include "families/transformers/transformer_family.h"
#include "models/flux.h"
#include "models/t5.h"

namespace tandem {
namespace {

constexpr size_t kClip = 0, kT5 = 1;
constexpr int kSchnellTokens = 256;

class FluxFamily final : public TransformerFamily {
 public:
  explicit FluxFamily(const ModelParts& parts)
      : TransformerFamily(parts, /*base=*/{28, 3.5}, /*distilled=*/{4, 1}),
        transformer(FluxConfig::read(parts.checkpoint->config(kTransformer))),
        clip(ClipConfig::read(parts.checkpoint->config("text_encoder"))),
        encoder(T5Config::read(parts.checkpoint->config("text_encoder_2"))) {
    const Checkpoint& checkpoint = *parts.checkpoint;
    expect(checkpoint, "text_encoder", "hidden_size", clip.width, transformer.pooled_width);
    expect(checkpoint, "text_encoder_2", "d_model", encoder.width, transformer.context_width);
    expect(checkpoint, kAutoencoder, "latent_channels", autoencoder().latent_channels, transformer.token_width / 4);
  }

  /// dev is shown its guidance, and needs no second branch for it.
  bool uses_cfg(const Request& request) const override {
    return TransformerFamily::uses_cfg(request) && (!transformer.embeds_guidance || request.embedded_guidance);
  }

  std::vector<HostTensor> host_tensors() const override {
    return {{formatted("text_encoder_2.{}", kT5Embeddings), {encoder.vocabulary, encoder.width}}};
  }

  /// A chunk is one of T5's tokens.
  PromptTokens tokenize(const Tokenizers& tokenizers, const Request& request, const Embeddings& /*embeddings*/,
                        int cfg_branches, std::array<int, 2> /*least_chunks*/) const override {
    const int length = request.prompt_tokens.value_or(transformer.embeds_guidance ? kMaxProseTokens : kSchnellTokens);
    const Tokenizer& words = *tokenizers.clip.front();
    const SubwordTokenizer& subwords = *tokenizers.subword;
    PromptTokens all{.chunks = {length, length}};
    for (const std::string& prompt : prompts_of(request, cfg_branches)) {
      std::vector<int32_t> ids = words.encode(prompt);
      ids.resize(std::min<size_t>(ids.size(), kChunkTokens));
      ids.insert(ids.begin(), words.start());
      // The padding is the end token too, so it begins at the first of those.
      ids.erase(std::ranges::find(ids, words.end()), ids.end());
      append_tokens(all, kClip, ids, kEncoderPositions, words.end());

      ids = subwords.encode(prompt);
      cut(all, ids, length - 1);
      ids.push_back(special_token(subwords, "</s>"));
      append_tokens(all, kT5, ids, length, special_token(subwords, "<pad>"));
    }
    return all;
  }

  /// The pooled vectors of all branches, and then each branch's tokens.
  std::vector<Value> encode_text(PipelineBuilder& builder) const override {
    const int64_t branches = builder.key.cfg_branches;
    const Value ids = builder.input("token_ids", {branches, clip.positions}, [](ImageInputs& image) {
      std::vector<int32_t> values;
      for (const Token& token : image.tokens().tokens.at(kClip)) values.push_back(token.id);
      return values;
    });
    const Value ends =
        builder.input("ends", {branches, 1}, [](ImageInputs& image) { return image.tokens().ends.at(kClip); });
    const Scope s = builder.component("text_encoder");
    std::vector results = {clip_sentence(s, clip, clip_states(s, clip, clip_tokens(s, clip, ids)).back(), ends)};
    const int64_t length = builder.key.chunks.back();
    for (int64_t branch = 0; branch < branches; ++branch) {
      const Value tokens = embeddings(builder, host_tensors().front(), kT5, branch * length, length);
      results.push_back(t5(builder.component("text_encoder_2"), encoder, tokens));
    }
    return results;
  }

  const FluxConfig transformer;
  const ClipConfig clip;
  const T5Config encoder;

 private:
  Value predict(PipelineBuilder& builder, const Call& call) const override {
    const std::vector<Value>& text = call.conditioning.text;
    FluxInputs inputs{
        {call.latents}, text.at(1 + call.branch), call.time, text.front().slice(0, call.branch, call.branch + 1)};
    if (transformer.embeds_guidance) {
      inputs.guidance = builder.input("guidance." + call.name, {1}, [](ImageInputs& image) {
        const Request& request = image.request();
        return std::vector{static_cast<float>(request.embedded_guidance.value_or(*request.guidance))};
      });
    }
    return flux(builder.component(kTransformer), transformer, inputs);
  }
};

}  // namespace

AssembledModel assemble_flux(const ModelParts& parts) {
  const auto family = std::make_shared<const FluxFamily>(parts);
  return TransformerFamily::assemble(
      family, parts,
      {{read_clip_tokenizer(*parts.checkpoint, kClip, family->clip)},
       read_subword_tokenizer(*parts.checkpoint, kT5, Subwords::T5, family->encoder.vocabulary)});
}

}  // namespace tandem
