// The passes of an image whose pixels go through more than one graph, in the order in which they run. Each has been
// checked, and needs only its picture.
#pragma once

#include "engine/loading/task.h"
#include "vision/face_detector.h"
#include "vision/tiles.h"

namespace tandem {

struct Postprocessing {
  using Pass = std::shared_ptr<const Task>;

  /// The network's passes, of which Lanczos has none, and then a resize.
  struct Enlargement {
    std::vector<Pass> passes;
    Size size;
  };

  /// Null where the request's own image is kept, as the others are where they were not asked for.
  Pass first;
  std::optional<Enlargement> hires_enlargement;
  Pass hires;
  std::shared_ptr<const FaceDetector> detector;
  Pass face;
  std::optional<Enlargement> enlargement;
  std::optional<Tiles> tiles;
  Pass tile;

  /// Each pass as often as it runs, for a picture that has one face.
  std::vector<Pass> passes() const;
};

/// An upscaler's pass counts as one step.
int steps_of(const Postprocessing& postprocessing);

/// The passes of all these images.
std::vector<ImageTask> all_passes(const std::vector<ImageTask>& images);

/// The requests of those passes, from that of the whole image once it has been resolved. They take a stand-in for the
/// picture, and for a face's mask.
Request first_pass_request(Request whole);
Request hires_request(const Request& whole);
Request face_request(const Request& whole, Size size);
Request tile_request(const Request& whole, Size size);

}  // namespace tandem
