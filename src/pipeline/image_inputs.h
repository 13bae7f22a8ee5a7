// One image's side of the pipeline: its tokens, pictures, noise and sampler, from which the graph's inputs are filled.
// The model stays const, and all that changes while an image is made is here.
#pragma once

#include <map>

#include "formats/tensor/stored_tensor.h"
#include "pipeline/input_pictures.h"
#include "pipeline/prompt_schedule.h"
#include "sampling/noise.h"

namespace tandem {

class ImageInputs;

/// Writes one input of the graph for one image.
struct InputFiller {
  std::function<void(ImageInputs& image, int call, std::span<std::byte> target)> write;
  /// It cannot be called until the text stage has run.
  bool needs_encoded_text = false;
};

/// Throws an Error unless the two have one size.
void copy_input(std::span<const std::byte> values, std::span<std::byte> target);

/// The bytes of each output of the text stage.
using EncodedText = std::vector<std::vector<std::byte>>;

class ImageInputs {
 public:
  /// `request` is for one image, and has its seed. Throws an InputError for what this model cannot do. It is quick,
  /// since pictures are resized only when they are asked for. The family and the tensors must outlive it.
  ImageInputs(const Family& family, const Tokenizers& tokenizers, const TensorMap& tensors, Request request,
              DecodedInputs decoded, bool previews);
  ImageInputs(const ImageInputs&) = delete;
  ImageInputs& operator=(const ImageInputs&) = delete;
  ~ImageInputs() = default;

  /// With every default filled in.
  const Request& request() const { return request_; }
  const GraphKey& key() const { return key_; }
  /// For each pass.
  std::vector<int> model_calls() const;
  /// How many steps the first `model_calls` complete, counting through the passes.
  int steps_in(int model_calls) const;
  int steps() const { return steps_in(std::numeric_limits<int>::max()); }

  /// Computes now the inputs of the stages before the first loop, so that the thread that feeds a device only copies.
  void prefill(const Graph& graph);
  /// Writes an input of the graph, for a model call of whichever pass it belongs to. Calls must not go backwards.
  void fill(const Tensor& input, int call, std::span<std::byte> target);

  /// The prompts that the text stage is to encode next, or null once it has been run for all.
  const Prompts* prompts_to_encode() const;
  /// Whoever runs the graph gives this after each run of the text stage, or in its place.
  void add_encoded_text(std::shared_ptr<const EncodedText> text) { encoded_.push_back(std::move(text)); }

  // What fillers read.

  const DecodedInputs& decoded() const { return decoded_; }
  const VaeConfig& autoencoder() const { return vae_; }
  /// These rows of one of the family's `host_tensors`, or with none all of it.
  std::vector<float> host_rows(const std::string& name, std::span<const Token> rows) const;
  /// Of `prompts_to_encode`, and afterwards of the last of them.
  const PromptTokens& tokens() const { return tokens_[std::min(encoded_.size(), tokens_.size() - 1)]; }
  const EncodedText& encoded_text(size_t pass, int call) const;
  const SamplingPlan& sampling_plan() const { return sampling_plan_; }
  const SamplingPlan::PassPlan& pass_plan(size_t pass) const { return sampling_plan_.passes.at(pass); }
  InputPictures& pictures() { return pictures_; }
  /// One of the seed's draws, for the latents of a picture of this size, with channels last.
  std::vector<float> noise(NoiseIndex index, Size size);
  /// With the variation, if there is one.
  std::vector<float> first_noise(const DenoisePass& pass);
  /// The values of each CFG branch in turn. An empty `uncond` is zeros.
  std::vector<float> for_each_branch(const std::vector<float>& cond, const std::vector<float>& uncond = {}) const;

 private:
  void tokenize(const Family& family, const Tokenizers& tokenizers, int cfg_branches);
  int64_t latent_count(Size size) const;
  std::vector<float> with_channels_last(const std::vector<float>& planar, Size size) const;

  const VaeConfig& vae_;
  const TensorMap& tensors_;
  DecodedInputs decoded_;
  Request request_;
  SamplingPlan sampling_plan_;
  PromptSchedule prompt_schedule_;
  InputPictures pictures_;
  GraphKey key_;
  /// Both in the order of the schedule's prompts.
  std::vector<PromptTokens> tokens_;
  std::vector<std::shared_ptr<const EncodedText>> encoded_;
  std::map<std::string, std::vector<std::byte>> prefilled_;
  Noise generator_;
  size_t drawn_ = 0;
  std::map<size_t, std::vector<float>> recent_draws_;
};

}  // namespace tandem
