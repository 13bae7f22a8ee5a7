#include "engine/scheduling/postprocessor.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "engine/planning/batch_plan.h"
#include "engine/planning/plan_summary.h"
#include "vision/resize.h"

namespace tandem {
namespace {

/// Images go through a pass together so that its weights load once, but all their pictures are held meanwhile.
constexpr size_t kMaxImagesTogether = 8;
constexpr int64_t kMaxPixelsTogether = 2 * kMaxImagePixels;

SharedImage shared(Image image) { return std::make_shared<const DecodedImage>(std::move(image)); }

/// Of the largest picture that an upscaler gives for the task, or Lanczos.
int64_t upscaled_pixels(const Task& task) {
  if (!task.postprocessing || !task.postprocessing->enlargement) return 0;
  const auto& [passes, size] = *task.postprocessing->enlargement;
  if (passes.empty()) return int64_t{size.width} * size.height;
  const auto& [spec, key] = passes.back()->key;
  return int64_t{key.size.width} * key.size.height * spec->upscaler()->scale * spec->upscaler()->scale;
}

/// What a pass gets of a region of the picture so far. A control without an image of its own follows that region.
DecodedInputs inputs_for(const Task& pass, DecodedInputs all, const Rect& region) {
  const Size whole = size_of(all.image->image);
  const bool is_whole = region == Rect{0, 0, whole.width, whole.height};
  const auto part_of = [&](const SharedImage& overlay) {
    return is_whole || !overlay ? overlay
                                : shared(crop_overlay(overlay->image, whole, region, {region.width, region.height}));
  };
  if (!is_whole) all.image = shared(crop(all.image->image, region));
  for (size_t i = 0; i < pass.request.controls.size(); ++i)
    all.controls[i] = pass.request.controls[i].image ? part_of(all.controls[i]) : all.image;
  if (pass.request.face && !all.keypoints && !is_whole)
    all.keypoints = shared(draw_keypoints(*all.pose, whole.width, whole.height));
  all.keypoints = pass.request.face ? part_of(all.keypoints) : nullptr;
  all.references.resize(pass.request.references.size());
  all.mask = nullptr;
  all.face = pass.decoded.face;
  all.pose = pass.decoded.pose;
  all.embeddings = pass.decoded.embeddings;
  return all;
}

std::shared_ptr<const DecodedInputs> whole_inputs_for(const Task& pass, const DecodedInputs& all) {
  return std::make_shared<const DecodedInputs>(
      inputs_for(pass, all, {0, 0, all.image->image.width, all.image->image.height}));
}

/// It holds all that the model is shown of the face, whatever its proportions.
Rect around(const Rect& face, const Request& pass, Size picture) {
  const int margin = *pass.mask_padding + 3 * *pass.mask_blur;
  const double stretch = static_cast<double>(std::max(pass.size->width, pass.size->height)) /
                         std::min(pass.size->width, pass.size->height);
  const auto side = static_cast<int>(stretch * (std::max(face.width, face.height) + 2 * margin));
  return face.grown(side - std::min(face.width, face.height)).within(picture);
}

/// Faces may overlap, so only what a pass has changed is taken from it.
void paste_changes(Image& picture, const Image& before, const Image& after, const Rect& region) {
  const int64_t row_bytes = int64_t{3} * region.width;
  for (int64_t y = 0; y < region.height; ++y) {
    uint8_t* row = &picture.rgb[((region.top + y) * picture.width + region.left) * 3];
    for (int64_t i = 0, at = y * row_bytes; i < row_bytes; i += 3, at += 3) {
      if (!std::equal(&after.rgb[at], &after.rgb[at] + 3, &before.rgb[at])) std::copy_n(&after.rgb[at], 3, row + i);
    }
  }
}

}  // namespace

void Postprocessor::run(const std::vector<ImageTask>& images) {
  try {
    for (size_t begin = 0, end = 0; begin < images.size(); begin = end) {
      int64_t pixels = upscaled_pixels(*images[end++].task);
      while (end < std::min(images.size(), begin + kMaxImagesTogether) &&
             (pixels += upscaled_pixels(*images[end].task)) <= kMaxPixelsTogether)
        ++end;
      finish_together(std::span(images).subspan(begin, end - begin));
    }
  } catch (const std::exception&) {
    batch_->fail(std::current_exception());
  }
}

void Postprocessor::finish_together(std::span<const ImageTask> images) {
  pictures_.clear();
  for (const ImageTask& image : images) {
    const Task& task = *image.task;
    pictures_.push_back({image,
                         task.postprocessing ? *task.postprocessing : Postprocessing{.first = image.task},
                         models_.decode(task),
                         {.index = image.index,
                          .request = image.request(),
                          .model = task.model ? task.model->name : "",
                          .notes = task.notes}});
  }
  draw(&Postprocessing::first);
  enlarge(&Postprocessing::hires_enlargement);
  draw(&Postprocessing::hires);
  detail_faces();
  enlarge(&Postprocessing::enlargement);
  redraw_tiles();
}

void Postprocessor::draw(Postprocessing::Pass Postprocessing::* which) {
  std::vector<Part> parts;
  for (Picture& picture : pictures_) {
    const Postprocessing::Pass pass = std::exchange(picture.passes.*which, nullptr);
    if (!pass) continue;
    DecodedInputs first = picture.inputs;
    first.embeddings = pass->decoded.embeddings;
    parts.push_back({&picture, pass, 0,
                     which == &Postprocessing::first ? std::make_shared<const DecodedInputs>(std::move(first))
                                                     : whole_inputs_for(*pass, picture.inputs)});
  }
  run_parts(parts);
  for (Part& part : parts) part.picture->inputs.image = shared(std::move(part.drawn));
  deliver_finished();
}

void Postprocessor::enlarge(std::optional<Postprocessing::Enlargement> Postprocessing::* which) {
  for (size_t round = 0;; ++round) {
    std::vector<Part> parts;
    for (Picture& picture : pictures_) {
      const auto& enlargement = picture.passes.*which;
      if (!enlargement || round >= enlargement->passes.size()) continue;
      parts.push_back({&picture, enlargement->passes[round], 0,
                       std::make_shared<const DecodedInputs>(DecodedInputs{.image = picture.inputs.image})});
    }
    if (parts.empty()) break;
    run_parts(parts);
    for (Part& part : parts) part.picture->inputs.image = shared(std::move(part.drawn));
  }
  for (Picture& picture : pictures_) {
    const auto enlargement = std::exchange(picture.passes.*which, std::nullopt);
    if (!enlargement || enlargement->size == size_of(picture.inputs.image->image)) continue;
    batch_->check();
    picture.inputs.image =
        shared(resize(picture.inputs.image->image, enlargement->size.width, enlargement->size.height));
  }
  deliver_finished();
}

void Postprocessor::detail_faces() {
  std::vector<Part> parts;
  std::vector<Rect> regions;
  for (Picture& picture : pictures_) {
    const Postprocessing::Pass pass = std::exchange(picture.passes.face, nullptr);
    if (!pass) continue;
    const Request& request = picture.result.request;
    const Image& image = picture.inputs.image->image;
    std::vector<Rect> faces = picture.passes.detector->faces(image, *request.detailer_confidence);
    for (Rect& face : faces) face = face.grown(*request.detailer_dilation).within(size_of(image));
    std::erase_if(faces, [](const Rect& face) { return face.width == 0 || face.height == 0; });
    faces.resize(std::min<size_t>(faces.size(), *request.detailer_faces));
    if (faces.empty()) {
      log::warn("{}", picture.result.notes.warnings.emplace_back(
                          formatted("the detailer found no face in the picture of seed {}", picture.task.seed)));
      picture.steps_done += pass->steps;
    }
    for (int i = 0; i < std::ssize(faces); ++i) {
      const Rect region = regions.emplace_back(around(faces[i], pass->request, size_of(image)));
      DecodedInputs inputs = inputs_for(*pass, picture.inputs, region);
      Image mask = filled({region.width, region.height}, 0);
      paste(mask, filled({faces[i].width, faces[i].height}, 255), faces[i].left - region.left,
            faces[i].top - region.top);
      inputs.mask = shared(std::move(mask));
      parts.push_back({&picture, pass, i, std::make_shared<const DecodedInputs>(std::move(inputs)),
                       1.0 / static_cast<double>(faces.size())});
    }
  }
  run_parts(parts);
  for (size_t i = 0; i < parts.size(); ++i) {
    SharedImage& so_far = parts[i].picture->inputs.image;
    Image mended = so_far->image;
    paste_changes(mended, parts[i].inputs->image->image, parts[i].drawn, regions[i]);
    so_far = shared(std::move(mended));
  }
  deliver_finished();
}

void Postprocessor::redraw_tiles() {
  std::vector<Part> parts;
  for (Picture& picture : pictures_) {
    const auto& [tiles, pass] = std::tie(picture.passes.tiles, picture.passes.tile);
    for (int i = 0; tiles && i < tiles->count(); ++i) {
      parts.push_back({&picture, pass, i,
                       std::make_shared<const DecodedInputs>(inputs_for(*pass, picture.inputs, tiles->region(i)))});
    }
  }
  run_parts(parts);
  auto next = parts.begin();
  for (Picture& picture : pictures_) {
    const std::optional<Tiles> tiles = std::exchange(picture.passes.tiles, std::nullopt);
    if (!tiles) continue;
    Image blended = filled(size_of(picture.inputs.image->image), 0);
    for (int i = 0; i < tiles->count(); ++i) tiles->blend(blended, next++->drawn, i);
    picture.passes.tile = nullptr;
    picture.inputs.image = shared(std::move(blended));
  }
  deliver_finished();
}

void Postprocessor::deliver_finished() {
  for (Picture& picture : pictures_) {
    if (picture.is_delivered || !picture.passes.passes().empty() || picture.passes.enlargement) continue;
    picture.is_delivered = true;
    const int steps = picture.task.task->steps;
    batch_->notify(&Callbacks::on_progress, ImageProgress{picture.task.index, steps, steps});
    const auto result = std::make_shared<ImageResult>(std::move(picture.result));
    result->image = std::exchange(picture.inputs, {}).image->image;
    batch_->post(
        [result](Callbacks& callbacks) {
          if (callbacks.on_result) callbacks.on_result(std::move(*result));
        },
        Batch::kResultCost);
  }
}

void Postprocessor::run_parts(std::vector<Part>& parts) {
  batch_->check();
  if (parts.empty()) return;
  std::vector<ImageTask> images;
  for (const Part& part : parts) {
    const ImageTask& whole = part.picture->task;
    images.push_back({static_cast<int>(images.size()), (whole.seed + part.number) & kMaxSeed, part.pass,
                      whole.variation_seed, part.inputs});
  }
  sort_by_plan(images, policy_);
  auto pass = std::make_shared<Batch>(callbacks_for(parts), pass_thread_, batch_,
                                      [&scheduler = scheduler_] { scheduler.wake(); });
  const std::shared_ptr<BatchHandle> handle = pass->handle();
  scheduler_.add(std::move(pass), std::move(images));
  handle->wait();
  batch_->check();
  std::map<Picture*, double> steps;
  for (const Part& part : parts) steps[part.picture] += part.share * part.pass->steps;
  for (const auto& [picture, count] : steps) picture->steps_done += static_cast<int>(std::lround(count));
}

Callbacks Postprocessor::callbacks_for(std::vector<Part>& parts) {
  Callbacks callbacks;
  callbacks.on_plan = [this](const PlanSummary& plan) { batch_->notify(&Callbacks::on_plan, plan); };
  callbacks.on_start = [this, &parts](ImageStarted start) {
    Picture& picture = *parts[start.index].picture;
    start.index = picture.task.index;
    start.request = picture.result.request;
    start.steps = picture.task.task->steps;
    start.amortized_seconds = picture.amortized_seconds += start.amortized_seconds;
    batch_->notify(&Callbacks::on_start, std::move(start));
  };
  callbacks.on_load = [this, &parts](LoadProgress load) {
    load.index = parts[load.index].picture->task.index;
    batch_->notify(&Callbacks::on_load, load);
  };
  callbacks.on_progress = [this, &parts](const ImageProgress& progress) {
    Part& part = parts[progress.index];
    part.done = progress.done;
    double done = part.picture->steps_done;
    for (const Part& each : parts) done += each.picture == part.picture ? each.share * each.done : 0;
    batch_->notify(&Callbacks::on_progress, ImageProgress{part.picture->task.index, static_cast<int>(done),
                                                          part.picture->task.task->steps, progress.preview});
  };
  callbacks.on_result = [&parts](ImageResult own) {
    Part& part = parts[own.index];
    ImageResult& whole = part.picture->result;
    part.drawn = std::move(own.image);
    whole.seconds += own.seconds;
    if (whole.devices.empty()) whole.mesh = own.mesh;
    for (const int device : own.devices) {
      if (std::ranges::count(whole.devices, device) == 0)
        whole.devices.insert(std::ranges::upper_bound(whole.devices, device), device);
    }
    whole.usage.insert(whole.usage.end(), own.usage.begin(), own.usage.end());
  };
  return callbacks;
}

}  // namespace tandem
