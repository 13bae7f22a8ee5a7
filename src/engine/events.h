// What an Engine tells its caller about a batch. An `index` is an image's place in that batch.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <set>

#include "formats/image/image.h"
#include "plan/plan.h"
#include "request/a1111/parameters.h"

namespace tandem {

struct PlanSummary;

/// Devices have taken an image, and may still have to load its weights. After running out of memory it comes again.
struct ImageStarted {
  int index = 0;
  /// With every default filled in.
  Request request;
  /// Those that will run: fewer than the request's for img2img, and more with a hires pass.
  int steps = 0;
  std::vector<int> devices;
  /// On each of them.
  std::vector<int64_t> planned_bytes;
  double predicted_seconds = 0;
  /// Its share of the batch's predicted time, which is less where images are made side by side.
  double amortized_seconds = 0;
};

struct LoadProgress {
  /// Of the image that the weights are loaded for.
  int index = 0;
  int64_t bytes = 0;
  int64_t total_bytes = 0;
  /// The kernels are compiled too, and the image begins.
  bool is_ready = false;
};

struct ImageProgress {
  int index = 0;
  int done = 0;
  int steps = 0;
  /// A small, rough picture from the latents, where previews were asked for.
  std::optional<Image> preview;
};

/// What a user should know of an image beside its request.
struct Notes {
  std::vector<std::string> warnings;
  /// The commit of each model or network that came from the hub, by its repository.
  std::map<std::string, std::string> revisions;
  /// Of an image that was only enlarged: the settings that its own file had.
  std::string source_parameters;
};

struct Usage {
  DevicePlan planned;
  /// The arena, as the device counts it, and the context.
  int64_t peak_bytes = 0;
  /// Those of `DeviceInfo::kernels` that the plan runs there.
  std::set<std::string> kernels;
};

struct ImageResult {
  int index = 0;
  /// With every default filled in.
  Request request;
  /// Its short name.
  std::string model;
  Image image;
  std::vector<int> devices;
  std::vector<Usage> usage;
  /// On its devices. Of an image with several passes, faces or tiles, the sum of theirs.
  double seconds = 0;
  Notes notes;
  Mesh mesh;

  /// A1111's text for its file.
  std::string parameters() const { return a1111_parameters(request, model, notes.source_parameters); }
};

/// All are optional. An engine calls them one at a time, on a thread that feeds no device. One that throws fails its
/// batch. They must not wait for a batch, nor submit one while the engine is being destroyed.
struct Callbacks {
  /// Every request has been checked, and they come to so many steps.
  std::function<void(int64_t steps)> on_accept;
  /// The devices are arranged for the next images.
  std::function<void(const PlanSummary&)> on_plan;
  std::function<void(const ImageStarted&)> on_start;
  std::function<void(const LoadProgress&)> on_load;
  std::function<void(const ImageProgress&)> on_progress;
  /// In any order. An image that was finished comes even if its batch has failed.
  std::function<void(ImageResult)> on_result;
  /// The last call, with the batch's first error or null.
  std::function<void(std::exception_ptr)> on_end;
};

}  // namespace tandem
