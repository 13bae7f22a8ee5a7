// Stable Diffusion XL: a UNet that two CLIP text encoders condition, with its refiner, ControlNets and IP-Adapters.
#pragma once

#include "families/families.h"
#include "families/sdxl/config.h"

namespace tandem {

class Sdxl final : public Family {
 public:
  explicit Sdxl(SdxlConfig config) : config_(std::move(config)) {}

  static AssembledModel assemble(const ModelParts& parts);
  static bool draws_alone(const Checkpoint& checkpoint);

  FamilyDefaults defaults(const Request& /*request*/) const override {
    return {config_.default_size(), kDefaultSteps, kDefaultGuidance};
  }
  const VaeConfig& autoencoder() const override { return config_.vae; }
  const SchedulerConfig& schedule(bool refines) const override { return config_.denoiser(refines).scheduler; }
  SchedulerConfig schedule_for(const Request& /*request*/, const DenoisePass& pass, int /*steps*/) const override {
    return schedule(pass.refines);
  }
  bool uses_cfg(const Request& request) const override { return request.guidance.value() > 1; }
  bool reads_prompt_syntax() const override { return true; }
  bool has_large_activations() const override { return false; }
  std::vector<HostTensor> host_tensors() const override { return {}; }
  bool has_refiner() const override { return config_.refiner.has_value(); }
  bool takes_mask() const override { return config_.base.inpaints(); }

  ComponentRole role_of(std::string_view component) const override;
  std::vector<std::string> absent_components() const override;

  void resolve(Request& request, const DecodedInputs& decoded) const override;
  /// The model's two text encoders come first, and then the refiner's.
  PromptTokens tokenize(const Tokenizers& tokenizers, const Request& request, const Embeddings& embeddings,
                        int cfg_branches, std::array<int, 2> least_chunks) const override;
  void complete_key(GraphKey&, const Request&, const DecodedInputs&, int /*model_calls*/) const override {}

  /// The context, [chunks, positions, width], and the pooled text, [branches, width]. Then the same for a refiner.
  std::vector<Value> encode_text(PipelineBuilder& builder) const override;
  /// For each image prompt, its tokens and then the same times its scale.
  std::vector<Value> encode_images(PipelineBuilder& builder) const override;
  Denoiser prepare(PipelineBuilder& builder, const Conditioning& conditioning, const DenoisePass& pass) const override;

 private:
  SdxlConfig config_;
};

}  // namespace tandem
