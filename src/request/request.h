// What a user asks for, and the limits on it. It knows no model: an empty optional stands for the model's default.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "request/names.h"

namespace tandem {

constexpr int kMinSide = 64;
constexpr int kMaxSide = 4096;
constexpr int kSideMultiple = 8;
constexpr int kMaxSteps = 1000;
constexpr int kMaxGuidance = 100;
constexpr int kMaxImages = 10000;
constexpr int64_t kMaxSeed = std::numeric_limits<int64_t>::max();
constexpr int64_t kMaxPromptBytes = 16 * kKiB;
constexpr int kMaxClipSkip = 12;
constexpr int kMaxHiresScale = 8;
/// The limit on the magnitude of an adapter's scale.
constexpr int kMaxAdapterScale = 10;
constexpr int kMaxLoras = 32;
constexpr int kMaxEmbeddings = 32;
constexpr int kMaxControls = 4;
constexpr int kMaxImagePrompts = 4;
constexpr int kMaxReferences = 8;
constexpr int kMaxTextEncoders = 2;
constexpr int kMaxMaskBlur = 256;

/// The defaults for what neither the request nor the model sets.
constexpr int kDefaultSteps = 30;
constexpr double kDefaultGuidance = 7.5;
constexpr double kDefaultStrength = 0.75;
constexpr double kDefaultHiresStrength = 0.7;
constexpr double kDefaultRefinerStart = 0.8;
constexpr double kDefaultFaceScale = 0.8;
constexpr int kDefaultMaskBlur = 4;
constexpr int kDefaultMaskPadding = 32;
/// As A1111 counts, from the last layer.
constexpr int kDefaultClipSkip = 2;
/// In place of a VAE's name: the checkpoint's own, whatever lies beside it.
constexpr std::string_view kNoVae = "none";

struct Size {
  int width = 0;
  int height = 0;

  auto operator<=>(const Size&) const = default;
};

/// A picture, or a ready face, that comes with a request.
struct Attachment {
  /// A path, unless there is `content`.
  std::string name;
  /// The bytes that its file would hold.
  std::shared_ptr<const std::string> content;

  bool operator==(const Attachment&) const = default;
};

// The `name` of a model or an adapter is a path, a name under --models-dir or, for some, a name on the hub.

struct LoraUse {
  std::string name;
  double scale = 1;
  /// For the text encoders, where it differs.
  std::optional<double> text_scale;

  bool operator==(const LoraUse&) const = default;
};

struct EmbeddingUse {
  std::string name;
  /// What stands for it in a prompt. Empty for the stem of its file's name.
  std::string word;

  bool operator==(const EmbeddingUse&) const = default;
};

struct CannyThresholds {
  int low = 100;
  int high = 200;

  bool operator==(const CannyThresholds&) const = default;
};

/// What ControlNet Union is told that its image is, in its own order.
enum class ControlType { Openpose, Depth, Softedge, Canny, Normal, Segment, Tile, Repaint };

/// What a denoiser's output means. With zero terminal SNR, its last timestep is pure noise.
enum class PredictionType { Epsilon, V, VZeroSnr };

/// A distilled model takes few steps and no CFG. Its files have the same shapes as the base model's.
enum class ModelType { Base, Distilled };

/// Which pixels of a mask are repainted.
enum class MaskMode { White, Opaque, Transparent };
/// What the model is shown: the whole photo, or the box around the mask.
enum class MaskArea { Picture, Masked };
/// What lies under the mask when denoising begins.
enum class MaskFill { Original, Surroundings, Noise };

struct Control {
  std::string name;
  /// Absent for the request's own image.
  std::optional<Attachment> image;
  double scale = 1;
  /// The part of the steps in which it acts.
  double start = 0;
  double end = 1;
  std::optional<CannyThresholds> canny;
  std::optional<ControlType> type;
  /// The shorter side at which Canny looks at the image. Absent for the size that is drawn.
  std::optional<int> resolution;

  bool operator==(const Control&) const = default;
};

struct ImagePrompt {
  std::string name;
  std::optional<Attachment> image;
  double scale = 1;
  /// Empty for any listed image encoder that fits the adapter.
  std::string encoder;

