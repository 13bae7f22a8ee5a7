// Whether a model was distilled for few steps without CFG. Base and distilled models of Z-Image and klein have the same
// tensors, so only what is written about them can say.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "weights/checkpoint/architecture.h"

namespace tandem {

/// Z-Image Turbo's scheduler has this shift, and the base model's the other.
constexpr double kZImageTurboShift = 3, kZImageBaseShift = 6;

std::optional<bool> distilled_by_metadata(const std::map<std::string, std::string>& metadata);

/// By a word such as "turbo" or "base". The authors' own names, which have no such word, count too where they have
/// nothing added but a format: "flux-2-klein-4b-fp8" is distilled, and "z_image_bf16" is not.
std::optional<bool> distilled_by_name(Architecture architecture, std::string_view name);

}  // namespace tandem
