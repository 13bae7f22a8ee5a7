// ModelCache's tasks for the passes that follow a picture's first.
#include <cmath>

#include "base/text.h"
#include "engine/loading/model_cache.h"
#include "engine/loading/precisions.h"
#include "request/values.h"

namespace tandem {
namespace {

/// What a network gives is held whole before it is reduced to the size that was asked for.
constexpr int64_t kMaxUpscaledPixels = 4 * kMaxImagePixels;
constexpr int kOverlapsInTile = 8;

int64_t pixels(Size size) { return int64_t{size.width} * size.height; }

void fill_in_defaults(Request& r) {
  if (r.upscale && r.upscaler.empty()) r.upscaler = kLanczos;
  if (!r.detailer) return;
  r.detailer_strength = r.detailer_strength.value_or(kDefaultDetailerStrength);
  r.detailer_confidence = r.detailer_confidence.value_or(kDefaultDetailerConfidence);
  r.detailer_faces = r.detailer_faces.value_or(kDefaultDetailerFaces);
  r.detailer_dilation = r.detailer_dilation.value_or(kDefaultDetailerDilation);
  r.detailer_blur = r.detailer_blur.value_or(kDefaultMaskBlur);
  r.detailer_padding = r.detailer_padding.value_or(kDefaultMaskPadding);
}

Size upscaled_size(Size from, double factor) {
  const Size to{static_cast<int>(std::lround(from.width * factor)),
                static_cast<int>(std::lround(from.height * factor))};
  if (pixels(to) <= kMaxImagePixels && std::max(to.width, to.height) <= kMaxImageSide) return to;
  throw InputError(
      "upscale {}: {} would become {}, and the limit is 8192x8192 pixels; try {:.2f} or less", factor, to_string(from),
      to_string(to),
      std::floor(100 * std::min(std::sqrt(static_cast<double>(kMaxImagePixels) / static_cast<double>(pixels(from))),
                                static_cast<double>(kMaxImageSide) / std::max(from.width, from.height))) /
          100);
}

Tiles tiles_for(Request& r, Size picture, Size usual, int multiple) {
  if (std::min(picture.width, picture.height) < kMinSide) {
    throw InputError("redraw: {} is too small; each side must be at least {}", to_string(picture), kMinSide);
  }
  const int side = r.tile_size.emplace(r.tile_size.value_or(std::max(usual.width, usual.height)));
  const int overlap = r.tile_overlap.emplace(r.tile_overlap.value_or(side / kOverlapsInTile));
  if (2 * overlap > side) throw InputError("tile-overlap {}: it must be at most half of a tile's {}", overlap, side);
  const Tiles tiles(picture, side, overlap, multiple);
  if (tiles.count() <= kMaxTiles) return tiles;
  throw InputError("tile-size {}: {} would be {} tiles, and the limit is {}", side, to_string(picture), tiles.count(),
                   kMaxTiles);
}

}  // namespace

std::shared_ptr<const Model> ModelCache::upscaler_model(const std::string& name) {
  const ModelParts::Shared network = loader_.upscaler(name);
  return upscalers_.get(network, [&] {
    const auto spec = specs_.get(network->config_json, [&] {
      return std::make_shared<ModelSpec>(UpscalerConfig::read(network->config()),
                                         upscaler_precision(precision_, hardware_));
    });
    const auto tensors = std::make_shared<TensorMap>();
    add_prefixed(*tensors, kUpscaler, *network);
    auto made = std::make_shared<const Model>(name, spec, Tokenizers(), WeightSet(tensors, network->source));
    made->check_weights();
    return made;
  });
}

// As in A1111, a network runs again until the picture is large enough.
Postprocessing::Enlargement ModelCache::enlargement(const std::string& upscaler, Size from, Size to) {
  Postprocessing::Enlargement result{.size = to};
  if (upscaler == kLanczos) return result;
  const std::shared_ptr<const Model> network = upscaler_model(upscaler);
  const int scale = network->spec->upscaler().value().scale;
  do {
    if (pixels(from) * scale * scale > kMaxUpscaledPixels) {
      throw InputError(
          "upscaler {} enlarges by {}, so {} would pass the limit of 16384x16384 pixels on its way; take a "
          "network that enlarges less, or Lanczos",
          quote(upscaler), scale, to_string(from));
    }
    result.passes.push_back(std::make_shared<const Task>(
        Task{.key = {network->spec, {.size = from}}, .steps = 1, .model = network, .weights = weights({}, network)}));
    from = {from.width * scale, from.height * scale};
  } while (scale > 1 && (from.width < to.width || from.height < to.height));
  return result;
}

Postprocessing::Pass ModelCache::later_pass(std::string_view field, const Request& request, DecodedInputs decoded,
                                            bool previews) {
  if (!request.face) decoded.face = decoded.pose = nullptr;
  if (request.references.empty()) decoded.references.clear();
  Request masked = request;
  if (request.mask) masked.mask_mode = MaskMode::White;
  try {
    return std::make_shared<const Task>(drawing_task(masked, std::move(decoded), previews));
  } catch (const InputError& error) {
    throw InputError("{}: {}", field, error.what());
  }
}

Size ModelCache::usual_size(const Task& task) {
  return loader_.model_defaults(task.request).size.value_or(task.model->spec->family().defaults(task.request).size);
}

Task ModelCache::postprocessed_task(const Request& request, const DecodedInputs& decoded, bool previews) {
  Task whole{.request = request};
  Request drawn = request;
  if (request.keeps_image()) drawn.strength = 1;
  if (request.needs_model()) whole = drawing_task(drawn, decoded, previews);
  Request& r = whole.request;
  fill_in_defaults(r);

  Postprocessing all;
  const bool has_size_of_image = request.keeps_image() || (r.is_masked() && !r.no_overlay);
  Size size = has_size_of_image ? size_of(decoded.image->image) : r.hires_size.value_or(r.size.value());
  if (!request.keeps_image())
    all.first = std::make_shared<const Task>(drawing_task(first_pass_request(r), decoded, previews));
  if (!r.hires_upscaler.empty()) {
    all.hires_enlargement = enlargement(r.hires_upscaler, *r.size, covering_size(*r.size, size));
    all.hires = later_pass("hires-upscaler", hires_request(r), decoded, previews);
  }
  if (r.detailer) {
    all.face = later_pass("detailer", face_request(r, usual_size(whole)), decoded, previews);
    if (need_weights_) all.detector = loader_.face_detector();
  }
  if (r.upscale) {
    all.enlargement = enlargement(r.upscaler, size, upscaled_size(size, *r.upscale));
    size = all.enlargement->size;
  }
  if (r.redraw) {
    all.tiles = tiles_for(r, size, usual_size(whole), whole.model->spec->family().defaults(r).side_multiple);
    all.tile = later_pass("redraw", tile_request(r, all.tiles->size()), decoded, previews);
  }
  if (request.keeps_image()) r.strength = 0;
  if (!request.needs_model()) whole.notes.source_parameters = ImageCache::parameters(*request.image);
  whole.key = {};
  whole.weights = nullptr;
  whole.steps = steps_of(all);
  whole.postprocessing = std::make_shared<const Postprocessing>(std::move(all));
  return whole;
}

}  // namespace tandem
