#include "server/a1111/request.h"

#include "base/text.h"
#include "request/a1111/parameters.h"
#include "request/json.h"
#include "request/unsupported_syntax.h"
#include "server/a1111/pictures.h"
#include "server/a1111/postprocessing.h"
#include "server/a1111/settings.h"
#include "server/body.h"

namespace tandem {
namespace {

constexpr double kDefaultHiresScale = 2;

/// Each hires field with its first-pass counterpart. A hires field that only repeats its counterpart is accepted.
constexpr std::pair<std::string_view, std::string_view> kHiresRepeats[] = {{"hr_prompt", "prompt"},
                                                                           {"hr_negative_prompt", "negative_prompt"},
                                                                           {"hr_sampler_name", "sampler_name"},
                                                                           {"hr_scheduler", "scheduler"},
                                                                           {"hr_cfg", "cfg_scale"}};

/// A1111 rounds each side down.
std::optional<Size> size_in(const Json& body, std::string_view width_key, std::string_view height_key, int multiple) {
  const auto side = [&](std::string_view key) {
    return is_set(member(body, key))
               ? static_cast<int>(number_in(body, key, 0, kMinSide, kMaxSide)) / multiple * multiple
               : 0;
  };
  const Size size{side(width_key), side(height_key)};
  return size == Size() ? std::nullopt : std::optional(size);
}

/// Reads the infotext, whose settings apply wherever the body gives none.
void read_infotext(const std::string& text, bool from_image, const Json& overrides, const JobService& service,
                   Submission& submission) {
  const auto rules_of = [&](const std::string& named) {
    std::string model = chosen_name(overrides, "sd_model_checkpoint");
    if (model.empty())
      model = !named.empty() && service.is_listed(ModelKind::Checkpoint, named) ? named : submission.request.model;
    const ModelTraits traits = service.traits(model);
    return ModelRules{!traits.is_sdxl(), traits.embeds_guidance};
  };
  std::optional<RestoredSettings> restored = read_parameters(text, from_image, rules_of);
  if (!restored) throw InputError("infotext: its last line is not a picture's settings");
  if (!restored->left_out.empty()) refuse_a1111_field("infotext", "way to follow " + join(restored->left_out, "; "));
  Request& given = restored->request;
  if (!given.model.empty() && !service.is_listed(ModelKind::Checkpoint, given.model)) {
    submission.warnings.push_back(
        formatted("the infotext's model {} is not here, so another draws", quote(given.model)));
    given.model.clear();
    given.model_type.reset();
  }
  set_fields(submission.request, to_json(given));
  submission.request.conventions = given.conventions;
}

/// For FLUX.1-dev Forge embeds distilled_cfg_scale, and its cfg_scale is CFG on top of that. Other clients have only
/// cfg_scale to give.
void read_embedded_guidance(const Json& body, std::optional<double> otherwise, Request& request) {
  const double cfg = number_in(body, "cfg_scale", 1, 1, kMaxGuidance);
  if (!is_set(member(body, "distilled_cfg_scale"))) {
    if (cfg == 1) request.guidance = otherwise;
  } else if (cfg == 1) {
    take(request, "guidance", body, "distilled_cfg_scale");
  } else {
    throw Unsupported("cfg_scale {}: Tandem has no CFG on top of distilled_cfg_scale; make it 1", cfg);
  }
  if (!is_set(member(body, "enable_hr")) || !is_set(member(body, "hr_distilled_cfg")) || !request.guidance) return;
  if (number_in(body, "hr_distilled_cfg", 0, 0, kMaxGuidance) != *request.guidance) {
    refuse_a1111_field("hr_distilled_cfg", "separate guidance for the hires pass");
  }
}

void read_sampling(const Json& body, const ModelTraits& model, Request& request) {
  const std::optional<double> earlier_guidance = request.guidance;
  take(request, "prompt", body, "prompt");
  take(request, "negative", body, "negative_prompt");
  take(request, "seed", body, "seed");
  if (is_set(member(body, "subseed_strength"))) take(request, "variation-strength", body, "subseed_strength");
  if (request.is_variation()) take(request, "variation-seed", body, "subseed");
  if (request.is_variation() && !request.variation_seed) request.variation_seed = first_seed({.count = kMaxJobImages});
  take(request, "steps", body, "steps");
  take(request, "guidance", body, "cfg_scale");
  if (request.guidance && *request.guidance < 1) {
    throw Unsupported("cfg_scale {}: Tandem has no guidance towards the negative prompt; 1 turns it off",
                      *request.guidance);
  }
  if (model.embeds_guidance) read_embedded_guidance(body, earlier_guidance, request);
  // The setting stays on from work with other models, and Forge's transformers ignore it too.
  if (!model.is_sdxl()) request.clip_skip.reset();
  if (!chosen_name(body, "scheduler").empty()) take(request, "schedule", body, "scheduler");
  const char* sampler = is_set(member(body, "sampler_name")) ? "sampler_name" : "sampler_index";
  if (is_set(member(body, sampler))) take(request, "sampler", body, sampler);
  if (const auto size = size_in(body, "width", "height", model.side_multiple())) {
    request.size = {size->width > 0 ? size->width : size->height, size->height > 0 ? size->height : size->width};
  }
  request.count = integer_in(body, "batch_size", 1, 1, kMaxJobImages) * integer_in(body, "n_iter", 1, 1, kMaxJobImages);
  if (chosen_name(body, "refiner_checkpoint").empty()) return;
  take(request, "refiner", body, "refiner_checkpoint");
  take(request, "refiner-start", body, "refiner_switch_at");
}

void read_hires(const Json& body, int multiple, Request& request) {
  if (const auto given = size_in(body, "hr_resize_x", "hr_resize_y", multiple)) {
    const Size first = request.size.value_or(Size{1, 1});
    const auto side = [=](int other, int times, int over) { return other * times / over / multiple * multiple; };
    request.hires_scale.reset();
    request.hires_size =
        nearest_size(given->width > 0 ? given->width : side(given->height, first.width, first.height),
                     given->height > 0 ? given->height : side(given->width, first.height, first.width), multiple);
  } else if (!request.hires_size) {
    request.hires_scale =
        number_in(body, "hr_scale", request.hires_scale.value_or(kDefaultHiresScale), 1, kMaxHiresScale);
  }
  if (const std::string name = text_in(body, "hr_upscaler"); !name.empty())
    request.hires_upscaler = read_upscaler(name, "hr_upscaler");
  if (is_set(member(body, "hr_second_pass_steps"))) take(request, "hires-steps", body, "hr_second_pass_steps");
  request.hires_strength =
      number_in(body, "denoising_strength", request.hires_strength.value_or(kDefaultStrength), 0, 1);
}

/// The fields whose values, though not neutral, change nothing in this request.
std::set<std::string_view> excused_fields(const Json& body, Request& request) {
  std::set<std::string_view> excused;
  for (const auto& [hires, first] : kHiresRepeats) {
    if (member(body, hires) == member(body, first)) excused.insert(hires);
  }
  if (!is_set(member(body, "sampler_name")) && member(body, "hr_sampler_name") == member(body, "sampler_index")) {
    excused.insert("hr_sampler_name");
  }
  // A1111's own page of examples has zeros for these, which matter only to a sampler that adds noise.
  for (const std::string_view key : {"eta", "s_noise"}) {
    if (member(body, key) != 0) continue;
    const Sampler sampler = request.sampler.emplace(request.sampler.value_or(Sampler::Euler));
    const bool scales_noise = sampler == Sampler::EulerAncestral || sampler == Sampler::DpmSde ||
                              sampler == Sampler::Dpm2mSde || sampler == Sampler::Dpm3mSde ||
                              sampler == Sampler::Dpm2sAncestral;
    if (!scales_noise) excused.insert(key);
  }
  // For DDIM the neutral eta is 0, and not 1.
  if (request.sampler == Sampler::Ddim && is_set(member(body, "eta"))) refuse_a1111_field("eta", "noise in DDIM");
  return excused;
}

void read_scripts(const Json& scripts, const JobService& service, std::optional<Size> photo, Submission& submission) {
  if (!scripts.is_object()) return;
  for (const auto& [name, script] : scripts.items()) {
    const Json& arguments = member(script, "args");
    if (!is_set(arguments)) continue;
    if (!arguments.is_array()) throw InputError("alwayson_scripts {}: expected a list as its args", quote(name));
    if (to_lower(name) == "controlnet") {
      for (const Json& unit : arguments) read_controlnet_unit(unit, service, photo, submission);
    } else if (to_lower(name) == "adetailer") {
      read_adetailer(arguments, submission);
    } else if (is_set(arguments[0]) && member(arguments[0], "enabled") != false) {
      // By custom, a script's first argument says whether it is on.
      refuse_a1111_field("alwayson_scripts " + quote(name), "script but ControlNet and ADetailer");
    } else if (std::ranges::any_of(arguments, [](const Json& argument) { return argument.is_string(); })) {
      submission.warnings.push_back(formatted("the script {} is taken to be off, and is ignored", quote(name)));
    }
  }
}

}  // namespace

Submission read_a1111_request(const Json& body, const Json& settings, bool from_image, const JobService& service) {
  const Json& overrides = member(body, "override_settings");
  if (is_set(overrides) && !overrides.is_object()) throw InputError("override_settings: expected an object");
  const auto is_on = [&](std::string_view key) {
    return is_set(member(member(overrides, key).is_null() ? settings : overrides, key));
  };
  Submission submission{service.defaults()};
  Request& request = submission.request;
  request.conventions = Conventions::A1111;
  Json standing = settings;
  if (member(overrides, "forge_additional_modules").is_array()) standing.erase("forge_additional_modules");
  apply_a1111_settings(standing, service, submission);
  if (const std::string text = text_in(body, "infotext"); !text.empty())
    read_infotext(text, from_image, overrides, service, submission);
  if (overrides.is_object()) check_a1111_fields(overrides, A1111Scope::Setting, submission.warnings);
  apply_a1111_settings(overrides, service, submission);

  const ModelTraits model = service.traits(request.model);
  read_sampling(body, model, request);
  check_a1111_fields(body, A1111Scope::Body, submission.warnings, excused_fields(body, request));
  if (is_on("enable_prompt_comments") && !request.literal && model.is_sdxl()) {
    if (request.prompt.find('#') != std::string::npos || request.negative.value_or("").find('#') != std::string::npos) {
      submission.warnings.emplace_back("as in A1111, a # and the rest of its line are a comment, and are not drawn");
    }
    request.prompt = without_comments(request.prompt);
    if (request.negative) request.negative = without_comments(*request.negative);
  }
  if (const Json& enabled = member(body, "enable_hr"); is_set(enabled) && !from_image) {
    read_hires(body, model.side_multiple(), request);
  } else if (!enabled.is_null() || from_image) {
    request.hires_size.reset();
    request.hires_upscaler.clear();
    request.hires_steps.reset();
    request.hires_scale = request.hires_strength = std::nullopt;
  }
  const std::optional<Size> photo = from_image ? read_a1111_image(body, request) : std::nullopt;
  read_scripts(member(body, "alwayson_scripts"), service, photo, submission);
  submission.is_private =
      !is_set(member(body, "save_images")) || is_set(member(body, "do_not_save_samples")) || !is_on("samples_save");
  return submission;
}

}  // namespace tandem
