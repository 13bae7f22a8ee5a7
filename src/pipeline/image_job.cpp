#include "pipeline/image_job.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "vision/canny.h"
#include "vision/mask.h"
#include "vision/resize.h"

namespace tandem {
namespace {

using Kind = Port::Kind;

/// The VAE's two draws and the first noise are asked for out of order.
constexpr size_t kDrawsKept = 3;
/// What diffusers tells a refiner of the unprompted pass, and of the prompted one.
constexpr std::array kAestheticScores = {2.5F, 6.0F};

template <class T>
void put(const std::vector<T>& values, std::span<std::byte> target) {
  if (values.size() * sizeof(T) != target.size())
    throw Error("an input of {} bytes got {} values", target.size(), values.size());
  std::memcpy(target.data(), values.data(), target.size());
}

Size size_of_image(const Shape& shape) { return {static_cast<int>(shape[2]), static_cast<int>(shape[1])}; }

}  // namespace

ImageJob::ImageJob(const PipelineConfig& config, const Tokenizers& tokenizers, Request request, Materials materials,
                   bool previews)
    : config_(&config),
      materials_(std::move(materials)),
      request_(resolve(config, std::move(request), materials_)),
      course_(config, request_),
      generator_(request_.rng, request_.seed.value()) {
  const Sampling& sampling = course_.stretches.front().sampling;
  const bool guided = *request_.guidance > 1;
  const int skipped = std::max(0, *request_.clip_skip - kUsualClipSkip);
  shape_ = {.size = request_.hires_size.value_or(*request_.size),
            .passes = guided ? 2 : 1,
            .history = sampling.history,
            .adds_noise = sampling.adds_noise,
            .rescales_guidance = guided && request_.guidance_rescale.value_or(0) > 0,
            .skipped_layers = {request_.clip_skip_spares_negative ? 0 : skipped, skipped},
            .from_image = course_.from_image,
            .masked = request_.mask.has_value(),
            .draft_size = request_.hires_size ? request_.size : std::nullopt,
            .previews = previews};
  lay_out_tokens(tokenizers);
}

std::vector<int> ImageJob::turns() const {
  std::vector<int> turns;
  for (const Course::Stretch& stretch : course_.stretches) turns.push_back(static_cast<int>(stretch.noises.size()));
  return turns;
}

int ImageJob::steps_in(int turns) const {
  int steps = 0;
  for (const Course::Stretch& stretch : course_.stretches) {
    const std::vector<Turn>& own = stretch.sampling.turns;
    if (turns < std::ssize(own)) return steps + (turns > 0 ? own[turns].step : 0);
    steps += own.empty() ? 0 : own.back().step + 1;
    turns -= static_cast<int>(own.size());
  }
  return steps;
}

// Each chunk is encoded by itself, between its own start and end. The pooled vector is the first chunk's.
void ImageJob::lay_out_tokens(const Tokenizers& tokenizers) {
  const std::string negative = request_.negative.value_or("");
  const auto prompt = request_.literal ? std::vector{Phrase{request_.prompt}} : parse_prompt(request_.prompt).phrases;
  const auto other = request_.literal ? std::vector{Phrase{negative}} : parse_phrases(negative);
  std::array<std::vector<std::vector<Token>>, std::tuple_size_v<Tokenizers>> passes;
  for (size_t i = 0; i < tokenizers.size(); ++i) {
    if (!tokenizers[i]) continue;
    if (shape_.passes == 2)
      passes[i].push_back(lay_out(other, *tokenizers[i], materials_.embeddings, i % 2, "negative prompt"));
    passes[i].push_back(lay_out(prompt, *tokenizers[i], materials_.embeddings, i % 2, "prompt"));
    for (const auto& pass : passes[i])
      shape_.chunks = std::max(shape_.chunks, static_cast<int>(pass.size()) / kWindowTokens);
  }
  for (size_t i = 0; i < tokenizers.size(); ++i) {
    for (std::vector<Token>& pass : passes[i]) {
      const std::vector<Token> empty = lay_out({}, *tokenizers[i], {}, 0, "");
      while (std::ssize(pass) < shape_.chunks * kWindowTokens) pass.insert(pass.end(), empty.begin(), empty.end());
      const auto end = std::ranges::find(pass, tokenizers[i]->end(), &Token::id) - pass.begin();
      if (i % 2 == 1) ends_[i / 2].push_back(static_cast<int32_t>(std::ssize(tokens_[i]) + end));
      tokens_[i].insert(tokens_[i].end(), pass.begin(), pass.end());
    }
  }
}

void ImageJob::fill(const Tensor& input, int turn, std::span<std::byte> target) {
  const Port port = Port::named(input.name);
  input.dtype == DType::I32 ? put(integers(port), target) : put(floats(port, input.shape, turn), target);
}

std::vector<int32_t> ImageJob::integers(const Port& port) const {
  if (port.kind == Kind::Ends) return ends_.at(port.index);
  if (port.kind == Kind::Corners) return corners().indices;
  if (port.kind == Kind::ControlType) return {static_cast<int32_t>(request_.controls.at(port.index).type.value())};
  std::vector<int32_t> ids;
  for (const Token& token : tokens_.at(port.index)) ids.push_back(token.id);
  return ids;
}

ImageJob::Floats ImageJob::floats(const Port& port, const Shape& shape, int turn) {
  const size_t i = port.index;
  const auto stretch = [&]() -> const Course::Stretch& { return course_.stretches.at(i); };
  switch (port.kind) {
    case Kind::TokenFactors:
    case Kind::TokenVectors: return token_values(port, shape[-1]);
    case Kind::PassWeights:
      return for_each_pass({1}, {request_.negative || !config_->denoiser(i == 1).zeros_for_absent_negative ? 1.0F : 0});
    case Kind::TimeIds: return time_ids(stretch().leg);
    case Kind::Patches: {
      const ClipVisionConfig& c = config_->image_encoders.at(config_->image_prompts.at(i).encoder.value());
      const Floats patches = to_patches(materials_.image_prompts.at(i)->image, c.image_side, c.patch_side);
      return shape[0] == 1 ? patches : for_each_pass(patches);
    }
    case Kind::FaceEmbedding: return for_each_pass(materials_.face->embedding);
    case Kind::PromptedPass: return for_each_pass({1});
    case Kind::ImageScale:
      return {static_cast<float>(i < request_.image_prompts.size() ? request_.image_prompts[i].scale
                                                                   : request_.face_scale.value())};
    case Kind::Pixels: return pixels(/*masked=*/i == 1, size_of_image(shape));
    case Kind::PixelNoise: return noise(course_.pixel_noises.at(i), shape);
    case Kind::Mask: return latent_mask(*request_.size);
    case Kind::ControlPicture: return control_picture(i, size_of_image(shape));
    case Kind::ControlFlags: {
      Floats flags(shape[0]);
      flags.at(static_cast<size_t>(request_.controls.at(i).type.value())) = 1;
      return flags;
    }
    case Kind::CornerWeights: return corners().weights;
    case Kind::FirstNoise: return noise(stretch().first_noise, shape);
    case Kind::FirstMix: return {stretch().first_mix.signal, stretch().first_mix.noise};
    case Kind::Coefficients: return coefficients(stretch(), stretch().sampling.turns.at(turn));
    case Kind::TurnNoise: return noise(stretch().noises.at(turn), shape);
    case Kind::LatentStatistics: {
      Floats values = config_->vae.latent_scale;
      values.insert(values.end(), config_->vae.latent_shift.begin(), config_->vae.latent_shift.end());
      return values;
    }
    default: throw Error("{} is no input of fp32", port.name());
  }
}

/// An empty `unprompted` is zeros.
ImageJob::Floats ImageJob::for_each_pass(const Floats& prompted, const Floats& unprompted) const {
  Floats values = unprompted;
  values.resize(shape_.passes == 2 ? prompted.size() : 0);
  values.insert(values.end(), prompted.begin(), prompted.end());
  return values;
}

ImageJob::Floats ImageJob::token_values(const Port& port, int64_t width) const {
  const std::vector<Token>& tokens = tokens_.at(port.index);
  Floats values(tokens.size() * width);
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::array factors = {tokens[i].vector.empty() ? 1.0F : 0, tokens[i].weight};
    std::ranges::copy(port.kind == Kind::TokenFactors ? factors : tokens[i].vector, &values[i * width]);
  }
  return values;
}

