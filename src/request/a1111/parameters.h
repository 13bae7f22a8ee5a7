// The "parameters" text that A1111 puts in its images, and that galleries and other programs read.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "request/request.h"

namespace tandem {

constexpr std::string_view kNegativePromptLabel = "Negative prompt:";

/// `resolved` is the request for one image, with every default filled in. One that needs no model only adds to
/// `source_text`, which is its image's own.
std::string a1111_parameters(const Request& resolved, std::string_view model_name, std::string_view source_text = "");

/// The labels of the fields that are written just as they are typed.
constexpr std::pair<std::string_view, std::string_view> kPlainLabels[] = {
    {"Variation seed", "variation-seed"},
    {"Variation seed strength", "variation-strength"},
    {"ADetailer prompt", "detailer-prompt"},
    {"ADetailer negative prompt", "detailer-negative"},
    {"ADetailer confidence", "detailer-confidence"},
    {"ADetailer mask only top k", "detailer-faces"},
    {"ADetailer dilate erode", "detailer-dilation"},
    {"ADetailer mask blur", "detailer-blur"},
    {"ADetailer denoising strength", "detailer-strength"},
    {"ADetailer inpaint padding", "detailer-padding"},
    {"ADetailer steps", "detailer-steps"},
    {"Postprocess upscale by", "upscale"},
    {"Redraw strength", "redraw"},
    {"Tile size", "tile-size"},
    {"Tile overlap", "tile-overlap"},
};

/// The detector that stands in for each of ADetailer's that finds faces.
constexpr std::string_view kFaceDetectorName = "face_yunet";
bool names_a_face_detector(std::string_view adetailer_model);

/// The settings of such a text, in A1111's words: "Prompt", "Negative prompt", "Steps", "CFG scale" and so on.
/// Empty for any other text: one whose last line is not a list of at least three settings, with the steps among them.
std::map<std::string, std::string> split_parameters(std::string_view text);

struct RestoredSettings {
  Request request;
  /// Each setting that would have changed the picture and is not in the request, as the text has it: "ENSD: 31337".
  std::vector<std::string> left_out;
};

/// What the meaning of a text's settings hangs on.
struct ModelRules {
  bool prompts_are_prose = false;
  bool embeds_guidance = false;
};

/// From the name of a text's model to the rules of the model that will draw. Where it gives none, the text decides.
using FindModelRules = std::function<std::optional<ModelRules>(const std::string& model)>;

/// Nothing for a text that holds no settings. Its strength is kept only for a caller that `has_image` to start from.
std::optional<RestoredSettings> read_parameters(std::string_view text, bool has_image = false,
                                                const FindModelRules& find_rules = {});

/// diffusers counts a hires pass by its whole schedule, and the infotext by the steps that run. Returns the length of
/// the shortest schedule in which `strength` runs `steps_run` steps.
int schedule_steps_for(int steps_run, double strength);

}  // namespace tandem
