// What FLUX.1, FLUX.2 klein and Z-Image have in common: a flow-matching transformer over patches of latents, prompts
// that are prose, a distilled and a base type, and no adapters but LoRAs.
#pragma once

#include "families/families.h"
#include "models/transformer.h"
#include "pipeline/pipeline_builder.h"

namespace tandem {

constexpr std::string_view kTransformer = "transformer";
/// In tokens. Longer prompts are cut, as in diffusers.
constexpr int kMaxProseTokens = 512;

AssembledModel assemble_flux(const ModelParts& parts);
AssembledModel assemble_klein(const ModelParts& parts);
AssembledModel assemble_z_image(const ModelParts& parts);

class TransformerFamily : public Family {
 public:
  FamilyDefaults defaults(const Request& request) const override;
  const VaeConfig& autoencoder() const override { return vae_; }
  const SchedulerConfig& schedule(bool /*refines*/) const override { return scheduler_; }
  SchedulerConfig schedule_for(const Request& request, const DenoisePass& pass, int steps) const override;
  bool has_refiner() const override { return false; }
  bool uses_cfg(const Request& request) const override { return request.guidance.value() > 1; }
  bool reads_prompt_syntax() const override { return false; }
  bool has_large_activations() const override { return true; }
  bool takes_mask() const override { return false; }

  ComponentRole role_of(std::string_view component) const override;
  std::vector<std::string> absent_components() const override { return {}; }

  void resolve(Request& request, const DecodedInputs& decoded) const override;
  void complete_key(GraphKey& key, const Request& request, const DecodedInputs& decoded,
                    int model_calls) const override;
  std::vector<Value> encode_images(PipelineBuilder& /*builder*/) const override { return {}; }
  Denoiser prepare(PipelineBuilder& builder, const Conditioning& conditioning, const DenoisePass& pass) const override;

  /// The family must have been made from these parts.
  static AssembledModel assemble(std::shared_ptr<const TransformerFamily> family, const ModelParts& parts,
                                 Tokenizers tokenizers);

 protected:
  struct TypeDefaults {
    int steps = 0;
    double guidance = 1;
  };

  /// One call of the model for one CFG branch.
  struct Call {
    Value latents;
    Timesteps time;
    const Conditioning& conditioning;
    int64_t branch = 0;
    /// Unique in the graph, for naming inputs.
    std::string name;
  };

  /// Throws an InputError for a part that the family does not take.
  TransformerFamily(const ModelParts& parts, TypeDefaults base, TypeDefaults distilled);

  /// Builds the call. What does not hang on the latents or on `time.call` is hoisted out of the loop.
  virtual Value predict(PipelineBuilder& builder, const Call& call) const = 0;

  /// Refuses `key` of a component's config unless it has the value that the other components need.
  static void expect(const Checkpoint& checkpoint, std::string_view component, const std::string& key, int64_t value,
                     int64_t wanted);
  /// The prompt of each CFG branch.
  static std::vector<std::string> prompts_of(const Request& request, int cfg_branches);
  /// Keeps the first `length` ids, and notes in `all` if there were more.
  static void cut(PromptTokens& all, std::vector<int32_t>& ids, int length);
  /// Appends a branch's ids to an encoder's tokens, padded to `length`.
  static void append_tokens(PromptTokens& all, size_t encoder, std::span<const int32_t> ids, int64_t length,
                            int32_t padding);
  static int32_t special_token(const SubwordTokenizer& tokenizer, std::string_view token);
  /// A branch's tokens as rows of an embedding table, fp32 [1, tokens, width]. `first` is where they begin among the
  /// encoder's.
  static Value embeddings(PipelineBuilder& builder, const HostTensor& table, size_t encoder, int64_t first,
                          int64_t tokens);

  int64_t image_tokens(Size size) const;
  std::optional<ModelType> type_of(const Request& request) const {
    return request.model_type ? request.model_type : type_;
  }

 private:
  Architecture architecture_;
  VaeConfig vae_;
  SchedulerConfig scheduler_;
  std::optional<ModelType> type_;
  /// By ModelType.
  std::array<TypeDefaults, 2> type_defaults_;
};

}  // namespace tandem
