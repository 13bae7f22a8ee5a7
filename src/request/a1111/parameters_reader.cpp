#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "request/a1111/fields.h"
#include "request/a1111/parameters.h"
#include "request/fields.h"
#include "request/prompt.h"
#include "request/unsupported_syntax.h"
#include "request/values.h"

namespace tandem {
namespace {

using Settings = std::map<std::string, std::string>;

/// As in A1111, a line with fewer is a part of the prompt.
constexpr size_t kMinSettings = 3;
/// In this version's infotext, "Hires steps" counts the whole schedule, "Uniform" is linspace, and the hires pass
/// stretched the image.
constexpr std::string_view kFirstVersion = "Tandem 0.1.0";
constexpr const char* kDistilledScale = "Distilled CFG Scale";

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
    {"Model type", "model-type"},
    {"Prediction", "prediction"},
    {"Clip skip", "clip-skip"},
    {"RNG", "rng"},
    {"Conventions", "conventions"},
    {"Refiner", "refiner"},
    {"Refiner switch at", "refiner-start"},
    {"Hires upscale", "hires-scale"},
    {"Hires resize", "hires-size"},
};

/// Takes a value from the front of `line`, up to the next comma that is not in quotes or in JSON's brackets.
std::string take_value(std::string_view& line) {
  line = trim(line);
  const bool may_nest = line.starts_with('"') || line.starts_with('{') || line.starts_with('[');
  size_t end = may_nest ? 0 : line.find(',');
  bool in_quotes = false;
  for (int depth = 0; end < line.size() && (in_quotes || depth > 0 || line[end] != ','); ++end) {
    const char c = line[end];
    if (c == '"') in_quotes = !in_quotes;
    if (in_quotes && c == '\\') ++end;
    if (!in_quotes && (c == '{' || c == '[')) ++depth;
    if (!in_quotes && (c == '}' || c == ']')) --depth;
  }
  const std::string_view value = trim(line.substr(0, end));
  line.remove_prefix(end < line.size() ? end + 1 : line.size());
  if (!value.starts_with('"')) return std::string(value);
  const nlohmann::json unquoted = nlohmann::json::parse(value, nullptr, /*allow_exceptions=*/false);
  return unquoted.is_string() ? unquoted.get<std::string>() : std::string(value);
}

Settings settings_in(std::string_view line) {
  if (line.empty() || !is_word_byte(line.front())) return {};
  Settings settings;
  for (size_t colon = 0; (colon = line.find(':')) != std::string_view::npos;) {
    // A value with a comma and no quotes leaves its end before the next key.
    const std::string key(split(line.substr(0, colon), ',').back());
    line.remove_prefix(colon + 1);
    settings.emplace(key, take_value(line));
  }
  const bool has_steps = settings.contains("Steps") && parse_integer(settings.at("Steps"));
  return has_steps && settings.size() >= kMinSettings ? settings : Settings();
}

/// Forge's modules come in any order, so only the name tells a text encoder from a VAE.
bool names_a_text_encoder(std::string_view module) {
  const auto has = [name = to_lower(module)](std::string_view word) { return name.find(word) != std::string::npos; };
  return !has("vae") && std::ranges::any_of(std::array{"clip", "t5", "qwen", "vit-", "encoder"}, has);
}

/// Builds a request from an infotext's settings, and removes each setting that it applies.
class Restorer {
 public:
  explicit Restorer(Settings settings) : settings_(std::move(settings)), version_(peek("Version")) {}

  RestoredSettings restore(bool has_image, const FindModelRules& find_rules) {
    const bool has_distilled_scale = settings_.contains(kDistilledScale);
    const ModelRules own{has_distilled_scale || settings_.contains("Model type"), has_distilled_scale};
    rules_ = find_rules ? find_rules(peek("Model")).value_or(own) : own;
    // A1111 says nothing of its noise when that is the GPU's.
    request_.rng = Rng::Cuda;
    if (!version_.starts_with("Tandem ")) follow_a1111();
    if (version_ == kFirstVersion && peek("Schedule type") == "Uniform") settings_["Schedule type"] = "linspace";
    if (as_number(peek("Hires CFG Scale")) == as_number(peek("CFG scale"))) settings_.erase("Hires CFG Scale");
    for (const auto& [key, field] : kKeys) take(std::string(key), field);
    take_parts();
    if (rules_.embeds_guidance && has_distilled_scale) take_embedded_guidance();
    if (rules_.prompts_are_prose) request_.clip_skip.reset();
    if (request_.hires_size) request_.hires_scale.reset();
    if (request_.hires_size || request_.hires_scale) take_hires();
    take_plain_labels();
    if (has_image) take("Denoising strength", "strength");
    if (has_image) take_mask();
    take_prompt_syntax();

    std::vector<std::string> left_out = std::move(reasons_);
    for (const auto& [key, value] : settings_) {
      const A1111Field* field = find_a1111_field(A1111Scope::Infotext, key);
      if (field == nullptr || field->refuses(value)) left_out.push_back(formatted("{}: {}", key, shortened(value)));
    }
    return {std::move(request_), std::move(left_out)};
  }

 private:
  static std::string shortened(std::string_view value) {
    const std::string quoted = quote(value);
    return quoted.substr(1, quoted.size() - 2);
  }

  std::string peek(const std::string& key) const { return settings_.contains(key) ? settings_.at(key) : ""; }

  void take(const std::string& key, std::string_view field, size_t index = 0) {
    if (!settings_.contains(key)) return;
    try {
      find_field(field)->set(request_, settings_.at(key), index);
      settings_.erase(key);
    } catch (const InputError&) {
      return;  // The setting stays, and so is reported as left out.
    }
  }

