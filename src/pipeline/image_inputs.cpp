#include "pipeline/image_inputs.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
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
/// Emphasis gives a chunk its mean back less and less once that has fallen below a twentieth, which bounds the factor
/// at about 12. The second term is for a mean that was zero to begin with.
constexpr std::array kEmphasisFloors = {1.0F / (20 * 20 * 20 * 20), 1e-30F};

template <class T>
void put(const std::vector<T>& values, std::span<std::byte> target) {
  if (values.size() * sizeof(T) != target.size())
    throw Error("an input of {} bytes got {} values", target.size(), values.size());
  std::memcpy(target.data(), values.data(), target.size());
}

Size size_of_image(const Shape& shape) { return {static_cast<int>(shape[2]), static_cast<int>(shape[1])}; }

}  // namespace

ImageInputs::ImageInputs(const PipelineConfig& config, const Tokenizers& tokenizers, Request request,
                         DecodedInputs decoded, bool previews)
    : config_(&config),
      decoded_(std::move(decoded)),
      request_(resolve(config, std::move(request), decoded_)),
      sampling_plan_(config, request_),
      generator_(request_.rng, request_.seed.value()) {
  const Sampling& sampling = sampling_plan_.passes.front().sampling;
  const bool guided = *request_.guidance > 1;
  const int skipped = std::max(0, *request_.clip_skip - kDefaultClipSkip);
  shape_ = {.size = request_.hires_size.value_or(*request_.size),
            .cfg_branches = guided ? 2 : 1,
            .history = sampling.history,
            .adds_noise = sampling.adds_noise,
            .rescales_guidance = guided && request_.guidance_rescale.value_or(0) > 0,
            .skipped_layers = {request_.as_diffusers ? 0 : skipped, skipped},
            .from_image = sampling_plan_.from_image,
            .masked = request_.mask.has_value(),
            .first_pass_size = request_.hires_size ? request_.size : std::nullopt,
            .previews = previews};
  lay_out_tokens(tokenizers);
}

std::vector<int> ImageInputs::model_calls() const {
  std::vector<int> model_calls;
  for (const SamplingPlan::PassPlan& stretch : sampling_plan_.passes)
    model_calls.push_back(static_cast<int>(stretch.noises.size()));
  return model_calls;
}

int ImageInputs::steps_in(int model_calls) const {
  int steps = 0;
  for (const SamplingPlan::PassPlan& stretch : sampling_plan_.passes) {
    const std::vector<ModelCall>& own = stretch.sampling.model_calls;
    if (model_calls < std::ssize(own)) return steps + (model_calls > 0 ? own[model_calls].step : 0);
    steps += own.empty() ? 0 : own.back().step + 1;
    model_calls -= static_cast<int>(own.size());
  }
  return steps;
}

bool ImageInputs::negative_is_zeros(bool of_refiner) const {
  const bool is_absent = !request_.negative || (request_.negative->empty() && !request_.as_diffusers);
  return is_absent && config_->denoiser(of_refiner).zeros_for_absent_negative;
}

