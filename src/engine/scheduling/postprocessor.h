// Takes the images of a batch through their passes: drawing, a hires pass through pixels, faces, upscaling and a tiled
// redraw. Each pass of several images is one batch of the scheduler's, so faces and tiles spread over the devices as
// images do.
#pragma once

#include "engine/loading/postprocessing.h"
#include "engine/scheduling/scheduler.h"

namespace tandem {

class Postprocessor {
 public:
  /// `pass_thread` runs the callbacks of the passes. It is not the batch's own, to which those post.
  Postprocessor(std::shared_ptr<Batch> batch, ModelCache& models, Scheduler& scheduler, SerialQueue& pass_thread,
                Policy policy)
      : batch_(std::move(batch)),
        models_(models),
        scheduler_(scheduler),
        pass_thread_(pass_thread),
        policy_(std::move(policy)) {}

  /// Returns when all have been handed to the batch, or it has failed.
  void run(const std::vector<ImageTask>& images);

 private:
  /// An image on its way.
  struct Picture {
    ImageTask task;
    Postprocessing passes;
    /// The request's own, with the picture so far as the image.
    DecodedInputs inputs;
    ImageResult result;
    int steps_done = 0;
    double amortized_seconds = 0;
    bool is_delivered = false;
  };
  /// One run of a pass, over a picture or a part of it.
  struct Part {
    Picture* picture = nullptr;
    Postprocessing::Pass pass;
    /// Added to the seed.
    int number = 0;
    std::shared_ptr<const DecodedInputs> inputs;
    /// It counts as so much of its pass's steps.
    double share = 1;
    int done = 0;
    Image drawn;
  };

  void finish_together(std::span<const ImageTask> images);
  void draw(Postprocessing::Pass Postprocessing::* which);
  void enlarge(std::optional<Postprocessing::Enlargement> Postprocessing::* which);
  void detail_faces();
  void redraw_tiles();
  void deliver_finished();

  void run_parts(std::vector<Part>& parts);
  Callbacks callbacks_for(std::vector<Part>& parts);

  std::shared_ptr<Batch> batch_;
  ModelCache& models_;
  Scheduler& scheduler_;
  SerialQueue& pass_thread_;
  Policy policy_;
  std::vector<Picture> pictures_;
};

}  // namespace tandem
