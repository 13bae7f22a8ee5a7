#include "request/request.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"
#include "request/fields.h"
#include "request/grid.h"
#include "request/prompt.h"

namespace tandem {
namespace {

uint64_t random_first_seed(int count) {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(0, (uint64_t{1} << 32) - count)(entropy);
}

void needs(bool given, std::string_view field, bool other_given, std::string_view other) {
  if (given && !other_given) throw InputError("{} is given without {}; add that, or leave this out", field, other);
}

void check_adapters(const Request& r) {
  for (const LoraUse& lora : r.loras) needs(true, "a LoRA's scale", !lora.name.empty(), "lora");
  for (const EmbeddingUse& embedding : r.embeddings) needs(true, "a word", !embedding.name.empty(), "embedding");
  for (const Control& control : r.controls) {
    needs(true, "a control- option", !control.name.empty(), "a controlnet of its own");
    needs(true, "controlnet " + quote(control.name), control.image || r.image, "control-image");
    needs(control.resolution.has_value(), "control-resolution", control.canny.has_value(), "control-preprocess");
    if (control.start >= control.end) {
      throw InputError("control-start {}: it must be below control-end, which is {}", control.start, control.end);
    }
  }
  for (const ImagePrompt& prompt : r.image_prompts) {
    needs(true, "an ip- option", !prompt.name.empty(), "an ip-adapter of its own");
    needs(true, "ip-adapter " + quote(prompt.name), prompt.image.has_value(), "ip-image");
  }
  needs(!r.instantid.empty(), "instantid", r.face.has_value(), "face");
  needs(r.face.has_value(), "face", !r.instantid.empty(), "instantid");
  needs(r.pose || r.keypoints || r.face_scale || r.pose_scale, "pose, keypoints or a scale of InstantID",
        r.face.has_value(), "face and instantid");
  if (r.pose && r.keypoints) throw InputError("pose and keypoints both say where the face goes; leave one out");
}

void check_mask(const Request& r) {
  const bool shapes_overlay = r.mask_blur || r.mask_area || r.mask_padding || r.mask_fill;
  needs(r.mask.has_value(), "mask", r.image.has_value(), "image");
  needs(r.outpaint.has_value(), "outpaint", r.image.has_value(), "image");
  if (r.outpaint && r.mask) throw InputError("outpaint makes a mask of its own; leave one out");
  needs(shapes_overlay || r.mask_mode || r.no_overlay, "no-overlay or a mask- option", r.is_masked(), "mask");
  needs(r.mask_padding.has_value(), "mask-padding", r.mask_area == MaskArea::Masked, "mask-area masked");
  if (shapes_overlay && r.no_overlay) throw InputError("no-overlay takes no mask- option but mask-mode; leave one out");
  if (r.mask_fill == MaskFill::Noise && r.strength.value_or(1) != 1) {
    throw Unsupported("Tandem has no mask-fill of noise below a strength of 1; raise the strength");
  }
}

void check_postprocessing(const Request& r) {
  needs(!r.upscaler.empty() || r.redraw, "upscaler or redraw", r.upscale.has_value(), "upscale");
  needs(r.tile_size || r.tile_overlap, "tile-size or tile-overlap", r.redraw.has_value(), "redraw");
  const auto is_set = [&](const Field& field) { return field.name.starts_with("detailer-") && field.show(r, 0); };
  needs(std::ranges::any_of(request_fields(), is_set), "a detailer- option", r.detailer, "detailer");
  if (r.keeps_image() && (r.is_masked() || r.hires_size || r.hires_scale)) {
    throw InputError("strength 0 keeps the image as it is, so it takes no mask, outpaint or hires pass");
  }
}

void check_combinations(const Request& r) {
  check_mask(r);
  check_postprocessing(r);
  needs(r.variation_seed.has_value(), "variation-seed", r.variation_strength.has_value(), "variation-strength");
  needs(r.strength.has_value(), "strength", r.image.has_value(), "image");
  needs(r.refiner_start.has_value(), "refiner-start", !r.refiner.empty(), "refiner");
  const bool hires = r.hires_size || r.hires_scale;
  needs(r.hires_steps || r.hires_strength, "hires-steps or hires-strength", hires, "hires-size or hires-scale");
  needs(!r.hires_upscaler.empty(), "hires-upscaler", hires, "hires-size or hires-scale");
  if (r.hires_size && r.hires_scale) throw InputError("hires-size and hires-scale both set the size; leave one out");
  if (hires && r.is_masked()) throw InputError("a hires pass would repaint what the mask keeps; leave one out");
  check_adapters(r);
  for (const Reference& each : r.references) needs(true, "a reference", each.image.has_value(), "its image");
  if (all_loras(r).size() > kMaxLoras) throw InputError("there are more than {} LoRAs", kMaxLoras);
}

}  // namespace

std::string to_string(Size size) { return formatted("{}x{}", size.width, size.height); }

Size nearest_size(double width, double height, int multiple) {
  const auto side = [=](double wanted) {
    return static_cast<int>(std::lround(std::clamp<double>(wanted, kMinSide, kMaxSide) / multiple)) * multiple;
  };
  return {side(width), side(height)};
}

bool has_proportions_of(Size size, Size other) {
  const int64_t skew = std::abs(int64_t{size.width} * other.height - int64_t{size.height} * other.width);
  return skew <= int64_t{kSideMultiple / 2} * (other.width + other.height);
}

void check(const Request& request) {
  // A value is valid if it could have been typed, so each limit is written once, in its field.
  Request scratch;
  for (const Field& field : request_fields()) {
    for (size_t i = 0; i < field.count(request); ++i) {
      if (const auto value = field.show(request, i)) field.set(scratch, *value, i);
    }
  }
  if (!request.grid.empty()) return check_grid(request);
  check_combinations(request);
  const uint64_t largest_first_seed = kMaxSeed - (request.count - 1);
  const bool varies = request.is_variation();
  if (const uint64_t first = (varies ? request.variation_seed : request.seed).value_or(0); first > largest_first_seed) {
    throw InputError("{} {}: the last of {} images would pass the largest seed; try {} or less",
                     varies ? "variation-seed" : "seed", first, request.count, largest_first_seed);
  }
}

uint64_t first_seed(const Request& request) { return request.seed ? *request.seed : random_first_seed(request.count); }

int image_count(const Request& request) { return request.grid.empty() ? request.count : Grid(request).cells(); }

Request image_at(Request request, int index) {
  if (!request.grid.empty()) return image_at(Grid(request).cell(index), 0);
  request.count = 1;
  if (!request.is_variation()) {
    request.seed.value() += index;
    return request;
  }
  request.variation_seed =
      request.variation_seed.value_or((request.seed.value() + 1) % (kMaxSeed - kMaxImages)) + index;
  return request;
}

std::vector<Request> expand(const Request& request) {
  check(request);
  Request seeded = request;
  seeded.seed = first_seed(request);
  std::vector<Request> images(image_count(request));
  for (int i = 0; i < std::ssize(images); ++i) images[i] = image_at(seeded, i);
  return images;
}

}  // namespace tandem
