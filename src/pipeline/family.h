// What the pipeline needs to know of a family of models, such as SDXL. Guidance, samplers, img2img, masks, the hires
// pass and previews are the same for every family, and are not its business.
#pragma once

#include <functional>
#include <memory>

#include "models/vae.h"
#include "request/request.h"
#include "sampling/schedule.h"
#include "text/prompt_tokens.h"
#include "text/subword_tokenizer.h"

namespace tandem {

class PipelineBuilder;
struct DecodedInputs;
struct GraphKey;

/// The name of the autoencoder's component, in every family.
constexpr std::string_view kAutoencoder = "vae";

/// A ControlNet runs in every step, and so counts as a denoiser.
enum class ComponentRole { Denoiser, TextEncoder, Autoencoder, Adapter };

/// For a request that leaves them open.
struct FamilyDefaults {
  Size size;
  /// Empty where they hang on whether the model is distilled, and nothing says.
  std::optional<int> steps;
  std::optional<double> guidance;
  int side_multiple = kSideMultiple;
};

/// One loop of denoising: the first pass, the hires pass or the refiner's.
struct DenoisePass {
  size_t index = 0;
  Size size;
  bool refines = false;
};

struct Tokenizers {
  /// By text encoder. An entry is null where the model lacks that encoder.
  std::vector<std::shared_ptr<const Tokenizer>> clip;
  /// T5's or Qwen's.
  std::shared_ptr<const SubwordTokenizer> subword;
};

/// A tensor that inputs are filled from, and that no device holds.
struct HostTensor {
  std::string name;
  Shape shape;
};

struct PromptTokens {
  /// How many chunks, of the family's length, the negative prompt and the prompt fill. Without CFG they are equal.
  std::array<int, 2> chunks{1, 1};
  /// By text encoder: every chunk of the unconditional branch, and then of the conditional one.
  std::vector<std::vector<Token>> tokens;
  /// By text encoder: where in those tokens each branch's first end-of-text token is, or else its padding begins.
  std::vector<std::vector<int32_t>> ends;
  /// The count of tokens at which a prompt was cut, if one was.
  std::optional<int> cut_at;
};

/// What `encode_text` and `encode_images` gave. Only the family knows what each value means.
struct Conditioning {
  std::vector<Value> text;
  std::vector<Value> images;
};

struct DenoiserInputs {
  /// fp32 [1, height, width, channels], scaled for the model.
  Value latents;
  /// fp32 [1]
  Value timestep;
  /// The CFG branches to compute as one batch. With CFG, branch 0 is the unconditional one.
  int64_t first_branch = 0;
  int64_t end_branch = 1;
  /// For a model that `takes_mask`: 1 where it repaints, and the latents of what the mask leaves of the image.
  std::optional<Value> mask, masked_latents;
};

/// Builds one call of the model. Returns its fp32 output, [branches, height, width, channels].
using Denoiser = std::function<Value(const DenoiserInputs&)>;

/// The configs of one model and of the adapters that a request adds to it. It holds no weights, and is thread-safe.
class Family {
 public:
  virtual ~Family() = default;

  virtual FamilyDefaults defaults(const Request& request) const = 0;
  virtual const VaeConfig& autoencoder() const = 0;
  virtual const SchedulerConfig& schedule(bool refines) const = 0;
  /// The same for one pass of a resolved request. A flow model's shift may hang on its size and steps.
  virtual SchedulerConfig schedule_for(const Request& request, const DenoisePass& pass, int steps) const = 0;
  virtual bool has_refiner() const = 0;
  virtual bool uses_cfg(const Request& request) const = 0;
  /// Whether its prompts have A1111's weights, editing and embeddings, or are prose.
  virtual bool reads_prompt_syntax() const = 0;
  /// Whether its sums pass fp16's range, as the transformers' do.
  virtual bool has_large_activations() const = 0;
  virtual std::vector<HostTensor> host_tensors() const = 0;
  /// Whether it is an inpainting model, which is shown the mask.
  virtual bool takes_mask() const = 0;

  virtual ComponentRole role_of(std::string_view component) const = 0;
  /// The components that other requests may have and this one has not. A device map may name them.
  virtual std::vector<std::string> absent_components() const = 0;

  /// Fills in what only the family can, and throws an InputError for what this model cannot do.
  virtual void resolve(Request& request, const DecodedInputs& decoded) const = 0;
  /// A family that `reads_prompt_syntax` pads the prompts to `least_chunks`.
  virtual PromptTokens tokenize(const Tokenizers& tokenizers, const Request& request, const Embeddings& embeddings,
                                int cfg_branches, std::array<int, 2> least_chunks) const = 0;
  /// Adds to the key what only this family's graphs hang on.
  virtual void complete_key(GraphKey& key, const Request& request, const DecodedInputs& decoded,
                            int model_calls) const = 0;

  /// Its results are cached, so they may depend on nothing but the prompts, their embeddings and the graph's key.
  virtual std::vector<Value> encode_text(PipelineBuilder& builder) const = 0;
  /// It begins a stage of its own, if there is any image prompt to encode.
  virtual std::vector<Value> encode_images(PipelineBuilder& builder) const = 0;
  /// Builds what one pass computes before its loop. The result is called inside the loop.
  virtual Denoiser prepare(PipelineBuilder& builder, const Conditioning& conditioning,
                           const DenoisePass& pass) const = 0;
};

}  // namespace tandem
