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

/// `resolved` is the request for one image, with every default filled in.
std::string a1111_parameters(const Request& resolved, std::string_view model_name);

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
