#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "request/fields.h"
#include "request/parameters.h"

namespace tandem {
namespace {

constexpr std::string_view kNegative = "Negative prompt:";

/// A1111's keys, with the fields that they set. A schedule comes after the sampler whose name may hold one.
constexpr std::pair<std::string_view, std::string_view> kKeys[] = {
    {"Prompt", "prompt"},
    {"Negative prompt", "negative"},
    {"Steps", "steps"},
    {"Sampler", "sampler"},
    {"Schedule type", "schedule"},
    {"CFG scale", "guidance"},
    {"CFG rescale", "guidance-rescale"},
    {"Seed", "seed"},
    {"Size", "size"},
    {"Model", "model"},
    {"VAE", "vae"},
    {"Clip skip", "clip-skip"},
    {"RNG", "rng"},
    {"Refiner", "refiner"},
    {"Refiner switch at", "refiner-start"},
    {"Hires upscale", "hires-scale"},
    {"Hires resize", "hires-size"},
    {"Hires steps", "hires-steps"},
    {"Hires strength", "hires-strength"},
};

/// Takes a value from the front of `line`, up to the next comma that is not in quotes.
std::string take_value(std::string_view& line) {
  line = trim(line);
  size_t end = 0;
  if (line.starts_with('"')) {
    for (end = 1; end < line.size() && line[end] != '"';) end += line[end] == '\\' ? 2 : 1;
  }
  end = std::min(line.find(',', end), line.size());
  const std::string_view value = trim(line.substr(0, end));
  line.remove_prefix(std::min(end + 1, line.size()));
  if (!value.starts_with('"')) return std::string(value);
  const nlohmann::json unquoted = nlohmann::json::parse(value, nullptr, /*allow_exceptions=*/false);
  return unquoted.is_string() ? unquoted.get<std::string>() : std::string(value);
}

}  // namespace

std::map<std::string, std::string> split_parameters(std::string_view text) {
  std::map<std::string, std::string> settings;
  std::string part = "Prompt";
  for (std::string_view line : split(text, '\n')) {
    if (line.starts_with("Steps: ")) {
      for (size_t colon = 0; (colon = line.find(':')) != std::string_view::npos;) {
        const std::string key(trim(line.substr(0, colon)));
        line.remove_prefix(colon + 1);
        settings.emplace(key, take_value(line));
      }
      break;
    }
    if (line.starts_with(kNegative)) {
      part = "Negative prompt";
      line = trim(line.substr(kNegative.size()));
    }
    settings[part].append(settings[part].empty() ? "" : "\n").append(line);
  }
  return settings;
}

Request read_parameters(std::string_view text) {
  const std::map<std::string, std::string> settings = split_parameters(text);
  // A1111 says nothing of its noise when that is the GPU's.
  Request request{.rng = Rng::Cuda};
  const auto take = [&](std::string_view key, std::string_view field) {
    const auto setting = settings.find(std::string(key));
    if (setting == settings.end()) return false;
    try {
      find_field(field)->set(request, setting->second);
      return true;
    } catch (const InputError&) {
      return false;
    }
  };
  for (const auto& [key, field] : kKeys) take(key, field);
  if (request.hires_size) request.hires_scale.reset();
  if ((request.hires_size || request.hires_scale) && !request.hires_strength)
    take("Denoising strength", "hires-strength");
  request.literal = settings.contains("Emphasis") && settings.at("Emphasis") == "None";
  return request;
}

}  // namespace tandem
