// FLUX.2 klein: three of Qwen3's hidden states condition it, and reference pictures join the image's tokens.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/format.h"
#include "families/tokenizers.h"
#include "families/transformers/transformer_family.h"
#include "models/flux.h"
#include "models/qwen.h"
#include "pipeline/autoencoding.h"
#include "vision/resize.h"

namespace tandem {
namespace {

/// The layers whose outputs are joined, counted from 1.
constexpr std::array<int64_t, 3> kLayers = {9, 18, 27};
constexpr double kMaxReferencePixels = 1024 * 1024;
constexpr int kMaxReferenceRatio = 8;

/// Black Forest Labs' fit of the shift's logarithm: a line in the tokens at 10 steps, and another at 200.
double log_shift(int64_t image_tokens, int steps) {
  constexpr int64_t kMaxTokensForSteps = 4300;
  const auto tokens = static_cast<double>(image_tokens);
  const double at_200 = 0.00016927 * tokens + 0.45666666;
  const double at_10 = 8.73809524e-5 * tokens + 1.89833333;
  return image_tokens > kMaxTokensForSteps ? at_200 : std::lerp(at_10, at_200, (steps - 10) / 190.0);
}

/// A large reference shrinks to this, before its sides are cropped to whole tokens.
Size shrunk_size(const Image& image) {
  const double factor =
      std::min(1.0, std::sqrt(kMaxReferencePixels / (static_cast<double>(image.width) * image.height)));
  return {static_cast<int>(image.width * factor), static_cast<int>(image.height * factor)};
}

std::vector<float> reference_pixels(const Image& given, Size size) {
  const Size shrunk = shrunk_size(given);
  const Image image = shrunk.width == given.width ? given : resize(given, shrunk.width, shrunk.height);
  Image cropped{size.width, size.height};
  for (int y = 0; y < size.height; ++y) {
    const int64_t first = int64_t{y + (image.height - size.height) / 2} * image.width + (image.width - size.width) / 2;
    cropped.rgb.insert(cropped.rgb.end(), image.rgb.begin() + 3 * first, image.rgb.begin() + 3 * (first + size.width));
  }
  return to_floats(cropped, -1);
}

class KleinFamily final : public TransformerFamily {
 public:
  explicit KleinFamily(const ModelParts& parts)
      : TransformerFamily(parts, /*base=*/{50, 4}, /*distilled=*/{4, 1}),
        transformer(FluxConfig::read(parts.checkpoint->config(kTransformer))),
        encoder(QwenConfig::read(parts.checkpoint->config("text_encoder"))) {
    const Checkpoint& checkpoint = *parts.checkpoint;
    expect(checkpoint, "text_encoder", "hidden_size", encoder.width, transformer.context_width / std::ssize(kLayers));
    expect(checkpoint, kAutoencoder, "latent_channels", autoencoder().latent_channels, transformer.token_width / 4);
    if (encoder.layers <= kLayers.back()) {
      checkpoint.config("text_encoder")
          .refuse("num_hidden_layers", formatted("klein needs more than {}", kLayers.back()));
    }
    if (transformer.embeds_guidance) checkpoint.config(kTransformer).refuse("guidance_embeds", "klein has none");
  }

  SchedulerConfig schedule_for(const Request& /*request*/, const DenoisePass& pass, int steps) const override {
    const SchedulerConfig& own = schedule(/*refines=*/false);
    return own.flow.dynamic ? own.with_shift(std::exp(log_shift(image_tokens(pass.size), steps))) : own;
  }

  std::vector<HostTensor> host_tensors() const override {
    std::vector<HostTensor> tensors = host_tensors_of(autoencoder());
    tensors.push_back({formatted("text_encoder.{}", kQwenEmbeddings), {encoder.vocabulary, encoder.width}});
    return tensors;
  }

  void resolve(Request& request, const DecodedInputs& decoded) const override {
    TransformerFamily::resolve(request, decoded);
    for (size_t i = 0; i < decoded.references.size(); ++i) {
      const Image& image = decoded.references[i]->image;
      const auto [shorter, longer] = std::minmax(image.width, image.height);
      if (shorter >= kMinSide && longer <= kMaxReferenceRatio * shorter) continue;
      throw InputError("reference {} is {}x{}: each side must be at least {}, and at most {} times the other",
                       request.references[i].image->name, image.width, image.height, kMinSide, kMaxReferenceRatio);
    }
  }

