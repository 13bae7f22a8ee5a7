#include "request/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "base/unicode.h"

namespace tandem {

std::string parse_prose(std::string_view text) {
  if (text.size() > kMaxPromptBytes) {
    throw InputError("{} bytes is too long; shorten it to {}", text.size(), kMaxPromptBytes);
  }
  if (text.find('\0') != std::string_view::npos) throw InputError("it holds a NUL character; write it as UTF-8 text");
  if (!is_utf8(text)) throw InputError("it is not valid UTF-8; write it as UTF-8 text");
  return std::string(text);
}

std::string parse_negative(std::string_view text) { return trim(text).empty() ? "" : parse_prose(text); }

Size parse_size(std::string_view text) {
  constexpr std::string_view kTimes = "×";
  std::string plain = to_lower(text);
  if (const size_t at = plain.find(kTimes); at != std::string::npos) plain.replace(at, kTimes.size(), "x");
  const auto sides = split(plain, 'x');
  const auto width = parse_integer(sides.front());
  const auto height = parse_integer(sides.back());
  if (sides.size() > 2 || !width || !height) throw InputError("expected a width and a height, such as 1024x768");

  const Size nearest = nearest_size(static_cast<double>(*width), static_cast<double>(*height));
  if (std::min(*width, *height) < kMinSide || std::max(*width, *height) > kMaxSide) {
    throw InputError("each side must be from {} to {}; try {}", kMinSide, kMaxSide, to_string(nearest));
  }
  if (nearest.width != *width || nearest.height != *height) {
    throw InputError("each side must be a multiple of {}; try {}", kSideMultiple, to_string(nearest));
  }
  return nearest;
}

Margins parse_margins(std::string_view text) {
  const auto sides = split(text, ',');
  if (sides.size() != 1 && sides.size() != 4) throw InputError("expected one number, or left,top,right,bottom");
  const auto side = [&](size_t index) { return parse_whole_number(sides[index % sides.size()], 0, kMaxSide); };
  const Margins margins{side(0), side(1), side(2), side(3)};
  if (margins == Margins()) throw InputError("that adds nothing; give a side some pixels");
  return margins;
}

std::string parse_upscaler(std::string_view text) {
  return parse_name(to_lower(trim(text)) == to_lower(kLanczos) ? kLanczos : text);
}

int parse_whole_number(std::string_view text, int least, int most) {
  const auto value = parse_integer(text);
  if (!value || *value < least || *value > most) throw InputError("expected a whole number from {} to {}", least, most);
  return static_cast<int>(*value);
}

std::optional<double> as_number(std::string_view text) {
  std::string_view number = trim(text);
  if (number.starts_with('+')) number.remove_prefix(1);
  double value = 0;
  const auto [rest, error] = std::from_chars(number.begin(), number.end(), value);
  return error == std::errc() && rest == number.end() && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

double parse_number(std::string_view text, double least, double most) {
  const std::optional<double> value = as_number(text);
  if (!value || *value < least || *value > most) throw InputError("expected a number from {} to {}", least, most);
  return *value;
}

std::optional<uint64_t> parse_seed(std::string_view text) {
  const auto value = parse_integer(text);
  if (!value || *value < -1) throw InputError("expected a whole number from 0 to {}, or -1 for a random one", kMaxSeed);
  return *value == -1 ? std::nullopt : std::optional<uint64_t>(*value);
}

bool parse_flag(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (word != "true" && word != "false" && word != "1" && word != "0") throw InputError("expected true or false");
  return word == "true" || word == "1";
}

std::string parse_name(std::string_view text) {
  constexpr size_t kMaxNameBytes = 4096;
  if (trim(text).empty()) throw InputError("it is empty; give a name or a path");
  if (text.size() > kMaxNameBytes || text.find('\0') != std::string_view::npos)
    throw InputError("it is no name or path");
  return std::string(text);
}

Attachment parse_attachment(std::string_view text) {
  if (trim(text).empty() || text.find('\0') != std::string_view::npos) throw InputError("it names no file");
  return {std::string(text)};
}

std::optional<CannyThresholds> parse_preprocessor(std::string_view text) {
  constexpr int kMaxGradient = 2040;  // Of any gradient of bytes.
  const std::string plain = to_lower(text);
  const auto parts = split(plain, ':');
  if (parts.size() == 1 && parts[0] == "none") return std::nullopt;
  if (parts.size() == 1 && parts[0] == "canny") return CannyThresholds();
  const auto numbers = split(parts.back(), ',');
  const auto low = parse_integer(numbers.front());
  const auto high = parse_integer(numbers.back());
  if (parts.size() != 2 || parts[0] != "canny" || numbers.size() != 2 || !low || !high || *low < 0 || *high < *low ||
      *high > kMaxGradient) {
    throw InputError("expected none, canny, or canny with rising thresholds up to {}, such as canny:100,200",
                     kMaxGradient);
  }
  return CannyThresholds{static_cast<int>(*low), static_cast<int>(*high)};
}

size_t parse_choice(std::string_view text, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, to_lower(trim(text)));
  if (found == names.end()) throw InputError("expected one of {}", join(names));
  return found - names.begin();
}

PredictionType parse_prediction(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (word == "eps") return PredictionType::Epsilon;
  if (word == "v_prediction" || word == "v-prediction") return PredictionType::V;
  return static_cast<PredictionType>(parse_choice(word, kPredictionTypes));
}

}  // namespace tandem
