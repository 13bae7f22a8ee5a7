// How each kind of value is read from text. A `parse_` function throws an InputError that holds the reason alone: the
// field that called it adds its own name.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

constexpr std::array<std::string_view, 8> kControlTypes = {"openpose", "depth",   "softedge", "canny",
                                                           "normal",   "segment", "tile",     "repaint"};
inline std::string_view name_of(ControlType type) { return kControlTypes.at(static_cast<size_t>(type)); }

constexpr std::array<std::string_view, 2> kModelTypes = {"base", "distilled"};
inline std::string_view name_of(ModelType type) { return kModelTypes.at(static_cast<size_t>(type)); }

constexpr std::array<std::string_view, 3> kPredictionTypes = {"epsilon", "v", "v-zsnr"};
inline std::string_view name_of(PredictionType type) { return kPredictionTypes.at(static_cast<size_t>(type)); }

constexpr std::array<std::string_view, 3> kMaskModes = {"white", "opaque", "transparent"};
inline std::string_view name_of(MaskMode mode) { return kMaskModes.at(static_cast<size_t>(mode)); }

constexpr std::array<std::string_view, 2> kMaskAreas = {"picture", "masked"};
inline std::string_view name_of(MaskArea area) { return kMaskAreas.at(static_cast<size_t>(area)); }

constexpr std::array<std::string_view, 3> kMaskFills = {"original", "surroundings", "noise"};
inline std::string_view name_of(MaskFill fill) { return kMaskFills.at(static_cast<size_t>(fill)); }

/// The whole of the trimmed text as a finite number.
std::optional<double> as_number(std::string_view text);

std::string parse_prose(std::string_view text);
/// Text that is only white space gives an empty string.
std::string parse_negative(std::string_view text);
Size parse_size(std::string_view text);
/// "64" for every side, or "left,top,right,bottom".
Margins parse_margins(std::string_view text);
int parse_whole_number(std::string_view text, int least, int most);
double parse_number(std::string_view text, double least, double most);
/// A seed of -1, which asks for a random one, gives nothing.
std::optional<uint64_t> parse_seed(std::string_view text);
bool parse_flag(std::string_view text);
std::string parse_name(std::string_view text);
/// A name, in which any spelling of Lanczos is `kLanczos`.
std::string parse_upscaler(std::string_view text);
/// The text may be of any length, since a front end may take it for the file's content.
Attachment parse_attachment(std::string_view text);
/// "none", "canny" or "canny:100,200".
std::optional<CannyThresholds> parse_preprocessor(std::string_view text);
/// The index of the text among `names`, in any letter case.
size_t parse_choice(std::string_view text, std::span<const std::string_view> names);
/// It also takes diffusers' "v_prediction" and A1111's "eps".
PredictionType parse_prediction(std::string_view text);

}  // namespace tandem