ImageJob::Floats ImageJob::time_ids(const Leg& leg) const {
  const auto height = static_cast<float>(leg.size.height);
  const auto width = static_cast<float>(leg.size.width);
  const auto ids = [&](float score) {
    return config_->denoiser(leg.refines).scores ? Floats{height, width, 0, 0, score}
                                                 : Floats{height, width, 0, 0, height, width};
  };
  return for_each_pass(ids(kAestheticScores[1]), ids(kAestheticScores[0]));
}

ImageJob::Floats ImageJob::pixels(bool masked, Size size) const {
  Floats values = to_floats(cover(materials_.image->image, size.width, size.height), -1);
  if (!masked) return values;
  const std::vector<uint8_t> mask = to_mask(*materials_.mask, size.width, size.height);
  for (size_t i = 0; i < values.size(); ++i) values[i] = mask[i / 3] != 0 ? 0 : values[i];
  return values;
}

// As in diffusers, a latent follows the top left one of its pixels.
ImageJob::Floats ImageJob::latent_mask(Size size) const {
  const std::vector<uint8_t> mask = to_mask(*materials_.mask, size.width, size.height);
  if (std::ranges::count(mask, 1) == 0)
    log::warn("{} has nothing white in it, so nothing is repainted", request_.mask->name);
  Floats values;
  for (const bool repaints : {true, false}) {
    for (int64_t y = 0; y < size.height; y += config_->vae.scale()) {
      for (int64_t x = 0; x < size.width; x += config_->vae.scale())
        values.push_back((mask[y * size.width + x] != 0) == repaints ? 1 : 0);
    }
  }
  return values;
}

