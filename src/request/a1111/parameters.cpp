#include "request/a1111/parameters.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/extensions.h"
#include "base/format.h"
#include "base/json_text.h"
#include "base/system.h"
#include "base/text.h"
#include "request/fields.h"
#include "request/values.h"

namespace tandem {
namespace {

std::string as_json(std::string_view value) { return json_text(nlohmann::json(value)); }

std::string as_utf8(std::string_view value) { return nlohmann::json::parse(as_json(value)).get<std::string>(); }

/// A value that could be mistaken for the list's own punctuation is written as a JSON string.
std::string quote_if_needed(std::string_view value) {
  return value.find_first_of(",:\n") != std::string_view::npos ? as_json(value) : as_utf8(value);
}

/// A picture is passed around, so it names a model without the folders above it.
std::string short_name(const std::string& name) {
  std::filesystem::path path = std::filesystem::path(name).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return has_tensor_extension(path) ? path.stem() : path.filename();
}

class Settings {
 public:
  template <class T>
  void add(std::string_view key, const T& value) {
    items_.push_back(formatted("{}: {}", key, quote_if_needed(formatted("{}", value))));
  }
  std::string line() const { return join(items_); }

 private:
  std::vector<std::string> items_;
};

void add_hires(Settings& settings, const Request& r) {
  const int steps = r.hires_steps.value();
  const double strength = r.hires_strength.value();
  const int steps_run = r.follows_a1111() ? steps : steps_at_strength(steps, strength);
  settings.add("Hires resize", to_string(*r.hires_size));
  settings.add("Hires steps", steps_run);
  if (!r.follows_a1111() && schedule_steps_for(steps_run, strength) != steps)
    settings.add("Hires schedule steps", steps);
  settings.add("Hires upscaler", r.hires_upscaler.empty() ? "Latent" : short_name(r.hires_upscaler));
  if (r.strength) settings.add("Hires strength", strength);
}

void add_postprocessing(Settings& settings, const Request& r) {
  if (r.detailer) settings.add("ADetailer model", kFaceDetectorName);
  for (const auto& [label, field] : kPlainLabels) {
    if (const auto value = find_field(field)->show(r, 0)) settings.add(label, *value);
  }
  if (r.upscale) settings.add("Postprocess upscaler", short_name(r.upscaler));
}

void add_mask(Settings& settings, const Request& r) {
  if (r.outpaint) settings.add("Outpaint", find_field("outpaint")->show(r, 0).value());
  if (r.mask_blur) settings.add("Mask blur", *r.mask_blur);
  if (r.mask_area == MaskArea::Masked) settings.add("Inpaint area", "Only masked");
  if (r.mask_padding) settings.add("Masked area padding", *r.mask_padding);
  if (r.mask_fill == MaskFill::Surroundings) settings.add("Masked content", "fill");
  if (r.mask_fill == MaskFill::Noise) settings.add("Masked content", "latent nothing");
}

void add_passes(Settings& settings, const Request& r) {
  if (r.guidance_rescale.value_or(0) > 0) settings.add("CFG rescale", *r.guidance_rescale);
  if (r.clip_skip.value_or(0) > kDefaultClipSkip) settings.add("Clip skip", *r.clip_skip);
  if (r.literal) settings.add("Emphasis", "None");
  if (const auto strength = r.strength ? r.strength : r.hires_strength) settings.add("Denoising strength", *strength);
  if (r.hires_size) add_hires(settings, r);
  if (r.prediction) settings.add("Prediction", name_of(*r.prediction));
  if (!r.vae.empty()) settings.add("VAE", short_name(r.vae));
  if (r.refiner.empty()) return;
  settings.add("Refiner", short_name(r.refiner));
  settings.add("Refiner switch at", r.refiner_start.value());
}

void add_transformer_settings(Settings& settings, const Request& r) {
  if (r.model_type) settings.add("Model type", name_of(*r.model_type));
  for (size_t i = 0; i < r.text_encoders.size(); ++i) {
    settings.add(formatted("Text encoder {}", i + 1), short_name(r.text_encoders[i].name));
  }
  if (!r.references.empty()) settings.add("Reference pictures", r.references.size());
}

void add_adapters(Settings& settings, const Request& r) {
  for (size_t i = 0; i < r.controls.size(); ++i) {
    const Control& c = r.controls[i];
    settings.add(formatted("ControlNet {}", i),
                 formatted("Module: {}, Model: {}, Weight: {}, Guidance Start: {}, Guidance End: {}",
                           c.canny ? "canny" : "none", short_name(c.name), c.scale, c.start, c.end));
  }
  for (size_t i = 0; i < r.image_prompts.size(); ++i) {
    const ImagePrompt& prompt = r.image_prompts[i];
    settings.add(formatted("IP-Adapter {}", i),
                 formatted("Model: {}, Weight: {}", short_name(prompt.name), prompt.scale));
  }
  if (!r.face) return;
  settings.add("InstantID", formatted("Face scale: {}, Pose scale: {}", r.face_scale.value(), r.pose_scale.value()));
}

/// A1111 has LoRAs nowhere but in the prompt.
std::string prompt_with_loras(const Request& r) {
  std::string prompt = r.prompt;
  for (const LoraUse& lora : r.loras) {
    prompt += formatted("{}<lora:{}:{}{}>", prompt.empty() ? "" : " ", as_utf8(short_name(lora.name)),
                        lora.text_scale ? formatted("{}:", *lora.text_scale) : "", lora.scale);
  }
  return prompt;
}

}  // namespace

int schedule_steps_for(int steps_run, double strength) {
  int steps = steps_run;
  while (steps <= kMaxSteps && steps_at_strength(steps, strength) < steps_run) ++steps;
  return steps;
}

bool names_a_face_detector(std::string_view adetailer_model) {
  const std::string name = to_lower(adetailer_model);
  return name.find("face") != std::string::npos && name.find("eyes") == std::string::npos;
}

std::string a1111_parameters(const Request& resolved, std::string_view model_name, std::string_view source_text) {
  Settings settings;
  if (!resolved.needs_model()) {
    add_postprocessing(settings, resolved);
    const auto earlier = split_parameters(source_text);
    if (earlier.empty()) return settings.line();
    // A request has one such pass, so a further one has a key that no reader takes for the first.
    if (!earlier.contains("Postprocess upscale by")) return formatted("{}, {}", trim(source_text), settings.line());
    return formatted("{}, Enlarged again: {}", trim(source_text), as_json(settings.line()));
  }
  settings.add("Steps", resolved.steps.value());
  settings.add("Sampler", a1111_name(resolved.sampler.value()));
  settings.add("Schedule type", a1111_name(resolved.schedule.value()));
  settings.add("CFG scale", resolved.guidance.value());
  settings.add("Seed", resolved.seed.value());
  settings.add("Size", to_string(resolved.size.value()));
  settings.add("Model", model_name);
  add_transformer_settings(settings, resolved);
  add_passes(settings, resolved);
  add_mask(settings, resolved);
  add_adapters(settings, resolved);
  add_postprocessing(settings, resolved);
  settings.add("RNG", a1111_name(resolved.rng));
  if (resolved.follows_a1111()) settings.add("Conventions", "A1111");
  // Such a prompt could not be told from the negative one.
  if (resolved.prompt.find(kNegativePromptLabel) != std::string::npos) {
    settings.add("Prompt lines", split(prompt_with_loras(resolved), '\n').size());
  }
  settings.add("Version", formatted("Tandem {}", version()));

  std::vector<std::string> lines;
  if (const std::string prompt = prompt_with_loras(resolved); !prompt.empty()) lines.push_back(prompt);
  if (resolved.negative && !resolved.negative->empty()) lines.push_back("Negative prompt: " + *resolved.negative);
  lines.push_back(settings.line());
  return join(lines, "\n");
}

}  // namespace tandem
