#include <algorithm>
#include <complex>

#include "vision/bilinear.h"
#include "vision/face.h"
#include "vision/onnx.h"

namespace tandem {
namespace {

constexpr int kDetectorSide = 640;
constexpr int kStrides[] = {8, 16, 32};
constexpr int kAnchors = 2;
constexpr float kMinScore = 0.5F;
constexpr float kMaxOverlap = 0.4F;

constexpr int kRecogniserSide = 112;
constexpr size_t kEmbeddingSize = 512;
/// Where the recogniser expects the keypoints.
constexpr Keypoints kAligned{
    {{38.2946F, 51.6963F}, {73.5318F, 51.5014F}, {56.0252F, 71.7366F}, {41.5493F, 92.3655F}, {70.7299F, 92.2041F}}};

struct Detection {
  float score = 0;
  Point top_left;
  Point bottom_right;
  Keypoints keypoints;
};

/// Scores for each stride, then boxes, then keypoints.
std::vector<size_t> detector_outputs() {
  std::vector<size_t> sizes;
  for (const int each : {1, 4, 10}) {
    for (const int stride : kStrides)
      sizes.push_back(each * kAnchors * (kDetectorSide / stride) * (kDetectorSide / stride));
  }
  return sizes;
}

/// Three planes of a black square, with the image `margin` from its top and left, centred on 0 and divided by `spread`.
std::vector<float> to_planes(const Image& image, int side, int margin, float spread) {
  const auto normalised = [&](float level) { return (level - 127.5F) * (1 / spread); };
  std::vector<float> planes(3 * side * side, normalised(0));
  const uint8_t* source = image.rgb.data();
  for (int y = margin; y < margin + image.height; ++y) {
    for (int x = margin; x < margin + image.width; ++x) {
      for (int channel = 0; channel < 3; ++channel) planes[(channel * side + y) * side + x] = normalised(*source++);
    }
  }
  return planes;
}

/// Every anchor that sees a face, in the photo's pixels. The detector sees the photo inside a border of `margin`.
std::vector<Detection> detect(const OnnxModel& detector, const Image& photo, int margin) {
  const int room = kDetectorSide - 2 * margin;
  const double ratio = static_cast<double>(photo.height) / photo.width;
  const int width = ratio > 1 ? std::max(1, static_cast<int>(room / ratio)) : room;
  const int height = ratio > 1 ? room : std::max(1, static_cast<int>(room * ratio));
  const auto scale = static_cast<float>(static_cast<double>(height) / photo.height);
  const auto outputs = detector.run(to_planes(resize_bilinear(photo, width, height), kDetectorSide, margin, 128));

  std::vector<Detection> found;
  constexpr size_t kLevels = std::size(kStrides);
  for (size_t level = 0; level < kLevels; ++level) {
    const int stride = kStrides[level];
    const int columns = kDetectorSide / stride;
    for (int anchor = 0; anchor < std::ssize(outputs[level]); ++anchor) {
      if (outputs[level][anchor] < kMinScore) continue;
      const int left = anchor / kAnchors % columns * stride - margin;
      const int top = anchor / kAnchors / columns * stride - margin;
      const auto point = [&](float dx, float dy) {
        return Point{(left + dx * stride) / scale, (top + dy * stride) / scale};
      };
      const float* box = &outputs[kLevels + level][4 * anchor];
      const float* offsets = &outputs[2 * kLevels + level][10 * anchor];
      Detection detection{outputs[level][anchor], point(-box[0], -box[1]), point(box[2], box[3])};
      for (int i = 0; i < 5; ++i) detection.keypoints[i] = point(offsets[2 * i], offsets[2 * i + 1]);
      found.push_back(detection);
    }
  }
  return found;
}

/// Intersection over union, of boxes that include their last row and column.
float overlap(const Detection& a, const Detection& b) {
  const auto common = [](const Detection& one, const Detection& other) {
    const auto along = [&](float Point::* axis) {
      const float end = std::min(one.bottom_right.*axis, other.bottom_right.*axis);
      return std::max(0.0F, end - std::max(one.top_left.*axis, other.top_left.*axis) + 1);
    };
    return along(&Point::x) * along(&Point::y);
  };
  return common(a, b) / (common(a, a) + common(b, b) - common(a, b));
}

/// Each face is represented by its best score, and the largest of those wins.
Keypoints largest(std::vector<Detection> candidates) {
  std::ranges::stable_sort(candidates, std::greater(), &Detection::score);
  std::vector<Detection> faces;
  for (const Detection& candidate : candidates) {
    const auto same = [&](const Detection& face) { return overlap(face, candidate) > kMaxOverlap; };
    if (std::ranges::none_of(faces, same)) faces.push_back(candidate);
  }
  const auto area = [](const Detection& face) {
    return (face.bottom_right.x - face.top_left.x) * (face.bottom_right.y - face.top_left.y);
  };
  return std::ranges::max(faces, {}, area).keypoints;
}

/// The least-squares fit of the keypoints onto `kAligned`, which in complex numbers is that of a straight line.
Similarity alignment(const Keypoints& keypoints) {
  using Complex = std::complex<double>;
  const auto mean = [](const Keypoints& points) {
    Complex sum;
    for (const Point point : points) sum += Complex(point.x, point.y);
    return sum / static_cast<double>(points.size());
  };
  Complex covariance;
  double variance = 0;
  for (size_t i = 0; i < keypoints.size(); ++i) {
    const Complex from = Complex(keypoints[i].x, keypoints[i].y) - mean(keypoints);
    covariance += std::conj(from) * (Complex(kAligned[i].x, kAligned[i].y) - mean(kAligned));
    variance += std::norm(from);
  }
  const Complex factor = covariance / variance;
  return {factor, mean(kAligned) - factor * mean(keypoints)};
}

}  // namespace

struct FaceFinder::Models {
  OnnxModel detector;
  OnnxModel recogniser;
};

FaceFinder::FaceFinder(const std::filesystem::path& detector, const std::filesystem::path& recogniser)
    : models_(std::make_shared<Models>(
          OnnxModel(detector, {"the face detector scrfd_10g_bnkps.onnx", kDetectorSide, detector_outputs()}),
          OnnxModel(recogniser, {"the face recogniser glintr100.onnx", kRecogniserSide, {kEmbeddingSize}}))) {}

Face FaceFinder::largest_face(const Image& photo, std::string_view name) const {
  std::vector<Detection> candidates = detect(models_->detector, photo, 0);
  if (candidates.empty()) candidates = detect(models_->detector, photo, kDetectorSide / 4);
  if (candidates.empty()) throw NoFace(name);
  const Keypoints keypoints = largest(std::move(candidates));
  const Image aligned = warp(photo, alignment(keypoints), kRecogniserSide);
  auto outputs = models_->recogniser.run(to_planes(aligned, kRecogniserSide, 0, 127.5F));
  return {std::move(outputs.front()), keypoints, photo.width, photo.height};
}

}  // namespace tandem
