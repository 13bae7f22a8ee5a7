#include "pipeline/image_job.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace tandem {
namespace {

template <class T>
void put(const std::vector<T>& values, std::span<std::byte> target) {
  if (values.size() * sizeof(T) != target.size())
    throw Error("an input of {} bytes got {} values", target.size(), values.size());
  std::memcpy(target.data(), values.data(), target.size());
}

}  // namespace

ImageJob::ImageJob(const PipelineConfig& config, const Tokenizers& tokenizers, Request request)
    : config_(config), request_(std::move(request)), generator_(request_.rng, request_.seed.value()) {
  if (!request_.size) request_.size = config.default_size();
  if (!request_.sampler) request_.sampler = config.scheduler.default_sampler();
  if (!request_.schedule) request_.schedule = config.scheduler.schedule;
  check(request_);
  sampling_ = plan_sampling(config.scheduler, *request_.sampler, *request_.schedule, request_.steps);
  shape_ = {.size = *request_.size,
            .passes = request_.guidance > 1 ? 2 : 1,
            .adds_noise = *request_.sampler == Sampler::EulerAncestral};
  lay_out_tokens(tokenizers);
}

// Each chunk is encoded by itself, between its own start and end. The pooled vector is the first chunk's.
void ImageJob::lay_out_tokens(const Tokenizers& tokenizers) {
  const int64_t positions = config_.text[0].positions;
  const int64_t window = positions - 2;
  std::array<std::vector<std::vector<int32_t>>, 2> texts;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (shape_.passes == 2) texts[i].push_back(tokenizers[i].encode(request_.negative.value_or("")));
    texts[i].push_back(tokenizers[i].encode(request_.prompt));
    for (const std::vector<int32_t>& ids : texts[i]) {
      if (std::ssize(ids) > kMaxChunks * window) {
        throw InputError("the {} has {} tokens, and the limit is {}; shorten it",
                         &ids == &texts[i].back() ? "prompt" : "negative prompt", ids.size(), kMaxChunks * window);
      }
      shape_.chunks = std::max(shape_.chunks, static_cast<int>(ceil_div(std::ssize(ids), window)));
    }
  }
  for (size_t i = 0; i < texts.size(); ++i) {
    for (const std::vector<int32_t>& ids : texts[i]) {
      for (int64_t chunk = 0; chunk < shape_.chunks; ++chunk) {
        const auto at = [&](int64_t index) { return ids.begin() + std::min(index * window, std::ssize(ids)); };
        tokens_[i].push_back(tokenizers[i].start());
        tokens_[i].insert(tokens_[i].end(), at(chunk), at(chunk + 1));
        tokens_[i].push_back(tokenizers[i].end());
        tokens_[i].resize(round_up(std::ssize(tokens_[i]), positions), tokenizers[i].pad());
      }
    }
  }
  for (int64_t pass = 0; pass < shape_.passes; ++pass) {
    const auto end =
        std::find(tokens_[1].begin() + pass * shape_.chunks * positions, tokens_[1].end(), tokenizers[1].end());
    ends_.push_back(static_cast<int32_t>(end - tokens_[1].begin()));
  }
}

// Several devices may each ask for the same draw.
const std::vector<float>& ImageJob::noise(int index, const Shape& shape) {
  for (; draws_ <= index; ++draws_) {
    const std::vector<float> planar = generator_.draw(shape.elements());
    const size_t channels = shape[-1];
    const size_t pixels = planar.size() / channels;
    latest_draw_.resize(planar.size());
    for (size_t i = 0; i < planar.size(); ++i) latest_draw_[i % pixels * channels + i / pixels] = planar[i];
  }
  return latest_draw_;
}

void ImageJob::fill(const Tensor& input, int step, std::span<std::byte> target) {
  const std::string_view name = input.name;
  if (name == port::kTokens[0]) return put(tokens_[0], target);
  if (name == port::kTokens[1]) return put(tokens_[1], target);
  if (name == port::kEnds) return put(ends_, target);
  if (name == port::kNoise) return put(noise(step + 1, input.shape), target);

  std::vector<float> values;
  if (name == port::kPassWeights) {
    values.assign(shape_.passes, 1);
    if (shape_.passes == 2 && !request_.negative && config_.zeros_for_absent_negative) values[0] = 0;
  } else if (name == port::kTimeIds) {
    const auto height = static_cast<float>(shape_.size.height);
    const auto width = static_cast<float>(shape_.size.width);
    for (int pass = 0; pass < shape_.passes; ++pass) values.insert(values.end(), {height, width, 0, 0, height, width});
  } else if (name == port::kLatents) {
    values = noise(0, input.shape);
    for (float& value : values) value *= sampling_.initial_scale;
  } else if (name == port::kCoefficients) {
    const SamplerStep& s = sampling_.steps.at(step);
    values = {s.timestep, s.input_scale, static_cast<float>(request_.guidance), s.keep, s.prediction, s.noise};
  } else if (name == port::kLatentStatistics) {
    values = config_.vae.latent_scale;
    values.insert(values.end(), config_.vae.latent_shift.begin(), config_.vae.latent_shift.end());
  }
  put(values, target);
}

}  // namespace tandem
