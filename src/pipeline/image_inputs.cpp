#include "pipeline/image_inputs.h"

#include <algorithm>

#include "base/error.h"

namespace tandem {
namespace {

/// The VAE's two draws and the first noise are asked for out of order.
constexpr size_t kDrawsKept = 3;

}  // namespace

void copy_input(std::span<const std::byte> values, std::span<std::byte> target) {
  if (values.size() != target.size()) throw Error("an input of {} bytes got {}", target.size(), values.size());
  std::ranges::copy(values, target.begin());
}

ImageInputs::ImageInputs(const Family& family, const Tokenizers& tokenizers, const TensorMap& tensors, Request request,
                         DecodedInputs decoded, bool previews)
    : vae_(family.autoencoder()),
      tensors_(tensors),
      decoded_(std::move(decoded)),
      request_(resolve(family, std::move(request), decoded_)),
      sampling_plan_(family, request_),
      prompt_schedule_(family, request_, sampling_plan_),
      pictures_(request_, decoded_),
      generator_(request_.rng, request_.seed.value()) {
  const Sampling& sampling = sampling_plan_.passes.front().sampling;
  const bool has_cfg = family.uses_cfg(request_);
  const int cfg_branches = has_cfg ? 2 : 1;
  const int skipped = std::max(0, *request_.clip_skip - kDefaultClipSkip);
  tokenize(family, tokenizers, cfg_branches);
  key_ = {.size = request_.hires_size.value_or(*request_.size),
          .cfg_branches = cfg_branches,
          .chunks = tokens().chunks,
          .edits_prompts = tokens_.size() > 1,
          .history = sampling.history,
          .adds_noise = sampling.adds_noise,
          .rescales_guidance = has_cfg && request_.guidance_rescale.value_or(0) > 0,
          .skipped_layers = {request_.as_diffusers ? 0 : skipped, skipped},
          .from_image = sampling_plan_.from_image,
          .masked = request_.is_masked(),
          .first_pass_size = request_.hires_size ? request_.size : std::nullopt,
          .previews = previews};
  family.complete_key(key_, request_, decoded_, std::ranges::max(model_calls()));
}

// As in A1111, all the prompts of a schedule are padded to the longest.
void ImageInputs::tokenize(const Family& family, const Tokenizers& tokenizers, int cfg_branches) {
  Request each = request_;
  std::array chunks = {1, 1};
  do {
    tokens_.clear();
    for (const Prompts& prompts : prompt_schedule_.prompts) {
      each.prompt = prompts.prompt;
      each.negative = prompts.negative;
      chunks =
          tokens_.emplace_back(family.tokenize(tokenizers, each, decoded_.embeddings, cfg_branches, chunks)).chunks;
    }
  } while (tokens_.front().chunks != chunks);
}

const Prompts* ImageInputs::prompts_to_encode() const {
  return encoded_.size() < tokens_.size() ? &prompt_schedule_.prompts[encoded_.size()] : nullptr;
}

const EncodedText& ImageInputs::encoded_text(size_t pass, int call) const {
  return *encoded_.at(key_.edits_prompts ? prompt_schedule_.indices.at(pass).at(call) : 0);
}

std::vector<float> ImageInputs::host_rows(const std::string& name, std::span<const Token> rows) const {
  const StoredTensor& tensor = tensors_.at(name);
  const int64_t width = rows.empty() ? tensor.elements() : tensor.shape.back();
  std::vector<float> values(std::max<size_t>(1, rows.size()) * width);
  if (rows.empty()) tensor.read(0, width, DType::F32, values.data());
  for (size_t i = 0; i < rows.size(); ++i) tensor.read(rows[i].id * width, width, DType::F32, &values[i * width]);
  return values;
}

std::vector<int> ImageInputs::model_calls() const {
  std::vector<int> counts;
  for (const SamplingPlan::PassPlan& pass : sampling_plan_.passes)
    counts.push_back(static_cast<int>(pass.noises.size()));
  return counts;
}

int ImageInputs::steps_in(int model_calls) const {
  int steps = 0;
  for (const SamplingPlan::PassPlan& pass : sampling_plan_.passes) {
    const std::vector<ModelCall>& calls = pass.sampling.model_calls;
    if (model_calls < std::ssize(calls)) return steps + (model_calls > 0 ? calls[model_calls].step : 0);
    steps += calls.empty() ? 0 : calls.back().step + 1;
    model_calls -= static_cast<int>(calls.size());
  }
  return steps;
}

void ImageInputs::prefill(const Graph& graph) {
  for (const Op& op : graph.ops) {
    if (graph.stages[op.stage].loops) return;
    if (op.stage == kTextStage && key_.edits_prompts) continue;
    for (const View& view : op.inputs) {
      if (!view) continue;
      const Tensor& input = graph.tensors[view.tensor];
      if (input.kind != TensorKind::Input || input.constant || input.filler->needs_encoded_text) continue;
      const auto [entry, is_new] = prefilled_.try_emplace(input.name, input.bytes());
      if (is_new) input.filler->write(*this, 0, entry->second);
    }
  }
}

void ImageInputs::fill(const Tensor& input, int call, std::span<std::byte> target) {
  // The first loop has begun, so those stages are over.
  if (input.kind == TensorKind::StepInput) prefilled_.clear();
  if (const auto ready = prefilled_.find(input.name); ready != prefilled_.end())
    return copy_input(ready->second, target);
  input.filler->write(*this, call, target);
}

std::vector<float> ImageInputs::for_each_branch(const std::vector<float>& cond,
                                                const std::vector<float>& uncond) const {
  std::vector<float> values = uncond;
  values.resize(key_.cfg_branches == 2 ? cond.size() : 0);
  values.insert(values.end(), cond.begin(), cond.end());
  return values;
}

int64_t ImageInputs::latent_count(Size size) const {
  return vae_.latent_channels * (size.width / vae_.scale()) * (size.height / vae_.scale());
}

// Several devices may each ask for the same draw, and some draws are asked for by none.
std::vector<float> ImageInputs::noise(NoiseIndex index, Size size) {
  if (!index) return std::vector<float>(latent_count(size));
  for (; drawn_ <= *index; ++drawn_) {
    if (drawn_ == sampling_plan_.reseeded) generator_ = Noise(request_.rng, *request_.seed);
    recent_draws_[drawn_] = generator_.draw(latent_count(sampling_plan_.draws[drawn_]));
    if (recent_draws_.size() > kDrawsKept) recent_draws_.erase(recent_draws_.begin());
  }
  return with_channels_last(recent_draws_.at(*index), size);
}

std::vector<float> ImageInputs::first_noise(const DenoisePass& pass) {
  std::vector<float> own = noise(pass_plan(pass.index).first_noise, pass.size);
  if (!request_.is_variation()) return own;
  const std::vector<float> other = Noise(request_.rng, request_.variation_seed.value()).draw(latent_count(pass.size));
  return slerp_columns(own, with_channels_last(other, pass.size), pass.size.height / vae_.scale(),
                       *request_.variation_strength);
}

std::vector<float> ImageInputs::with_channels_last(const std::vector<float>& planar, Size size) const {
  std::vector<float> values(planar.size());
  const size_t channels = vae_.latent_channels;
  const size_t pixels = planar.size() / channels;
  // Squares of latents are drawn with a plane for each of their places.
  const size_t side = vae_.patch_epsilon ? 2 : 1;
  const size_t width = size.width / vae_.scale();
  const size_t height = pixels / width;
  auto next = planar.begin();
  for (size_t plane = 0; plane < channels * side * side; ++plane) {
    for (size_t y = plane / side % side; y < height; y += side) {
      for (size_t x = plane % side; x < width; x += side)
        values[(y * width + x) * channels + plane / (side * side)] = *next++;
    }
  }
  return values;
}

}  // namespace tandem
