// Where the faces of a picture are, by OpenCV's network YuNet.
#pragma once

#include <filesystem>

#include "vision/onnx.h"
#include "vision/rect.h"

namespace tandem {

/// Making one loads ONNX Runtime. Any number of threads may then use it.
class FaceDetector {
 public:
  /// The file is face_detection_yunet_2023mar.onnx. A damaged or wrong one is an InputError.
  explicit FaceDetector(const std::filesystem::path& file);

  /// The largest first. A box may reach past the picture.
  std::vector<Rect> faces(const Image& picture, double least_score) const;

 private:
  OnnxModel network_;
};

}  // namespace tandem
