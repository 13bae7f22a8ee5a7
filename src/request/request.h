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
constexpr int kMaxUpscale = 8;
constexpr int kMaxTiles = 1024;
constexpr int kMaxFaces = 32;
constexpr int kMaxGridAxes = 3;
constexpr int kMaxGridCells = 256;

/// The defaults for what neither the request nor the model sets.
constexpr int kDefaultSteps = 30;
constexpr double kDefaultGuidance = 7.5;
constexpr double kDefaultStrength = 0.75;
constexpr double kDefaultHiresStrength = 0.7;
constexpr double kDefaultRefinerStart = 0.8;
constexpr double kDefaultFaceScale = 0.8;
constexpr int kDefaultMaskBlur = 4;
constexpr int kDefaultMaskPadding = 32;
constexpr double kDefaultDetailerStrength = 0.4;
constexpr double kDefaultDetailerConfidence = 0.7;
constexpr int kDefaultDetailerDilation = 4;
constexpr int kDefaultDetailerFaces = 8;
/// As A1111 counts, from the last layer.
constexpr int kDefaultClipSkip = 2;
/// In place of a VAE's name: the checkpoint's own, whatever lies beside it.
constexpr std::string_view kNoVae = "none";
/// In place of an upscaler's name.
constexpr std::string_view kLanczos = "Lanczos";

struct Size {
  int width = 0;
  int height = 0;

  auto operator<=>(const Size&) const = default;
};

/// In pixels.
struct Margins {
  int left = 0, top = 0, right = 0, bottom = 0;

  bool operator==(const Margins&) const = default;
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

struct GridAxis {
  /// As typed: "steps=20,30". See grid.h.
  std::string text;

  bool operator==(const GridAxis&) const = default;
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
  std::optional<double> variation_strength;
  std::optional<uint64_t> variation_seed;
  std::vector<GridAxis> grid;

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
  std::optional<Margins> outpaint;
  std::vector<Reference> references;

  std::optional<Size> hires_size;
  std::optional<double> hires_scale;
  std::optional<int> hires_steps;
  std::optional<double> hires_strength;
  /// Empty to enlarge the latents.
  std::string hires_upscaler;

  bool detailer = false;
  std::optional<double> detailer_strength, detailer_confidence;
  std::optional<int> detailer_steps, detailer_faces, detailer_dilation, detailer_blur, detailer_padding;
  /// Empty for the request's own.
  std::string detailer_prompt, detailer_negative;

  std::optional<double> upscale;
  std::string upscaler;
  /// The strength with which the enlarged picture is drawn again in tiles.
  std::optional<double> redraw;
  std::optional<int> tile_size, tile_overlap;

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

  /// Set where the engine has made this request of another's hires pass: the steps of that one's first pass.
  std::optional<int> steps_before_hires;

  bool follows_a1111() const { return conventions == Conventions::A1111; }
  bool is_masked() const { return mask || outpaint; }
  bool is_variation() const { return variation_strength.value_or(0) > 0; }
  /// Whether more is done to the picture once it has been decoded.
  bool is_postprocessed() const { return !hires_upscaler.empty() || detailer || upscale; }
  /// Whether that is done to the given image as it is.
  bool keeps_image() const { return image && strength == 0 && (detailer || upscale); }
  bool needs_model() const { return !keeps_image() || detailer || redraw; }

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

/// Its count, or the cells of its grid.
int image_count(const Request& request);

/// The request for one image of a checked request that has a seed. Image i has that seed plus i. Variations share the
/// seed and count up the variation seed instead, and the cells of a grid share both.
Request image_at(Request request, int index);

/// Checks the request, and makes one for each of its images.
std::vector<Request> expand(const Request& request);

}  // namespace tandem
