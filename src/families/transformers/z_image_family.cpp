// Z-Image and Z-Image Turbo: Qwen3 reads the prompt as a user's turn of a chat.
#include <algorithm>

#include "base/format.h"
#include "families/tokenizers.h"
#include "families/transformers/transformer_family.h"
#include "models/qwen.h"
#include "models/z_image.h"
#include "weights/checkpoint/distillation.h"

namespace tandem {
namespace {

class ZImageFamily final : public TransformerFamily {
 public:
  explicit ZImageFamily(const ModelParts& parts)
      : TransformerFamily(parts, /*base=*/{30, 4}, /*distilled=*/{8, 1}),
        transformer(ZImageConfig::read(parts.checkpoint->config(kTransformer))),
        encoder(QwenConfig::read(parts.checkpoint->config("text_encoder"))),
        has_own_shift_(!parts.checkpoint->is_single_file() || !parts.scheduler_config.empty()) {
    expect(*parts.checkpoint, "text_encoder", "hidden_size", encoder.width, transformer.caption_width);
    expect(*parts.checkpoint, kAutoencoder, "latent_channels", autoencoder().latent_channels,
           transformer.latent_channels);
  }

  /// A single file has no scheduler. Where nothing says its type either, a request with CFG is taken to be for the
  /// base.
  SchedulerConfig schedule_for(const Request& request, const DenoisePass& pass, int steps) const override {
    if (has_own_shift_) return TransformerFamily::schedule_for(request, pass, steps);
    const bool is_base = type_of(request) ? type_of(request) == ModelType::Base : uses_cfg(request);
    return schedule(/*refines=*/false).with_shift(is_base ? kZImageBaseShift : kZImageTurboShift);
  }

  std::vector<HostTensor> host_tensors() const override {
    return {{formatted("text_encoder.{}", kQwenEmbeddings), {encoder.vocabulary, encoder.width}}};
  }

  /// A chunk is `kZImageTokenMultiple` tokens.
  PromptTokens tokenize(const Tokenizers& tokenizers, const Request& request, const Embeddings& /*embeddings*/,
                        int cfg_branches, std::array<int, 2> /*least_chunks*/) const override {
    PromptTokens all;
    for (const std::string& prompt : prompts_of(request, cfg_branches)) {
      std::vector<int32_t> ids = tokenizers.subword->encode(as_chat(prompt));
      cut(all, ids, request.prompt_tokens.value_or(kMaxProseTokens));
      const auto chunks = static_cast<int>(ceil_div(std::ssize(ids), kZImageTokenMultiple));
      all.chunks = {all.tokens.empty() ? chunks : all.chunks.front(), chunks};
      append_tokens(all, 0, ids, chunks * kZImageTokenMultiple, special_token(*tokenizers.subword, kQwenPadding));
    }
    return all;
  }

  /// For each branch, the last hidden state but one. No token sees the padding after it, so nothing is masked.
  std::vector<Value> encode_text(PipelineBuilder& builder) const override {
    std::vector<Value> results;
    for (int64_t branch = 0; branch < builder.key.cfg_branches; ++branch) {
      const auto [first, length] = tokens_of(builder.key, branch);
      const Value tokens = embeddings(builder, host_tensors().front(), 0, first, length);
      results.push_back(qwen_states(builder.component("text_encoder"), encoder, tokens, encoder.layers - 1).back());
    }
    return results;
  }

  const ZImageConfig transformer;
  const QwenConfig encoder;

 private:
  /// Where a branch's tokens begin, and how many they are with their padding.
  static std::pair<int64_t, int64_t> tokens_of(const GraphKey& key, int64_t branch) {
    return {branch * key.chunks.front() * kZImageTokenMultiple, key.chunks.at(branch) * kZImageTokenMultiple};
  }

  Value predict(PipelineBuilder& builder, const Call& call) const override {
    const auto [first, length] = tokens_of(builder.key, call.branch);
    const Value is_prompt = builder.input(
        "is_prompt." + call.name, {1, length, 1}, [first, length, branch = call.branch](ImageInputs& image) {
          std::vector<float> values(image.tokens().ends.front().at(branch) - first, 1);
          values.resize(length);
          return values;
        });
    return z_image(builder.component(kTransformer), transformer,
                   {call.latents, call.conditioning.text.at(call.branch), is_prompt, call.time});
  }

  bool has_own_shift_;
};

}  // namespace

AssembledModel assemble_z_image(const ModelParts& parts) {
  const auto family = std::make_shared<const ZImageFamily>(parts);
  return TransformerFamily::assemble(
      family, parts,
      {.subword = read_subword_tokenizer(*parts.checkpoint, 0, Subwords::Qwen, family->encoder.vocabulary)});
}

}  // namespace tandem
