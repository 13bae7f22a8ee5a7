// One image's side of the pipeline: its tokens, its noise and its sampler, as the graph's inputs. The model stays
// const, and all that changes while an image is made is here.
#pragma once

#include <span>

#include "pipeline/noise.h"
#include "pipeline/pipeline.h"
#include "pipeline/sampler.h"
#include "pipeline/tokenizer.h"

namespace tandem {

/// A prompt may fill this many of the text encoders' windows, of 75 tokens each.
constexpr int kMaxChunks = 16;

using Tokenizers = std::array<Tokenizer, 2>;

class ImageJob {
 public:
  /// `request` is for one image, and has its seed. Throws an InputError for what this model cannot do.
  /// The config must outlive the job.
  ImageJob(const PipelineConfig& config, const Tokenizers& tokenizers, Request request);

  /// With the model's defaults filled in.
  const Request& request() const { return request_; }
  const ImageShape& shape() const { return shape_; }

  /// Writes an input of the graph for a step. Steps must not go backwards.
  void fill(const Tensor& input, int step, std::span<std::byte> target);

 private:
  void lay_out_tokens(const Tokenizers& tokenizers);
  /// The `index`th draw of the seed, channels last.
  const std::vector<float>& noise(int index, const Shape& shape);

  const PipelineConfig& config_;
  Request request_;
  ImageShape shape_;
  Sampling sampling_;
  std::array<std::vector<int32_t>, 2> tokens_;
  std::vector<int32_t> ends_;

  Noise generator_;
  int draws_ = 0;
  std::vector<float> latest_draw_;
};

}  // namespace tandem
