// How each kind of value is read from text. A `parse_` function throws an InputError that holds the reason alone: the
// field that called it adds its own name.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

constexpr std::array<std::string_view, 8> kControlTypes = {"openpose", "depth",   "softedge", "canny",
                                                           "normal",   "segment", "tile",     "repaint"};
inline std::string_view name_of(ControlType type) { return kControlTypes.at(static_cast<size_t>(type)); }

/// The whole of the trimmed text as a finite number.
std::optional<double> as_number(std::string_view text);

std::string parse_prose(std::string_view text);
/// Blank is absent.
std::optional<std::string> parse_negative(std::string_view text);
Size parse_size(std::string_view text);
int parse_count(std::string_view text, int most);
double parse_number(std::string_view text, double least, double most);
/// -1 is absent.
std::optional<uint64_t> parse_seed(std::string_view text);
bool parse_flag(std::string_view text);
std::string parse_name(std::string_view text);
/// The text may be of any length, since a front end may take it for the file's content.
Attachment parse_attachment(std::string_view text);
/// "none", "canny" or "canny:100,200".
std::optional<CannyThresholds> parse_preprocessor(std::string_view text);
ControlType parse_control_type(std::string_view text);

}  // namespace tandem
