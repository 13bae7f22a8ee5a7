#include "server/a1111/pictures.h"

#include "base/text.h"
#include "formats/base64.h"
#include "server/a1111/settings.h"
#include "server/body.h"
#include "server/picture_budget.h"
#include "vision/inpaint_region.h"
#include "vision/mask.h"

namespace tandem {
namespace {

constexpr int64_t kMaxFittedPixels = int64_t{kMaxSide} * kMaxSide;
/// For a picture that is fitted: itself, its padded copy, and two stages of its PNG. Then the PNG stays.
constexpr int64_t kFittingBytesPerPixel = 12;
constexpr int64_t kFittedBytesPerPixel = 3;

/// The extension's names for what ControlNet Union is told, where Tandem's differ.
constexpr std::pair<std::string_view, std::string_view> kUnionTypes[] = {{"Hard Edge", "canny"},
                                                                         {"Soft Edge", "softedge"},
                                                                         {"Normal Map", "normal"},
                                                                         {"Segmentation", "segment"},
                                                                         {"Inpaint", "repaint"}};

/// A1111 has numbers for its modes, and the ControlNet extension names too.
Fit fit_in(const Json& object, Fit fallback) {
  const Json& mode = member(object, "resize_mode");
  if (mode.is_null()) return fallback;
  if (mode == 0 || mode == "Just Resize") return Fit::Stretch;
  if (mode == 1 || mode == "Crop and Resize" || mode == "Scale to Fit (Inner Fit)" ||
      mode == "Inner Fit (Scale to Fit)") {
    return Fit::Crop;
  }
  if (mode == 2 || mode == "Resize and Fill" || mode == "Envelope (Outer Fit)" || mode == "Outer Fit (Shrink to Fit)") {
    return Fit::Pad;
  }
  refuse_a1111_field("resize_mode " + quote(to_text(mode)), "such way to resize");
}

Size size_of(const Attachment& file) {
  const ImageHeader header = checked_header(*file.content, file.name);
  return {header.width, header.height};
}

DecodedImage decoded(const Attachment& file) {
  checked_header(*file.content, file.name);
  return decode_image(*file.content, file.name);
}

/// The engine itself crops a picture to the size.
Attachment fitted(Attachment file, std::optional<Size> size, Fit how) {
  if (!size || how == Fit::Crop) return file;
  const Size own = size_of(file);
  if (int64_t{own.width} * size->height == int64_t{own.height} * size->width) return file;
  if (int64_t{size->width} * size->height > kMaxFittedPixels) {
    throw ApiError(ErrorCode::TooLarge,
                   "{} is {}, and the photo is too large to fit it to; give it the proportions of {}", file.name,
                   to_string(own), to_string(*size));
  }
  const Image image = fit(decoded(file).image, *size, how);
  return attachment_from(image, file.name);
}

/// Of every picture within `value`. What is none is left for its reader to refuse.
void find_headers(const Json& value, std::vector<ImageHeader>& headers) {
  constexpr size_t kShortestPicture = 24;
  if (value.is_structured()) {
    for (const Json& part : value) find_headers(part, headers);
  }
  if (!value.is_string() || value.get_ref<const std::string&>().size() < kShortestPicture) return;
  try {
    if (const auto content = decode_base64(value.get_ref<const std::string&>()))
      headers.push_back(checked_header(*content, "a picture"));
  } catch (const InputError&) {
    return;
  }
}

/// A mask with any transparency repaints what is opaque, and any other what is white.
std::vector<uint8_t> a1111_mask(const DecodedImage& mask, bool invert) {
  constexpr int kHalf = 128;
  std::vector<uint8_t> flags = to_mask(mask.image);
  if (std::ranges::any_of(mask.alpha, [](uint8_t alpha) { return alpha < 255; })) {
    std::ranges::transform(mask.alpha, flags.begin(), [](uint8_t alpha) { return alpha > kHalf ? 1 : 0; });
  }
  for (uint8_t& flag : flags) flag ^= invert ? 1 : 0;
  return flags;
}

int mask_blur_in(const Json& body, int usual) {
  const auto blur = [&](std::string_view key) { return integer_in(body, key, usual, 0, kMaxMaskBlur); };
  if (!member(body, "mask_blur").is_null()) return blur("mask_blur");
  if (blur("mask_blur_x") == blur("mask_blur_y")) return blur("mask_blur_x");
  refuse_a1111_field("mask_blur_x and mask_blur_y", "blur that differs between the axes");
}

MaskFill mask_fill_in(const Json& body, const Request& request) {
  if (request.mask_fill && member(body, "inpainting_fill").is_null()) return *request.mask_fill;
  const int fill = integer_in(body, "inpainting_fill", 0, 0, 3);
  if (fill < 2) return fill == 0 ? MaskFill::Surroundings : MaskFill::Original;
  if (request.strength == 1) return MaskFill::Noise;
  refuse_a1111_field("inpainting_fill", "latent noise or latent nothing below a denoising_strength of 1");
}

std::optional<Size> read_mask(const Json& body, const Attachment& image, Request& request) {
  const Size photo_size = size_of(image);
  const Attachment mask = attachment_from(member(body, "mask"), "mask");
  const Size mask_size = size_of(mask);
  const std::vector<uint8_t> flags = a1111_mask(decoded(mask), is_set(member(body, "inpainting_mask_invert")));
  request.image = image;
  // An infotext of inpainting has set the fill, and says "Only masked" if it means that.
  const bool is_usually_masked = !request.mask_fill || request.mask_area == MaskArea::Masked;
  request.mask_blur = mask_blur_in(body, request.mask_blur.value_or(kDefaultMaskBlur));
  request.mask_fill = mask_fill_in(body, request);

  const Json& full_resolution = member(body, "inpaint_full_res");
  const bool only_masked = full_resolution.is_null() ? is_usually_masked : is_set(full_resolution);
  if (only_masked) {
    request.mask_area = MaskArea::Masked;
    request.mask_padding = integer_in(body, "inpaint_full_res_padding", request.mask_padding.value_or(0), 0, kMaxSide);
  } else {
    request.mask_area.reset();
    request.mask_padding.reset();
  }
  if (only_masked || !request.size) {
    request.mask = attachment_from(from_mask(stretch_mask(flags, mask_size, photo_size), photo_size), "mask");
    return photo_size;
  }
  // For the whole picture, A1111 first brings both to the size that is asked for.
  const Fit how = fit_in(body, Fit::Stretch);
  if (photo_size != request.size)
    request.image = attachment_from(fit(decoded(image).image, *request.size, how), image.name);
  request.mask = attachment_from(fit(from_mask(flags, mask_size), *request.size, how), "mask");
  return std::nullopt;
}

/// Clients send a black mask where nothing was painted.
void refuse_painted_mask(const Json& mask) {
  const Json& content = mask.is_object() ? member(mask, "image") : mask;
  if (!is_set(content) || is_blank(decoded(attachment_from(content, "ControlNet's mask")), MaskMode::White)) return;
  refuse_a1111_field("ControlNet's mask", "masks for ControlNets");
}

std::optional<Attachment> unit_image(const Json& unit) {
  const Json& given = member(unit, is_set(member(unit, "image")) ? "image" : "input_image");
  for (const Json* mask : {&member(unit, "mask"), &member(unit, "mask_image"), &member(given, "mask")}) {
    refuse_painted_mask(*mask);
  }
  if (!is_set(given)) return std::nullopt;
  if (given.is_array()) refuse_a1111_field("ControlNet's image", "lists of images for one unit");
  return attachment_from(given.is_object() ? member(given, "image") : given, "ControlNet's image");
}

void read_canny(const Json& unit, Control& control) {
  const auto threshold = [&](std::string_view key, int fallback) {
    const double given = number_in(unit, key, -1, -1, 255);
    return given < 0 ? fallback : static_cast<int>(given);
  };
  // OpenCV takes them in either order.
  const auto [low, high] =
      std::minmax({threshold("threshold_a", CannyThresholds().low), threshold("threshold_b", CannyThresholds().high)});
  control.canny = {low, high};
  const int resolution = integer_in(unit, "processor_res", -1, -1, kMaxSide);
  if (resolution >= kMinSide && !is_set(member(unit, "pixel_perfect"))) control.resolution = resolution;
}

std::string_view guidance_end_key(const Json& unit) {
  return member(unit, "guidance_end").is_null() ? "guidance" : "guidance_end";
}

void read_control(const Json& unit, std::optional<Attachment> image, const std::string& module, Request& request) {
  const size_t index = request.controls.size();
  take(request, "controlnet", unit, "model", index);
  take(request, "control-scale", unit, "weight", index);
  take(request, "control-start", unit, "guidance_start", index);
  take(request, "control-end", unit, guidance_end_key(unit), index);
  request.controls.at(index).image = std::move(image);
  if (module == "canny") read_canny(unit, request.controls.at(index));

  std::string type = text_in(unit, "union_control_type", "Unknown");
  for (const auto& [theirs, ours] : kUnionTypes) type = type == theirs ? ours : type;
  if (type != "Unknown") take(request, "control-type", {{"union_control_type", type}}, "union_control_type", index);
}

/// Each of these only runs the CLIP image encoder.
bool is_ip_adapter_module(const std::string& module) {
  return module == "ip-adapter" || module == "ip-adapter-auto" || module.starts_with("ip-adapter_clip") ||
         module.starts_with("clip-vit-");
}

}  // namespace

int64_t work_for_a1111_pictures(const Json& body, bool from_image) {
  std::vector<ImageHeader> headers;
  find_headers(member(body, "alwayson_scripts"), headers);
  const bool has_units = !headers.empty();
  if (from_image) find_headers(member(body, "init_images"), headers);
  if (from_image) find_headers(member(body, "mask"), headers);
  if (headers.empty()) return 0;

  int64_t pixels = 0;
  int64_t largest = 0;
  int64_t decoding_bytes = 0;
  for (const ImageHeader& header : headers) {
    pixels += header.pixels();
    largest = std::max(largest, header.pixels());
    decoding_bytes = std::max(decoding_bytes, bytes_to_use(header));
  }
  check_job_pixels(pixels);
  // Where the body does not give the size, an infotext may. A unit's picture may be fitted to the photo.
  const auto side = [&](std::string_view key) {
    const Json& given = member(body, key);
    return given.is_number() && given > 0 && given < kMaxSide ? given.get<int64_t>() : kMaxSide;
  };
  const int64_t fitted_pixels =
      std::min(std::max(side("width") * side("height"), has_units && from_image ? largest : 0), kMaxFittedPixels);
  return decoding_bytes + fitted_pixels * (kFittingBytesPerPixel + kFittedBytesPerPixel * std::ssize(headers));
}

std::optional<Size> read_a1111_image(const Json& body, Request& request) {
  const Json& images = member(body, "init_images");
  if (!images.is_array() || images.empty()) throw InputError("init_images: expected a list with one image");
  if (images.size() > 1) refuse_a1111_field("init_images", "batches of different images");
  const Attachment image = attachment_from(images[0], "init_images");
  request.strength = number_in(body, "denoising_strength", request.strength.value_or(kDefaultStrength), 0, 1);
  if (is_set(member(body, "mask"))) return read_mask(body, image, request);
  request.image = fitted(image, request.size, fit_in(body, Fit::Stretch));
  return std::nullopt;
}

void read_controlnet_unit(const Json& unit, const JobService& service, std::optional<Size> photo,
                          Submission& submission) {
  if (unit.is_null()) return;
  if (!unit.is_object()) refuse_a1111_field("ControlNet's args", "units but objects");
  if (const Json& enabled = member(unit, "enabled"); !enabled.is_null() && !is_set(enabled)) return;
  Request& request = submission.request;
  const std::string model = chosen_name(unit, "model");
  const std::string module = to_lower(chosen_name(unit, "module"));
  const bool shows_a_picture = is_ip_adapter_module(module);
  if (!module.empty() && module != "canny" && !shows_a_picture) {
    refuse_a1111_field("ControlNet's module " + quote(module), "preprocessor but canny and an IP-Adapter's");
  }
  if (model.empty() && module.empty()) return;
  if (model.empty()) throw InputError("ControlNet's module {} has no model; name one", quote(module));
  check_a1111_fields(unit, A1111Scope::Unit, submission.warnings);
  const Json& passes = member(unit, "hr_option");
  if ((request.hires_size || request.hires_scale) && is_set(passes) && passes != "Both" &&
      passes != "HiResFixOption.BOTH") {
    refuse_a1111_field("hr_option", "way to keep a unit to one pass");
  }

  std::optional<Attachment> image = unit_image(unit);
  if (!shows_a_picture &&
      (service.is_listed(ModelKind::ControlNet, model) || !service.is_listed(ModelKind::IpAdapter, model))) {
    if (image && request.mask_area && member(unit, "inpaint_crop_input_image") == false) {
      refuse_a1111_field("inpaint_crop_input_image false",
                         "way to show a whole control image to a part of the picture");
    }
    if (image) image = fitted(std::move(*image), photo ? photo : request.size, fit_in(unit, Fit::Crop));
    return read_control(unit, std::move(image), module, request);
  }
  if (module == "canny") refuse_a1111_field("ControlNet's module 'canny'", "preprocessor for an IP-Adapter");
  if (number_in(unit, "guidance_start", 0, 0, 1) > 0 || number_in(unit, guidance_end_key(unit), 1, 0, 1) < 1) {
    refuse_a1111_field("guidance_start and guidance_end", "range of steps for an IP-Adapter");
  }
  request.image_prompts.push_back({model, image ? image : request.image});
  take(request, "ip-scale", unit, "weight", request.image_prompts.size() - 1);
}

}  // namespace tandem
