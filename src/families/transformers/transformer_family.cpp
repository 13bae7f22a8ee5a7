#include "families/transformers/transformer_family.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"
#include "request/prompt.h"

namespace tandem {
namespace {

constexpr Size kDefaultSize = {1024, 1024};
/// Tables by model call have a multiple of this many rows, so that most counts of steps share a plan.
constexpr int kTabulatedCallsMultiple = 32;

void refuse_if(bool is_given, std::string_view what, Architecture architecture) {
  if (is_given) throw InputError("{} takes no {}: that is for SDXL", name_of(architecture), what);
}

}  // namespace

TransformerFamily::TransformerFamily(const ModelParts& parts, TypeDefaults base, TypeDefaults distilled)
    : architecture_(parts.checkpoint->architecture()),
      vae_(VaeConfig::read(parts.checkpoint->config(kAutoencoder))),
      scheduler_(SchedulerConfig::read(parts.scheduler_config.empty() ? parts.checkpoint->config("scheduler")
                                                                      : Config(parts.scheduler_config, "scheduler"))),
      type_defaults_{base, distilled} {
  refuse_if(!parts.image_prompts.empty(), "IP-Adapter or InstantID", architecture_);
  refuse_if(!parts.controls.empty(), "ControlNet", architecture_);
  refuse_if(parts.refiner != nullptr, "refiner", architecture_);
  if (scheduler_.prediction != Prediction::Flow) {
    throw InputError("{}: {} needs a scheduler for flow models, FlowMatchEulerDiscreteScheduler", scheduler_.source,
                     name_of(architecture_));
  }
  if (vae_.patch_epsilon.has_value() != (architecture_ == Architecture::Flux2Klein)) {
    parts.checkpoint->config(kAutoencoder)
        .refuse("_class_name", formatted("this VAE is not {}'s", name_of(architecture_)));
  }
  if (const std::optional<bool> is_distilled = parts.checkpoint->is_distilled()) {
    type_ = *is_distilled ? ModelType::Distilled : ModelType::Base;
  }
}

AssembledModel TransformerFamily::assemble(std::shared_ptr<const TransformerFamily> family, const ModelParts& parts,
                                           Tokenizers tokenizers) {
  const Checkpoint& checkpoint = *parts.checkpoint;
  std::string identity = formatted("{} {} {}", parts.scheduler_config, checkpoint.is_single_file(),
                                   family->type_ ? static_cast<int>(*family->type_) : -1);
  for (const char* component : {"scheduler", "transformer", "vae", "text_encoder", "text_encoder_2"}) {
    if (checkpoint.has(component)) identity.append(component).append(checkpoint.config_text(component));
  }
  return {std::move(family), std::move(identity), checkpoint.tensors(), stored_types(checkpoint.tensors()),
          std::move(tokenizers)};
}

FamilyDefaults TransformerFamily::defaults(const Request& request) const {
  FamilyDefaults result{.size = kDefaultSize,
                        .side_multiple = std::max(kSideMultiple, static_cast<int>(kPatchSide * vae_.scale()))};
  if (const std::optional<ModelType> type = type_of(request)) {
    const TypeDefaults& usual = type_defaults_.at(static_cast<size_t>(*type));
    result.steps = usual.steps;
    result.guidance = usual.guidance;
  }
  return result;
}

int64_t TransformerFamily::image_tokens(Size size) const {
  const int64_t side = kPatchSide * vae_.scale();
  return size.width / side * (size.height / side);
}

SchedulerConfig TransformerFamily::schedule_for(const Request& /*request*/, const DenoisePass& pass,
                                                int /*steps*/) const {
  return scheduler_.for_tokens(image_tokens(pass.size));
}

ComponentRole TransformerFamily::role_of(std::string_view component) const {
  if (component == kAutoencoder) return ComponentRole::Autoencoder;
  return component == kTransformer ? ComponentRole::Denoiser : ComponentRole::TextEncoder;
}

void TransformerFamily::resolve(Request& request, const DecodedInputs& /*decoded*/) const {
  refuse_if(!request.embeddings.empty(), "embedding", architecture_);
  refuse_if(request.prediction.has_value(), "prediction", architecture_);
  refuse_if(request.clip_skip > kDefaultClipSkip, "clip-skip", architecture_);
  if (!request.references.empty() && architecture_ != Architecture::Flux2Klein) {
    throw InputError("{} takes no reference, which is for FLUX.2 klein; try image", name_of(architecture_));
  }
  if (request.prompt_tokens && (*request.prompt_tokens < 1 || *request.prompt_tokens > kMaxProseTokens)) {
    throw InputError("max_sequence_length {}: expected 1 to {}", *request.prompt_tokens, kMaxProseTokens);
  }
  request.model_type = type_of(request);
}

void TransformerFamily::complete_key(GraphKey& key, const Request& /*request*/, const DecodedInputs& /*decoded*/,
                                     int model_calls) const {
  key.tabulated_calls = static_cast<int>(round_up(model_calls, kTabulatedCallsMultiple));
}

// The CFG branches are not one batch. A sequence is thousands of tokens, and the two may differ in length.
Denoiser TransformerFamily::prepare(PipelineBuilder& builder, const Conditioning& conditioning,
                                    const DenoisePass& pass) const {
  const int calls = builder.key.tabulated_calls;
  const Value timesteps = builder.input(formatted("timesteps.{}", pass.index), {calls}, [=](ImageInputs& image) {
    std::vector<float> values;
    for (const ModelCall& call : image.pass_plan(pass.index).sampling.model_calls) values.push_back(call.timestep);
    values.resize(calls);
    return values;
  });
  const Value call = builder.step_input(formatted("call.{}", pass.index), {1, 1},
                                        [](ImageInputs&, int index) { return std::vector<int32_t>{index}; });
  return [=, this, &builder](const DenoiserInputs& inputs) {
    std::optional<Value> all;
    for (int64_t branch = inputs.first_branch; branch < inputs.end_branch; ++branch) {
      const Value own = predict(
          builder, {inputs.latents, {timesteps, call}, conditioning, branch, formatted("{}.{}", pass.index, branch)});
      all = all ? concat(*all, own, 0) : own;
    }
    return *all;
  };
}

void TransformerFamily::expect(const Checkpoint& checkpoint, std::string_view component, const std::string& key,
                               int64_t value, int64_t wanted) {
  if (value == wanted) return;
  checkpoint.config(component).refuse(
      key, formatted("it must be {} for this {} model", wanted, name_of(checkpoint.architecture())));
}

std::vector<std::string> TransformerFamily::prompts_of(const Request& request, int cfg_branches) {
  if (cfg_branches == 1) return {prose_of(request)};
  return {request.negative.value_or(""), prose_of(request)};
}

void TransformerFamily::cut(PromptTokens& all, std::vector<int32_t>& ids, int length) {
  if (std::ssize(ids) <= length) return;
  ids.resize(length);
  all.cut_at = length;
}

void TransformerFamily::append_tokens(PromptTokens& all, size_t encoder, std::span<const int32_t> ids, int64_t length,
                                      int32_t padding) {
  all.tokens.resize(std::max(all.tokens.size(), encoder + 1));
  all.ends.resize(all.tokens.size());
  std::vector<Token>& tokens = all.tokens[encoder];
  all.ends[encoder].push_back(static_cast<int32_t>(tokens.size() + ids.size()));
  for (int64_t i = 0; i < length; ++i) tokens.push_back({i < std::ssize(ids) ? ids[i] : padding});
}

int32_t TransformerFamily::special_token(const SubwordTokenizer& tokenizer, std::string_view token) {
  if (const std::optional<int32_t> id = tokenizer.id_of(token)) return *id;
  throw InputError("the model's tokenizer.json has no token {}", quote(token));
}

Value TransformerFamily::embeddings(PipelineBuilder& builder, const HostTensor& table, size_t encoder, int64_t first,
                                    int64_t tokens) {
  return builder.input(
      formatted("embeddings.{}.{}", encoder, first), {1, tokens, table.shape[1]}, [=](ImageInputs& image) {
        return image.host_rows(table.name, std::span(image.tokens().tokens.at(encoder)).subspan(first, tokens));
      });
}

}  // namespace tandem