// Each chunk is encoded by itself, between its own start and end. The pooled vector is the first chunk's.
void ImageInputs::lay_out_tokens(const Tokenizers& tokenizers) {
  const std::string negative = request_.negative.value_or("");
  const bool literal = request_.literal;
  const std::array phrases = {literal ? std::vector{Phrase{negative}} : parse_phrases(negative),
                              literal ? std::vector{Phrase{request_.prompt}} : parse_prompt(request_.prompt).phrases};
  const std::array names = {"negative prompt", "prompt"};
  const size_t first_pass = shape_.cfg_branches == 2 ? 0 : 1;
  // By encoder, and then for the negative prompt and the prompt.
  std::array<std::array<std::vector<Token>, 2>, std::tuple_size_v<Tokenizers>> windows;
  for (size_t i = 0; i < tokenizers.size(); ++i) {
    for (size_t pass = first_pass; tokenizers[i] && pass < 2; ++pass) {
      windows[i][pass] =
          tokenize_prompt(phrases[pass], *tokenizers[i], decoded_.embeddings, i % 2, names[pass], literal);
      shape_.chunks[pass] =
          std::max(shape_.chunks[pass], static_cast<int>(windows[i][pass].size()) / kEncoderPositions);
    }
  }
  // Attention to zeros gives zeros however many there are, and passes of one length are quicker.
  const bool all_zeros = negative_is_zeros(/*of_refiner=*/false) && negative_is_zeros(config_->refiner.has_value());
  if (shape_.cfg_branches == 1 || all_zeros) shape_.chunks[0] = shape_.chunks[1];

  for (size_t i = 0; i < tokenizers.size(); ++i) {
    for (size_t pass = first_pass; tokenizers[i] && pass < 2; ++pass) {
      std::vector<Token>& own = windows[i][pass];
      const std::vector<Token> empty = tokenize_prompt({}, *tokenizers[i], {}, 0, "", literal);
      while (std::ssize(own) < shape_.chunks[pass] * kEncoderPositions)
        own.insert(own.end(), empty.begin(), empty.end());
      if (pass == 0 && negative_is_zeros(/*of_refiner=*/i >= kTextEncoders.size())) {
        for (Token& token : own) token.weight = 0;
      }
      const auto end = std::ranges::find(own, tokenizers[i]->end(), &Token::id) - own.begin();
      if (i % 2 == 1) ends_[i / 2].push_back(static_cast<int32_t>(std::ssize(tokens_[i]) + end));
      tokens_[i].insert(tokens_[i].end(), own.begin(), own.end());
    }
  }
}

std::shared_ptr<const InpaintRegion> ImageInputs::patch() {
  if (patch_ || !request_.mask || request_.no_overlay) return patch_;
  const std::shared_ptr<const Image> photo(decoded_.image, &decoded_.image->image);
  const Image mask = mask_picture(*decoded_.mask, request_.mask_mode.value());
  const InpaintOptions options{.size = *request_.size,
                               .blur = *request_.mask_blur,
                               .padding = request_.mask_padding,
                               .erase = request_.mask_fill == MaskFill::Surroundings};
  return patch_ = std::make_shared<const InpaintRegion>(
             photo, stretch_mask(to_mask(mask), {mask.width, mask.height}, {photo->width, photo->height}), options);
}

void ImageInputs::fill(const Tensor& input, int turn, std::span<std::byte> target) {
  const Port port = Port::named(input.name);
  input.dtype == DType::I32 ? put(integers(port), target) : put(floats(port, input.shape, turn), target);
}

std::vector<int32_t> ImageInputs::integers(const Port& port) const {
  if (port.kind == Kind::Ends) return ends_.at(port.index);
  if (port.kind == Kind::Corners) return corners().indices;
  if (port.kind == Kind::ControlType) return {static_cast<int32_t>(request_.controls.at(port.index).type.value())};
  std::vector<int32_t> ids;
  for (const Token& token : tokens_.at(port.index)) ids.push_back(token.id);
  return ids;
}

