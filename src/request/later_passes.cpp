#include "request/later_passes.h"

namespace tandem {

void clear_detailer(Request& request) {
  request.detailer = false;
  request.detailer_prompt = request.detailer_negative = "";
  request.detailer_strength = request.detailer_confidence = std::nullopt;
  request.detailer_steps = request.detailer_faces = std::nullopt;
  request.detailer_dilation = request.detailer_blur = request.detailer_padding = std::nullopt;
}

void clear_redraw(Request& request) {
  request.redraw.reset();
  request.tile_size = request.tile_overlap = std::nullopt;
}

Request without_later_passes(Request request) {
  clear_detailer(request);
  clear_redraw(request);
  request.hires_size.reset();
  request.hires_steps.reset();
  request.hires_scale = request.hires_strength = request.upscale = std::nullopt;
  request.hires_upscaler = request.upscaler = "";
  return request;
}

}  // namespace tandem
