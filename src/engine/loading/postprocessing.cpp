#include "engine/loading/postprocessing.h"

#include "request/later_passes.h"
#include "request/prompt.h"

namespace tandem {
namespace {

Attachment stand_in(std::string name) { return {std::move(name), std::make_shared<const std::string>()}; }

Request over_the_picture(const Request& whole, Size size, double strength) {
  Request r = without_later_passes(whole);
  r.image = stand_in("the picture");
  r.size = size;
  r.strength = strength;
  r.mask.reset();
  r.outpaint.reset();
  r.mask_mode.reset();
  r.mask_area.reset();
  r.mask_fill.reset();
  r.mask_blur = r.mask_padding = std::nullopt;
  r.no_overlay = false;
  return r;
}

/// What describes the whole picture would be drawn into each part of it.
Request over_a_part(const Request& whole, Size size, double strength) {
  Request r = over_the_picture(whole, size, strength);
  r.references.clear();
  return r;
}

}  // namespace

std::vector<Postprocessing::Pass> Postprocessing::passes() const {
  std::vector<Pass> all = {first, hires, face};
  for (const auto& each : {hires_enlargement, enlargement}) {
    if (each) all.insert(all.end(), each->passes.begin(), each->passes.end());
  }
  if (tiles) all.insert(all.end(), tiles->count(), tile);
  std::erase(all, nullptr);
  return all;
}

int steps_of(const Postprocessing& postprocessing) {
  int steps = 0;
  for (const Postprocessing::Pass& pass : postprocessing.passes()) steps += pass->steps;
  return steps;
}

std::vector<ImageTask> all_passes(const std::vector<ImageTask>& images) {
  std::vector<ImageTask> all;
  for (const ImageTask& image : images) {
    const auto& postprocessing = image.task->postprocessing;
    for (const auto& pass : postprocessing ? postprocessing->passes() : std::vector{image.task})
      all.push_back({.task = pass});
  }
  return all;
}

Request first_pass_request(Request whole) {
  Request r = without_later_passes(whole);
  if (whole.hires_upscaler.empty()) {
    std::tie(r.hires_size, r.hires_steps, r.hires_strength) =
        std::tie(whole.hires_size, whole.hires_steps, whole.hires_strength);
  } else {
    r.refiner.clear();
    r.refiner_start.reset();
  }
  return r;
}

Request hires_request(const Request& whole) {
  Request r = over_the_picture(whole, whole.hires_size.value(), whole.hires_strength.value());
  r.steps_before_hires = std::exchange(r.steps, whole.hires_steps);
  return r;
}

Request face_request(const Request& whole, Size size) {
  Request r = over_a_part(whole, size, whole.detailer_strength.value());
  r.prompt = detailer_prompt(whole.detailer_prompt, whole.prompt);
  if (!whole.detailer_negative.empty())
    r.negative = detailer_prompt(whole.detailer_negative, whole.negative.value_or(""));
  if (whole.detailer_steps) r.steps = whole.detailer_steps;
  r.mask = stand_in("the face");
  r.mask_area = MaskArea::Masked;
  r.mask_blur = whole.detailer_blur;
  r.mask_padding = whole.detailer_padding;
  return r;
}

Request tile_request(const Request& whole, Size size) {
  Request r = over_a_part(whole, size, whole.redraw.value());
  r.instantid = r.instantid_controlnet = "";
  r.face = r.pose = r.keypoints = std::nullopt;
  r.face_scale = r.pose_scale = std::nullopt;
  return r;
}

}  // namespace tandem
