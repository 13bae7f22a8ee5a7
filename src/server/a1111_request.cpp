#include "server/a1111_request.h"

#include "base/text.h"
#include "server/body.h"
#include "vision/mask.h"
#include "vision/resize.h"

namespace tandem {
namespace {

/// Each does nothing while it is false, zero or empty.
constexpr std::pair<std::string_view, std::string_view> kLacking[] = {
    {"restore_faces", "face restoration"},
    {"face_restoration", "face restoration"},
    {"eta_noise_seed_delta", "offset for the seed of a sampler's noise"},
    {"tiling", "seamless tiling"},
    {"subseed_strength", "variation seeds"},
    {"styles", "saved styles"},
    {"script_name", "scripts"},
    {"s_churn", "churn in its samplers"},
    {"firstpass_image", "hires pass over a given image"},
    {"hr_prompt", "separate prompt for the hires pass"},
    {"hr_negative_prompt", "separate prompt for the hires pass"},
};

[[noreturn]] void lack(std::string_view key, std::string_view feature) {
  throw Fault(Code::Unsupported, "{}: Tandem has no {}; leave it out", key, feature);
}

/// A name, unless it is one of the ways to say "the usual".
std::string chosen(const Json& object, std::string_view key) {
  std::string name = text_in(object, key);
  const std::string plain = to_lower(name);
  return plain == "none" || plain == "automatic" || plain == "n/a" || plain.starts_with("use same") ? "" : name;
}

/// A1111 rounds each side down.
std::optional<Size> size_in(const Json& body, std::string_view width_key, std::string_view height_key) {
  const auto side = [&](std::string_view key) {
    return is_set(member(body, key))
               ? static_cast<int>(number_in(body, key, 0, kMinSide, kMaxSide)) / kSideMultiple * kSideMultiple
               : 0;
  };
  const Size size{side(width_key), side(height_key)};
  return size == Size() ? std::nullopt : std::optional(size);
}

void read_sampling(const Json& body, Request& request) {
  take(request, "prompt", body, "prompt");
  take(request, "negative", body, "negative_prompt");
  take(request, "seed", body, "seed");
  take(request, "steps", body, "steps");
  take(request, "guidance", body, "cfg_scale");
  if (!chosen(body, "scheduler").empty()) take(request, "schedule", body, "scheduler");
  const char* sampler = is_set(member(body, "sampler_name")) ? "sampler_name" : "sampler_index";
  if (is_set(member(body, sampler))) take(request, "sampler", body, sampler);
  if (const auto size = size_in(body, "width", "height")) {
    request.size = {size->width > 0 ? size->width : size->height, size->height > 0 ? size->height : size->width};
  }
  request.count = integer_in(body, "batch_size", 1, 1, kMaxJobImages) * integer_in(body, "n_iter", 1, 1, kMaxJobImages);
  if (chosen(body, "refiner_checkpoint").empty()) return;
  take(request, "refiner", body, "refiner_checkpoint");
  take(request, "refiner-start", body, "refiner_switch_at");
}

void read_hires(const Json& body, Request& request) {
  if (const std::string upscaler = text_in(body, "hr_upscaler"); !upscaler.empty() && upscaler != "Latent") {
    lack("hr_upscaler " + quote(upscaler), "upscaler but Latent");
  }
  for (const char* key : {"hr_checkpoint_name", "hr_sampler_name", "hr_scheduler"}) {
    if (!chosen(body, key).empty()) lack(key, "separate model or sampler for the hires pass");
  }
  if (const auto given = size_in(body, "hr_resize_x", "hr_resize_y")) {
    const Size first = request.size.value_or(Size{1, 1});
    const double shape = static_cast<double>(first.width) / first.height;
    request.hires_size = nearest_size(given->width > 0 ? given->width : given->height * shape,
                                      given->height > 0 ? given->height : given->width / shape);
  } else {
    request.hires_scale = number_in(body, "hr_scale", 2, 1, kMaxHiresScale);
  }
  if (is_set(member(body, "hr_second_pass_steps"))) take(request, "hires-steps", body, "hr_second_pass_steps");
  take(request, "hires-strength", body, "denoising_strength");
}

/// A1111 has numbers for its modes, and the ControlNet extension names too.
Fit fit_in(const Json& object, Fit fallback) {
  const Json& mode = member(object, "resize_mode");
  if (mode.is_null()) return fallback;
  if (mode == 0 || mode == "Just Resize") return Fit::Stretch;
  if (mode == 1 || mode == "Crop and Resize" || mode == "Scale to Fit (Inner Fit)") return Fit::Crop;
  if (mode == 2 || mode == "Resize and Fill" || mode == "Envelope (Outer Fit)") return Fit::Pad;
  lack("resize_mode " + quote(to_text(mode)), "such way to resize");
}

Attachment fitted(Attachment file, const Request& request, Fit how) {
  if (!request.size || how == Fit::Crop) return file;
  return attachment_from(
      fit(decode_image(*file.content, file.name).image, request.size->width, request.size->height, how), file.name);
}

Patch read_patch(const Json& body, const Attachment& image, Request& request) {
  const Image original = decode_image(*image.content, image.name).image;
  const DecodedImage mask = decode_image(*attachment_from(member(body, "mask"), "mask").content, "mask");
  const Size size = request.size.value_or(nearest_size(original.width, original.height));
  const int fill = integer_in(body, "inpainting_fill", 0, 0, 3);
  // At full strength, what lay under the mask is gone anyway.
  if (fill > 1 && request.strength != 1)
    lack("inpainting_fill", "latent noise or latent nothing below a denoising_strength of 1");
  const Json& only_masked = member(body, "inpaint_full_res");
  Patch patch(original, to_mask(mask, original.width, original.height),
              {.width = size.width,
               .height = size.height,
               .fit = fit_in(body, Fit::Stretch),
               .invert = is_set(member(body, "inpainting_mask_invert")),
               .blur = integer_in(body, "mask_blur", 4, 0, 256),
               .only_masked = only_masked.is_null() || is_set(only_masked),
               .padding = integer_in(body, "inpaint_full_res_padding", 0, 0, kMaxSide),
               .erase = fill == 0});
  request.size = size;
  request.image = attachment_from(patch.image(), image.name);
  request.mask = attachment_from(patch.mask(), "mask");
  return patch;
}

std::optional<Patch> read_image(const Json& body, Request& request) {
  const Json& images = member(body, "init_images");
  if (!images.is_array() || images.empty()) throw InputError("init_images: expected a list with one image");
  if (images.size() > 1) lack("init_images", "batches of different images");
  const Attachment image = attachment_from(images[0], "init_images");
  request.strength = number_in(body, "denoising_strength", kUsualStrength, 0, 1);
  if (is_set(member(body, "mask"))) return read_patch(body, image, request);
  request.image = fitted(image, request, fit_in(body, Fit::Stretch));
  return std::nullopt;
}

void read_control(const Json& unit, std::optional<Attachment> image, const std::string& module, Request& request) {
  if (!module.empty() && module != "canny") lack("ControlNet's module " + quote(module), "preprocessor but canny");
  const size_t index = request.controls.size();
  take(request, "controlnet", unit, "model", index);
  take(request, "control-scale", unit, "weight", index);
  take(request, "control-start", unit, "guidance_start", index);
  take(request, "control-end", unit, "guidance_end", index);
  Control& control = request.controls.at(index);
  if (image) control.image = fitted(std::move(*image), request, fit_in(unit, Fit::Crop));
  const auto threshold = [&](std::string_view key, int usual) {
    const double given = number_in(unit, key, -1, -1, 255);
    return given < 0 ? usual : static_cast<int>(given);
  };
  if (module == "canny")
    control.canny = {threshold("threshold_a", CannyThresholds().low), threshold("threshold_b", CannyThresholds().high)};
  const std::string type = text_in(unit, "union_control_type", "Unknown");
  const std::string own_word = type == "Hard Edge"      ? "canny"
                               : type == "Soft Edge"    ? "softedge"
                               : type == "Normal Map"   ? "normal"
                               : type == "Segmentation" ? "segment"
                               : type == "Inpaint"      ? "repaint"
                                                        : type;
  if (type != "Unknown") take(request, "control-type", {{"union_control_type", own_word}}, "union_control_type", index);
}

void read_unit(const Json& unit, const Desk& desk, Request& request, const Patch* patch) {
  const std::string model = chosen(unit, "model");
  if (member(unit, "enabled") == false || model.empty()) return;
  const Json& mode = member(unit, "control_mode");
  if (is_set(mode) && mode != "Balanced") lack("ControlNet's control_mode", "mode but Balanced");
  if (is_set(member(unit, "mask")) || is_set(member(unit, "effective_region_mask")))
    lack("ControlNet's mask", "masks for ControlNets");

  const Json& given = member(unit, is_set(member(unit, "image")) ? "image" : "input_image");
  std::optional<Attachment> image;
  if (is_set(given)) image = attachment_from(given.is_object() ? member(given, "image") : given, "ControlNet's image");
  const std::string module = chosen(unit, "module");
  if (!module.starts_with("ip-adapter") &&
      (desk.is_listed(ModelKind::ControlNet, model) || !desk.is_listed(ModelKind::IpAdapter, model))) {
    if (image && patch != nullptr)
      image = attachment_from(patch->cut(decode_image(*image->content, image->name).image), image->name);
    return read_control(unit, std::move(image), module, request);
  }
  if (number_in(unit, "guidance_start", 0, 0, 1) > 0 || number_in(unit, "guidance_end", 1, 0, 1) < 1) {
    lack("guidance_start and guidance_end", "range of steps for an IP-Adapter");
  }
  request.image_prompts.push_back({model, image ? image : request.image});
  take(request, "ip-scale", unit, "weight", request.image_prompts.size() - 1);
}

void read_scripts(const Json& scripts, const Desk& desk, Request& request, const Patch* patch) {
  if (!scripts.is_object()) return;
  for (const auto& [name, script] : scripts.items()) {
    const Json& arguments = member(script, "args");
    if (!arguments.is_array() || arguments.empty()) continue;
    if (to_lower(name) == "controlnet") {
      for (const Json& unit : arguments) read_unit(unit, desk, request, patch);
    } else if (is_set(arguments[0]) && member(arguments[0], "enabled") != false) {
      // By custom, a script's first argument says whether it is on.
      lack("alwayson_scripts " + quote(name), "script but ControlNet");
    }
  }
}

}  // namespace

void apply_a1111_options(const Json& options, Request& request) {
  if (const std::string model = chosen(options, "sd_model_checkpoint"); !model.empty()) request.model = model;
  if (const std::string vae = chosen(options, "sd_vae"); !vae.empty()) request.vae = vae;
  // For SDXL, A1111 takes 1 to mean the usual layer too.
  if (const int skip = integer_in(options, "CLIP_stop_at_last_layers", 1, 0, kMaxClipSkip); skip > 1)
    request.clip_skip = skip;
  take(request, "rng", options, "randn_source");
}

A1111Request read_a1111_request(const Json& body, Json options, bool from_image, const Desk& desk) {
  for (const auto& [key, feature] : kLacking) {
    const bool asked = is_set(member(body, key)) || is_set(member(member(body, "override_settings"), key));
    if (asked && (!key.starts_with("hr_") || is_set(member(body, "enable_hr")))) lack(key, feature);
  }
  if (is_set(member(body, "eta")) && member(body, "eta") != 1) lack("eta", "way to scale a sampler's noise");
  if (member(body, "seed_resize_from_w").is_number() && member(body, "seed_resize_from_w") > 0)
    lack("seed_resize_from_w", "resizing of seeds");
  if (const Json& overrides = member(body, "override_settings"); overrides.is_object()) {
    for (const auto& [key, value] : overrides.items()) {
      if (!value.is_null()) options[key] = value;
    }
  }

  A1111Request read{
      desk.defaults(),
      {parse_image_format(text_in(options, "samples_format")), integer_in(options, "jpeg_quality", 0, 1, 100)}};
  apply_a1111_options(options, read.request);
  read_sampling(body, read.request);
  if (from_image) read.patch = read_image(body, read.request);
  if (!from_image && is_set(member(body, "enable_hr"))) read_hires(body, read.request);
  read_scripts(member(body, "alwayson_scripts"), desk, read.request, read.patch ? &*read.patch : nullptr);
  return read;
}

}  // namespace tandem