ImageJob::Floats ImageJob::control_picture(size_t index, Size size) const {
  const bool is_own = index < request_.controls.size();
  const SharedImage& given = is_own ? materials_.controls[index] : materials_.keypoints;
  Image picture =
      given ? cover(given->image, size.width, size.height) : draw_keypoints(*materials_.pose, size.width, size.height);
  if (const auto edges = is_own ? request_.controls[index].canny : std::nullopt) {
    picture = canny(picture, edges->low, edges->high);
  }
  for (size_t i = 0; config_->controls[index].bgr && i < picture.rgb.size(); i += 3) {
    std::swap(picture.rgb[i], picture.rgb[i + 2]);
  }
  return to_floats(picture, 0);
}

ImageJob::Floats ImageJob::coefficients(const Course::Stretch& stretch, const Turn& turn) const {
  Floats values = {turn.timestep,
                   turn.input_scale,
                   static_cast<float>(*request_.guidance),
                   static_cast<float>(request_.guidance_rescale.value_or(0)),
                   turn.landing.signal,
                   turn.landing.noise};
  for (size_t i = 0; i < config_->controls.size() && !stretch.leg.refines; ++i) {
    const Control control =
        i < request_.controls.size() ? request_.controls[i] : Control{.scale = *request_.pose_scale};
    const double steps = stretch.steps_to_the_end;
    const bool acts = turn.step / steps >= control.start && (turn.step + 1) / steps <= control.end;
    values.push_back(acts ? static_cast<float>(control.scale) : 0);
  }
  const int columns = shape_.history + 3;
  for (int column = 0; column < columns; ++column) {
    for (int row = 0; row <= shape_.history; ++row) values.push_back(turn.matrix.at(row * columns + column));
    if (shape_.previews)
      values.push_back(column == 0 ? turn.estimate[0] : column == columns - 2 ? turn.estimate[1] : 0);
  }
  return values;
}

Corners ImageJob::corners() const { return bilinear_corners(in_latents(*shape_.draft_size), in_latents(shape_.size)); }

Size ImageJob::in_latents(Size size) const {
  const auto scale = static_cast<int>(config_->vae.scale());
  return {size.width / scale, size.height / scale};
}

// Several devices may each ask for the same draw, and some draws are asked for by none.
ImageJob::Floats ImageJob::noise(Draw draw, const Shape& shape) {
  Floats values(shape.elements());
  if (!draw) return values;
  const size_t channels = shape[-1];
  for (; drawn_ <= *draw; ++drawn_) {
    const Size size = in_latents(course_.draws[drawn_]);
    recent_draws_[drawn_] = generator_.draw(shape[-1] * size.width * size.height);
    if (recent_draws_.size() > kDrawsKept) recent_draws_.erase(recent_draws_.begin());
  }
  const Floats& planar = recent_draws_.at(*draw);
  const size_t pixels = planar.size() / channels;
  for (size_t i = 0; i < planar.size(); ++i) values[i % pixels * channels + i / pixels] = planar[i];
  return values;
}

}  // namespace tandem