  void take_plain_labels() {
    request_.detailer = names_a_face_detector(peek("ADetailer model"));
    if (request_.detailer) settings_.erase("ADetailer model");
    for (const auto& [label, field] : kPlainLabels) {
      if (request_.detailer || !field.starts_with("detailer")) take(std::string(label), field);
    }
    if (!request_.is_variation()) request_.variation_seed = std::nullopt;
    if (request_.upscale) take("Postprocess upscaler", "upscaler");
  }

  void take_mask() {
    take("Outpaint", "outpaint");
    if (!settings_.contains("Mask blur")) return;
    take("Mask blur", "mask-blur");
    if (peek("Inpaint area") == "Only masked") {
      request_.mask_area = MaskArea::Masked;
      take("Masked area padding", "mask-padding");
    }
    settings_.erase("Inpaint area");
    const std::string fill = peek("Masked content");
    request_.mask_fill = fill == "fill"               ? MaskFill::Surroundings
                         : fill.starts_with("latent") ? MaskFill::Noise
                                                      : MaskFill::Original;
    settings_.erase("Masked content");
  }

  void take_parts() {
    for (int number = 1; number <= 1 + kMaxTextEncoders; ++number) {
      take(formatted("Text encoder {}", number), "text-encoder", request_.text_encoders.size());
      const std::string module = formatted("Module {}", number);
      if (rules_.prompts_are_prose && names_a_text_encoder(peek(module))) {
        take(module, "text-encoder", request_.text_encoders.size());
      } else if (request_.vae.empty() && !names_a_text_encoder(peek(module))) {
        take(module, "vae");
      }
    }
  }

  /// Beside the guidance that is embedded, Forge's CFG scale is CFG on top of it.
  void take_embedded_guidance() {
    if (request_.guidance > 1) reasons_.push_back(formatted("CFG scale: {}", *request_.guidance));
    take(kDistilledScale, "guidance");
    const std::optional<double> hires = as_number(peek("Hires Distilled CFG Scale"));
    if (hires && hires != request_.guidance) reasons_.push_back(formatted("Hires Distilled CFG Scale: {}", *hires));
  }

  void follow_a1111() {
    request_.conventions = Conventions::A1111;
    for (const char* key : {"Prompt", "Negative prompt"}) {
      if (settings_.contains(key) && !rules_.prompts_are_prose) settings_[key] = without_comments(settings_[key]);
    }
    // It writes the old name of a sampler with "Automatic", which must not undo the schedule in that name.
    if (peek("Schedule type") == "Automatic") settings_.erase("Schedule type");
    if (peek("Hires steps") == "0") settings_.erase("Hires steps");
  }

  void take_hires() {
    take(settings_.contains("Hires strength") ? "Hires strength" : "Denoising strength", "hires-strength");
    take("Hires steps", "hires-steps");
    if (!peek("Hires upscaler").starts_with("Latent")) take("Hires upscaler", "hires-upscaler");
    if (version_ == kFirstVersion) return note_stretching();
    if (request_.follows_a1111() || !request_.hires_steps) return;
    request_.hires_steps =
        schedule_steps_for(*request_.hires_steps, request_.hires_strength.value_or(kDefaultHiresStrength));
    take("Hires schedule steps", "hires-steps");
  }

  void note_stretching() {
    if (!request_.size || !request_.hires_size || has_proportions_of(*request_.hires_size, *request_.size)) return;
    reasons_.emplace_back("the second pass's stretch to other proportions, which is now a crop");
  }

  void take_prompt_syntax() {
    if (version_ == kFirstVersion && peek("Emphasis") != "None") {
      // That version drew other programs' syntax as words.
      request_.prompt = escape_later_syntax(request_.prompt, /*is_negative=*/false);
      if (request_.negative) request_.negative = escape_later_syntax(*request_.negative, /*is_negative=*/true);
    }
    try {
      if (peek("Emphasis") == "None") {
        make_literal_but_for_loras(request_);
        settings_.erase("Emphasis");
      }
      if (!rules_.prompts_are_prose) check_prompt_syntax(request_);
    } catch (const InputError& error) {
      reasons_.emplace_back(error.what());
    }
  }

  Settings settings_;
  std::string version_;
  ModelRules rules_;
  Request request_;
  std::vector<std::string> reasons_;
};

}  // namespace

Settings split_parameters(std::string_view text) {
  std::vector<std::string_view> lines = split(trim(text), '\n');
  Settings settings = settings_in(lines.back());
  if (settings.empty()) {
    // The Dynamic Prompts extension adds its templates after the settings.
    const auto is_template = [](std::string_view line) { return line.starts_with("Template: "); };
    lines.erase(std::find_if(lines.begin() + 1, lines.end(), is_template), lines.end());
    settings = settings_in(lines.back());
  }
  if (settings.empty()) return {};
  lines.pop_back();

  const auto own_count = settings.extract("Prompt lines");
  const int64_t skipped = own_count ? parse_integer(own_count.mapped()).value_or(0) : 0;
  const auto negative = std::find_if(lines.begin() + std::clamp<int64_t>(skipped, 0, std::ssize(lines)), lines.end(),
                                     [](std::string_view line) { return line.starts_with(kNegativePromptLabel); });
  settings["Prompt"] = join(std::span(lines.begin(), negative), "\n");
  settings.erase("Negative prompt");
  if (negative != lines.end()) {
    *negative = trim(negative->substr(kNegativePromptLabel.size()));
    settings["Negative prompt"] = join(std::span(negative, lines.end()), "\n");
  }
  return settings;
}

std::optional<RestoredSettings> read_parameters(std::string_view text, bool has_image,
                                                const FindModelRules& find_rules) {
  Settings settings = split_parameters(text);
  if (settings.empty()) return std::nullopt;
  return Restorer(std::move(settings)).restore(has_image, find_rules);
}

}  // namespace tandem
