// The networks that one request runs, as configs that have been checked against each other. It holds no weights.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>

#include "models/clip.h"
#include "models/controlnet.h"
#include "models/image_projection.h"
#include "models/unet.h"
#include "models/vae.h"
#include "request/request.h"
#include "sampling/schedule.h"

namespace tandem {

constexpr std::array<std::string_view, 2> kTextEncoders = {"text_encoder", "text_encoder_2"};
/// In front of the components of a refiner: "refiner_unet".
constexpr std::string_view kRefinerPrefix = "refiner_";

inline std::string component_name(std::string_view component, bool of_refiner) {
  return std::string(of_refiner ? kRefinerPrefix : "").append(component);
}

/// The component for one of several adapters of a kind: "controlnet", "controlnet_2".
std::string numbered(std::string_view component, size_t index);

/// A UNet with the text encoders that condition it.
struct DenoiserConfig {
  /// A refiner lacks the first.
  std::array<std::optional<ClipConfig>, 2> text;
  UNetConfig unet;
  SchedulerConfig scheduler;
  bool zeros_for_absent_negative = true;
  /// It is told an aesthetic score in place of the target size.
  bool has_aesthetic_score = false;

  int64_t time_ids() const { return has_aesthetic_score ? 5 : 6; }
  /// Whether it also sees a mask and what that leaves of the image.
  bool inpaints() const { return unet.in_channels > unet.out_channels; }

  /// `config_of` gives the config of "model_index" or of a component, where there is one.
  static DenoiserConfig read(const std::function<std::optional<Config>(std::string_view)>& config_of);
};

struct ImagePromptConfig {
  ImageProjectionConfig projection;
  /// An index into the image encoders. InstantID has none: it is given a face's embedding.
  std::optional<size_t> encoder;
};

struct SdxlConfig {
  DenoiserConfig base;
  VaeConfig vae;
  std::optional<DenoiserConfig> refiner;
  std::vector<ControlNetConfig> controls;
  std::vector<ClipVisionConfig> image_encoders;
  std::vector<ImagePromptConfig> image_prompts;

  const DenoiserConfig& denoiser(bool refines) const { return refines ? refiner.value() : base; }
  /// InstantID is then the last of the controls, and of the image prompts.
  bool has_instantid() const { return !image_prompts.empty() && !image_prompts.back().encoder; }
  Size default_size() const;

  // Each of these throws an InputError, which names the config's file, for a part that was made for another model.

  void set_vae(const Config& config);
  void set_refiner(DenoiserConfig config, std::string_view source);
  void add_control(const Config& config, int64_t stored_types);
  void add_image_prompt(const Config& config, std::optional<size_t> encoder);
};

}  // namespace tandem
