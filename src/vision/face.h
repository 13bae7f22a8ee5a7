// A face as InstantID wants it: who it is, and where. It is found as insightface finds it with antelopev2's models.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "formats/image/image.h"

namespace tandem {

struct Point {
  float x = 0;
  float y = 0;
};

/// The eyes, the nose and the corners of the mouth, each pair from left to right in the photo.
using Keypoints = std::array<Point, 5>;

struct Face {
  /// Not normalised.
  std::vector<float> embedding;
  std::optional<Keypoints> keypoints;
  /// Of the photo that the keypoints are in.
  int width = 0;
  int height = 0;
};

class NoFace : public InputError {
 public:
  explicit NoFace(std::string_view photo)
      : InputError("{}: no face was found; use a photo that shows a whole face, upright and from the front", photo) {}
};

/// Making one loads ONNX Runtime. Any number of threads may then use it.
class FaceFinder {
 public:
  /// The files are scrfd_10g_bnkps.onnx and glintr100.onnx. A missing, damaged or wrong one is an InputError.
  FaceFinder(const std::filesystem::path& detector, const std::filesystem::path& recogniser);

  /// A face that fills the photo is too large for the detector, so it looks again with a border before it throws
  /// NoFace. Keypoints are always in the photo's own pixels.
  Face largest_face(const Image& photo, std::string_view name) const;

 private:
  struct Models;
  std::shared_ptr<const Models> models_;
};

/// A ready face: {"embedding": [...], "keypoints": [[x, y] x 5], "size": [width, height]}. The last two may both be
/// left out. `name` is for errors.
Face parse_face(std::string_view json, std::string_view name);
std::string to_json(const Face& face);

/// The image for InstantID's ControlNet, with the points where `cover` would take them. The face must have keypoints.
Image draw_keypoints(const Face& face, int width, int height);

}  // namespace tandem