  bool operator==(const ImagePrompt&) const = default;
};

struct TextEncoderUse {
  std::string name;

  bool operator==(const TextEncoderUse&) const = default;
};

/// A picture that FLUX.2 klein edits or draws from.
struct Reference {
  std::optional<Attachment> image;

  bool operator==(const Reference&) const = default;
};

struct Request {
  std::string prompt;
  /// An empty one outranks the model's default.
  std::optional<std::string> negative;
  std::optional<Size> size;
  std::optional<int> steps;
  std::optional<double> guidance;
  /// Absent for a random one.
  std::optional<uint64_t> seed;
  int count = 1;
  std::optional<Sampler> sampler;
  std::optional<Schedule> schedule;
  Rng rng = Rng::Cpu;
  std::optional<double> guidance_rescale;
  std::optional<int> clip_skip;
  /// The prompts have no syntax.
  bool literal = false;
  std::optional<Conventions> conventions;

  /// Empty for the engine's default, its own VAE and no refiner.
  std::string model;
  std::string vae;
  std::vector<TextEncoderUse> text_encoders;
  std::optional<ModelType> model_type;
  std::string refiner;
  std::optional<double> refiner_start;
  std::optional<PredictionType> prediction;

  std::optional<Attachment> image;
  std::optional<Attachment> mask;
  std::optional<double> strength;
  /// Absent to tell from the mask itself.
  std::optional<MaskMode> mask_mode;
  std::optional<int> mask_blur;
  std::optional<MaskArea> mask_area;
  std::optional<int> mask_padding;
  std::optional<MaskFill> mask_fill;
  /// The result is what the model drew, as in diffusers, and is not laid over the photo.
  bool no_overlay = false;
  std::vector<Reference> references;

  std::optional<Size> hires_size;
  std::optional<double> hires_scale;
  std::optional<int> hires_steps;
  std::optional<double> hires_strength;

  std::vector<LoraUse> loras;
  std::vector<EmbeddingUse> embeddings;
  std::vector<Control> controls;
  std::vector<ImagePrompt> image_prompts;

  std::string instantid;
  std::optional<Attachment> face;
  std::optional<Attachment> pose;
  std::optional<Attachment> keypoints;
  std::optional<double> face_scale;
  std::optional<double> pose_scale;

  // These match diffusers' behaviour, for the Python API. They are not in the table of fields, so no other front end
  // can set them.

  /// Clip skip spares the negative prompt, an empty negative prompt is encoded, a single file keeps `leading` at any
  /// count of steps, and a LoRA's own embeddings are unused.
  bool as_diffusers = false;
  /// A scheduler_config.json in place of the model's.
  std::string scheduler_config;
  /// What FLUX.1-dev embeds. With this, `guidance` is the scale of CFG there too.
  std::optional<double> embedded_guidance;
  /// The length that a transformer's prompts are cut or padded to, in place of the family's.
  std::optional<int> prompt_tokens;
  /// InstantID's ControlNet. With this, `instantid` is the adapter's file, and nothing is looked for beside it.
  std::string instantid_controlnet;

  bool follows_a1111() const { return conventions == Conventions::A1111; }

  bool operator==(const Request&) const = default;
};

/// "1024x768"
std::string to_string(Size size);

/// The nearest size that a request may have.
Size nearest_size(double width, double height, int multiple = kSideMultiple);

/// Whether `size` is `other` scaled, but for the rounding of its sides.
bool has_proportions_of(Size size, Size other);

/// How many of a schedule's last steps a strength runs, as diffusers rounds.
inline int steps_at_strength(int steps, double strength) { return static_cast<int>(steps * strength); }

/// Throws an InputError for the first field that is outside its limits, or that lacks another which it needs.
void check(const Request& request);

/// The seed of the request's first image. If it has none, one is drawn at random such that every seed is below 2^32.
uint64_t first_seed(const Request& request);

/// Checks the request, and makes one for each of its images: image i has a count of 1 and the first seed plus i.
std::vector<Request> expand(const Request& request);

}  // namespace tandem