ImageInputs::Floats ImageInputs::floats(const Port& port, const Shape& shape, int turn) {
  const size_t i = port.index;
  const auto stretch = [&]() -> const SamplingPlan::PassPlan& { return sampling_plan_.passes.at(i); };
  switch (port.kind) {
    case Kind::TokenFactors:
    case Kind::TokenVectors: return token_values(port, shape[-1]);
    case Kind::PassWeights: return for_each_pass({1}, {negative_is_zeros(/*of_refiner=*/i == 1) ? 0 : 1.0F});
    case Kind::EmphasisFloors: return {kEmphasisFloors.begin(), kEmphasisFloors.end()};
    case Kind::TimeIds: return time_ids(stretch().leg);
    case Kind::Patches: {
      const ClipVisionConfig& c = config_->image_encoders.at(config_->image_prompts.at(i).encoder.value());
      const Floats patches = to_patches(decoded_.image_prompts.at(i)->image, c.image_side, c.patch_side);
      return shape[0] == 1 ? patches : for_each_pass(patches);
    }
    case Kind::FaceEmbedding: return for_each_pass(decoded_.face->embedding);
    case Kind::PromptedPass: return for_each_pass({1});
    case Kind::ImageScale:
      return {static_cast<float>(i < request_.image_prompts.size() ? request_.image_prompts[i].scale
                                                                   : request_.face_scale.value())};
    case Kind::Pixels: return pixels(/*masked=*/i == 1);
    case Kind::PixelNoise: return noise(sampling_plan_.pixel_noises.at(i), shape);
    case Kind::Mask: return latent_mask();
    case Kind::ControlPicture: return control_picture(i, size_of_image(shape));
    case Kind::ControlFlags: {
      Floats flags(shape[0]);
      flags.at(static_cast<size_t>(request_.controls.at(i).type.value())) = 1;
      return flags;
    }
    case Kind::CornerWeights: return corners().weights;
    case Kind::FirstNoise: return noise(stretch().first_noise, shape);
    case Kind::FirstMix: return {stretch().initial_level.signal, stretch().initial_level.noise};
    case Kind::Coefficients: return coefficients(stretch(), stretch().sampling.model_calls.at(turn));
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
ImageInputs::Floats ImageInputs::for_each_pass(const Floats& prompted, const Floats& unprompted) const {
  Floats values = unprompted;
  values.resize(shape_.cfg_branches == 2 ? prompted.size() : 0);
  values.insert(values.end(), prompted.begin(), prompted.end());
  return values;
}

ImageInputs::Floats ImageInputs::token_values(const Port& port, int64_t width) const {
  const std::vector<Token>& tokens = tokens_.at(port.index);
  Floats values(tokens.size() * width);
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::array factors = {tokens[i].vector.empty() ? 1.0F : 0, tokens[i].weight};
    std::ranges::copy(port.kind == Kind::TokenFactors ? factors : tokens[i].vector, &values[i * width]);
  }
  return values;
}

ImageInputs::Floats ImageInputs::time_ids(const DenoisePass& leg) const {
  const auto height = static_cast<float>(leg.size.height);
  const auto width = static_cast<float>(leg.size.width);
  const auto ids = [&](float score) {
    return config_->denoiser(leg.refines).has_aesthetic_score ? Floats{height, width, 0, 0, score}
                                                              : Floats{height, width, 0, 0, height, width};
  };
  return for_each_pass(ids(kAestheticScores[1]), ids(kAestheticScores[0]));
}

/// The part of a picture that a leg of this size draws.
Image ImageInputs::fitted(const Image& image, Size size) {
  if (patch()) return fit(patch()->cut(image), size, Fit::Stretch);
  const Size first_pass = *request_.size;
  if (has_proportions_of(size, first_pass)) return cover(image, size.width, size.height);
  const Box outer = cover_box(image.width, image.height, first_pass.width, first_pass.height);
  const Box inner = cover_box(first_pass.width, first_pass.height, size.width, size.height);
  const double scale = (outer.right - outer.left) / first_pass.width;
  const double across = scale * inner.left;
  const double down = scale * inner.top;
  return resize(image, {outer.left + across, outer.top + down, outer.right - across, outer.bottom - down}, size.width,
                size.height);
}

std::vector<uint8_t> ImageInputs::pixel_mask() {
  if (patch()) return patch()->mask();
  return to_mask(fitted(mask_picture(*decoded_.mask, request_.mask_mode.value()), *request_.size));
}

ImageInputs::Floats ImageInputs::pixels(bool masked) {
  Floats values = to_floats(patch() ? patch()->image() : fitted(decoded_.image->image, *request_.size), -1);
  if (!masked) return values;
  const std::vector<uint8_t> mask = pixel_mask();
  for (size_t i = 0; i < values.size(); ++i) values[i] = mask[i / 3] != 0 ? 0 : values[i];
  return values;
}

// In diffusers a latent follows the top left one of its pixels, which would miss a thin stroke. Under an overlay,
// which keeps the rest anyway, it is repainted if any of them is.
ImageInputs::Floats ImageInputs::latent_mask() {
  const std::vector<uint8_t> mask = pixel_mask();
  const int64_t width = request_.size->width;
  const int64_t scale = config_->vae.scale();
  const Size latents = in_latents(*request_.size);
  const int64_t count = int64_t{latents.width} * latents.height;
  Floats values(2 * count);
  const int64_t stride = patch() ? 1 : scale;
  for (int64_t y = 0; y < request_.size->height; y += stride) {
    for (int64_t x = 0; x < width; x += stride) {
      if (mask[y * width + x] != 0) values[y / scale * latents.width + x / scale] = 1;
    }
  }
  for (int64_t i = 0; i < count; ++i) values[count + i] = 1 - values[i];
  return values;
}

Image ImageInputs::edges(const Image& image, const Control& control, Size size) {
  const auto [low, high] = control.canny.value();
  const Image picture = fitted(image, size);
  if (!control.resolution) return canny(picture, low, high);
  const double factor = std::min(static_cast<double>(*control.resolution) / std::min(size.width, size.height),
                                 static_cast<double>(kMaxSide) / std::max(size.width, size.height));
  const auto scaled = [&](int side) { return std::max(1, static_cast<int>(std::lround(side * factor))); };
  const Image found = canny(resize(picture, scaled(size.width), scaled(size.height)), low, high);
  return from_mask(stretch_mask(to_mask(found), {found.width, found.height}, size), size);
}

ImageInputs::Floats ImageInputs::control_picture(size_t index, Size size) {
  Image picture;
  if (index >= request_.controls.size() && !decoded_.keypoints) {
    const Image* photo = patch() ? &decoded_.image->image : nullptr;
    const Size canvas = photo != nullptr ? covering_size({photo->width, photo->height}, size) : size;
    picture = draw_keypoints(*decoded_.pose, std::min(canvas.width, kMaxSide), std::min(canvas.height, kMaxSide));
    if (photo != nullptr) picture = fitted(picture, size);
  } else if (index >= request_.controls.size()) {
    picture = fitted(decoded_.keypoints->image, size);
  } else {
    const Control& control = request_.controls[index];
    const Image& given = decoded_.controls[index]->image;
    picture = control.canny ? edges(given, control, size) : fitted(given, size);
  }
  for (size_t i = 0; config_->controls[index].bgr && i < picture.rgb.size(); i += 3) {
    std::swap(picture.rgb[i], picture.rgb[i + 2]);
  }
  return to_floats(picture, 0);
}

ImageInputs::Floats ImageInputs::coefficients(const SamplingPlan::PassPlan& stretch, const ModelCall& turn) const {
  Floats values = {turn.timestep,
                   turn.input_scale,
                   static_cast<float>(*request_.guidance),
                   static_cast<float>(request_.guidance_rescale.value_or(0)),
                   turn.next_level.signal,
                   turn.next_level.noise};
  for (size_t i = 0; i < config_->controls.size() && !stretch.leg.refines; ++i) {
    const Control control =
        i < request_.controls.size() ? request_.controls[i] : Control{.scale = *request_.pose_scale};
    const double steps = stretch.steps_to_the_end;
    // diffusers asks where a step ends, and A1111 where it begins.
    const double reached = (request_.follows_a1111() ? turn.step : turn.step + 1) / steps;
    const bool acts = turn.step / steps >= control.start && reached <= control.end;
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

Corners ImageInputs::corners() const {
  return bilinear_corners(in_latents(*shape_.first_pass_size),
                          in_latents(covering_size(*shape_.first_pass_size, shape_.size)), in_latents(shape_.size));
}

Size ImageInputs::in_latents(Size size) const {
  const auto scale = static_cast<int>(config_->vae.scale());
  return {size.width / scale, size.height / scale};
}

// Several devices may each ask for the same draw, and some draws are asked for by none.
ImageInputs::Floats ImageInputs::noise(NoiseIndex draw, const Shape& shape) {
  Floats values(shape.elements());
  if (!draw) return values;
  const size_t channels = shape[-1];
  for (; drawn_ <= *draw; ++drawn_) {
    if (drawn_ == sampling_plan_.reseeded) generator_ = Noise(request_.rng, *request_.seed);
    const Size size = in_latents(sampling_plan_.draws[drawn_]);
    recent_draws_[drawn_] = generator_.draw(shape[-1] * size.width * size.height);
    if (recent_draws_.size() > kDrawsKept) recent_draws_.erase(recent_draws_.begin());
  }
  const Floats& planar = recent_draws_.at(*draw);
  const size_t pixels = planar.size() / channels;
  for (size_t i = 0; i < planar.size(); ++i) values[i % pixels * channels + i / pixels] = planar[i];
  return values;
}

}  // namespace tandem
