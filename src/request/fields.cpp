#include "request/fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"
#include "request/names.h"
#include "request/unicode.h"

namespace tandem {
namespace {

std::string parse_prompt(std::string_view text) {
  if (text.size() > kMaxPromptBytes) {
    throw InputError("{} bytes is too long; shorten it to {}", text.size(), kMaxPromptBytes);
  }
  if (text.find('\0') != std::string_view::npos) throw InputError("it holds a NUL character; write it as UTF-8 text");
  if (!is_utf8(text)) throw InputError("it is not valid UTF-8; write it as UTF-8 text");
  return std::string(text);
}

std::optional<std::string> parse_negative(std::string_view text) {
  return trim(text).empty() ? std::nullopt : std::optional(parse_prompt(text));
}

int nearest_side(int64_t side) {
  const auto clamped = static_cast<int>(std::clamp<int64_t>(side, kMinSide, kMaxSide));
  return (clamped + kSideMultiple / 2) / kSideMultiple * kSideMultiple;
}

Size parse_size(std::string_view text) {
  constexpr std::string_view kTimes = "×";
  std::string plain = to_lower(text);
  if (const size_t at = plain.find(kTimes); at != std::string::npos) plain.replace(at, kTimes.size(), "x");
  const auto sides = split(plain, 'x');
  const auto width = parse_integer(sides.front());
  const auto height = parse_integer(sides.back());
  if (sides.size() > 2 || !width || !height) throw InputError("expected a width and a height, such as 1024x768");

  const Size nearest{nearest_side(*width), nearest_side(*height)};
  if (std::min(*width, *height) < kMinSide || std::max(*width, *height) > kMaxSide) {
    throw InputError("each side must be from {} to {}; try {}", kMinSide, kMaxSide, to_string(nearest));
  }
  if (nearest.width != *width || nearest.height != *height) {
    throw InputError("each side must be a multiple of {}; try {}", kSideMultiple, to_string(nearest));
  }
  return nearest;
}

template <int Most>
int parse_count(std::string_view text) {
  const auto value = parse_integer(text);
  if (!value || *value < 1 || *value > Most) throw InputError("expected a whole number from 1 to {}", Most);
  return static_cast<int>(*value);
}

double parse_guidance(std::string_view text) {
  const std::string_view number = trim(text);
  double value = 0;
  const auto [rest, error] = std::from_chars(number.begin(), number.end(), value);
  if (error != std::errc() || rest != number.end() || std::isnan(value) || value < 0 || value > kMaxGuidance) {
    throw InputError("expected a number from 0 to {}, such as 7.5", kMaxGuidance);
  }
  return value;
}

std::optional<uint64_t> parse_seed(std::string_view text) {
  const auto value = parse_integer(text);
  if (!value || *value < -1) throw InputError("expected a whole number from 0 to {}, or -1 for a random one", kMaxSeed);
  return *value == -1 ? std::nullopt : std::optional<uint64_t>(*value);
}

std::optional<std::string> show(Size size) { return to_string(size); }

template <class T>
std::optional<std::string> show(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(name_of(value));
  } else {
    return formatted("{}", value);
  }
}

template <class T>
std::optional<std::string> show(const std::optional<T>& value) {
  return value ? show(*value) : std::nullopt;
}

template <auto Member, auto Parse>
Field field(std::string_view name, std::string_view value_name, std::string help) {
  return {name, value_name, std::move(help),
          [](Request& request, std::string_view text) { request.*Member = Parse(text); },
          [](const Request& request) { return show(request.*Member); }};
}

std::vector<Field> make_fields() {
  const Request usual;
  return {
      field<&Request::prompt, parse_prompt>("prompt", "TEXT",
                                            formatted("What to draw, in at most {} KiB", kMaxPromptBytes / kKiB)),
      field<&Request::negative, parse_negative>("negative", "TEXT", "What to keep out of the picture"),
      field<&Request::size, parse_size>("size", "WxH",
                                        formatted("Pixels, in multiples of {} from {} to {} (default: the model's)",
                                                  kSideMultiple, kMinSide, kMaxSide)),
      field<&Request::steps, parse_count<kMaxSteps>>(
          "steps", "N", formatted("Denoising steps, up to {} (default: {})", kMaxSteps, usual.steps)),
      field<&Request::guidance, parse_guidance>(
          "guidance", "X",
          formatted("How closely to follow the prompt, up to {}; 1 or less turns guidance off (default: {})",
                    kMaxGuidance, usual.guidance)),
      field<&Request::seed, parse_seed>("seed", "N", "The first image's seed; image i has N+i (default: -1, random)"),
      field<&Request::count, parse_count<kMaxImages>>(
          "count", "N", formatted("Images for each prompt, up to {} (default: {})", kMaxImages, usual.count)),
      field<&Request::sampler, parse_sampler>("sampler", "NAME",
                                              formatted("One of {} (default: the model's)", sampler_names())),
      field<&Request::schedule, parse_schedule>("schedule", "NAME",
                                                formatted("One of {} (default: the model's)", schedule_names())),
      field<&Request::rng, parse_rng>(
          "rng", "cpu|cuda",
          formatted("Whose noise a seed gives: PyTorch's on a CPU, or A1111's (default: {})", name_of(usual.rng))),
  };
}

/// A value as a message shows it: bare where that is unambiguous.
std::string echo(std::string_view text) {
  const std::string quoted = quote(text);
  const bool bare = !text.empty() && quoted.size() == text.size() + 2 && text.find(' ') == std::string_view::npos;
  return bare ? std::string(text) : quoted;
}

void assign_or_explain(const Field& field, Request& request, std::string_view text, std::string_view dashes) {
  try {
    field.assign(request, text);
  } catch (const InputError& reason) {
    const bool printable = !field.is_prose() && is_utf8(text);
    throw InputError("{}{}{}: {}", dashes, field.name, printable ? " " + echo(text) : "", reason.what());
  }
}

}  // namespace

void Field::parse(Request& request, std::string_view text) const {
  assign_or_explain(*this, request, text, name == "prompt" ? "" : "--");
}

void Field::set(Request& request, std::string_view text) const { assign_or_explain(*this, request, text, ""); }

std::span<const Field> request_fields() {
  static const std::vector<Field> fields = make_fields();
  return fields;
}

}  // namespace tandem