  /// An image with a mask is the first reference too, as in diffusers.
  void complete_key(GraphKey& key, const Request& request, const DecodedInputs& decoded,
                    int model_calls) const override {
    TransformerFamily::complete_key(key, request, decoded, model_calls);
    if (key.masked) key.references.push_back(key.size);
    const int multiple = defaults(request).side_multiple;
    for (const SharedImage& reference : decoded.references) {
      const Size size = shrunk_size(reference->image);
      key.references.push_back({size.width / multiple * multiple, size.height / multiple * multiple});
    }
  }

  /// A chunk is one token.
  PromptTokens tokenize(const Tokenizers& tokenizers, const Request& request, const Embeddings& /*embeddings*/,
                        int cfg_branches, std::array<int, 2> /*least_chunks*/) const override {
    const int length = request.prompt_tokens.value_or(kMaxProseTokens);
    PromptTokens all{.chunks = {length, length}};
    for (const std::string& prompt : prompts_of(request, cfg_branches)) {
      std::vector<int32_t> ids = tokenizers.subword->encode(as_chat(prompt) + "<think>\n\n</think>\n\n");
      cut(all, ids, length);
      append_tokens(all, 0, ids, length, special_token(*tokenizers.subword, kQwenPadding));
    }
    return all;
  }

  /// For each branch. The encoder does not attend to the padding, but the transformer does to what it makes of that.
  std::vector<Value> encode_text(PipelineBuilder& builder) const override {
    const int64_t length = builder.key.chunks.back();
    std::vector<Value> results;
    for (int64_t branch = 0; branch < builder.key.cfg_branches; ++branch) {
      const Value mask = builder.input(formatted("key_mask.{}", branch), {length, 1}, [=](ImageInputs& image) {
        std::vector<float> values(image.tokens().ends.front().at(branch) - branch * length);
        values.resize(length, -std::numeric_limits<float>::infinity());
        return values;
      });
      const Value tokens = embeddings(builder, host_tensors().back(), 0, branch * length, length);
      const std::vector<Value> states =
          qwen_states(builder.component("text_encoder"), encoder, tokens, kLayers.back(), mask);
      results.push_back(concat(concat(states[kLayers[0] - 1], states[kLayers[1] - 1], -1), states.back(), -1));
    }
    return results;
  }

  /// The latents of each reference.
  std::vector<Value> encode_images(PipelineBuilder& builder) const override {
    const GraphKey& key = builder.key;
    if (!key.references.empty()) builder.begin_stage({.name = "encode-references", .single_site = true});
    std::vector<Value> latents;
    for (const Size size : key.references) {
      const int64_t index = std::ssize(latents) - (key.masked ? 1 : 0);
      const auto pixels = [=](ImageInputs& image) {
        return index < 0 ? image.pictures().pixels(/*masked=*/false)
                         : reference_pixels(image.decoded().references.at(index)->image, size);
      };
      latents.push_back(encode(builder, formatted("reference.{}", latents.size()), size, pixels,
                               [](ImageInputs&) { return NoiseIndex(); }));
    }
    return latents;
  }

  const FluxConfig transformer;
  const QwenConfig encoder;

 private:
  Value predict(PipelineBuilder& builder, const Call& call) const override {
    FluxInputs inputs{{call.latents}, call.conditioning.text.at(call.branch), call.time};
    std::ranges::copy(call.conditioning.images, std::back_inserter(inputs.latents));
    return flux(builder.component(kTransformer), transformer, inputs);
  }
};

}  // namespace

AssembledModel assemble_klein(const ModelParts& parts) {
  const auto family = std::make_shared<const KleinFamily>(parts);
  return TransformerFamily::assemble(
      family, parts,
      {.subword = read_subword_tokenizer(*parts.checkpoint, 0, Subwords::Qwen, family->encoder.vocabulary)});
}

}  // namespace tandem
