#include "vision/face_detector.h"

#include <algorithm>
#include <cmath>

#include "vision/resize.h"

namespace tandem {
namespace {

constexpr int kSide = 640;
constexpr std::array kStrides = {8, 16, 32};
constexpr double kMaxOverlap = 0.3;
/// It knows faces of up to about 300 pixels, so it also looks at the picture in this much of its square.
constexpr int kDistantSide = 224;

struct Detection {
  double score = 0;
  Box box;
};

/// For each stride the scores of a face, then those of any object, then boxes, then keypoints.
std::vector<size_t> output_sizes() {
  std::vector<size_t> sizes;
  for (const int each : {1, 1, 4, 10}) {
    for (const int stride : kStrides) sizes.push_back(each * (kSide / stride) * (kSide / stride));
  }
  return sizes;
}

/// Blue, green and red from 0 to 255, in the top left corner of a black square.
std::vector<float> to_planes(const Image& image) {
  std::vector<float> planes(3 * kSide * kSide);
  const uint8_t* source = image.rgb.data();
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      for (int plane = 2; plane >= 0; --plane) planes[(plane * kSide + y) * kSide + x] = *source++;
    }
  }
  return planes;
}

void detect(const OnnxModel& network, const Image& picture, int side, double least_score,
            std::vector<Detection>& found) {
  const double scale = static_cast<double>(std::max(picture.width, picture.height)) / side;
  const auto fitted = [&](int length) { return std::clamp(static_cast<int>(std::lround(length / scale)), 1, side); };
  const auto outputs = network.run(to_planes(resize(picture, fitted(picture.width), fitted(picture.height))));
  for (size_t level = 0; level < kStrides.size(); ++level) {
    const int columns = kSide / kStrides.at(level);
    const double unit = kStrides.at(level) * scale;
    for (int cell = 0; cell < columns * columns; ++cell) {
      const auto chance = [&](size_t kind) {
        return std::clamp(outputs[kind * kStrides.size() + level][cell], 0.0F, 1.0F);
      };
      const double score = std::sqrt(chance(0) * chance(1));
      if (score < least_score) continue;
      const auto value = [&](int index) {
        return std::clamp<double>(outputs[2 * kStrides.size() + level][4 * cell + index], -columns, columns);
      };
      const std::div_t place = std::div(cell, columns);
      const double x = (place.rem + value(0)) * unit;
      const double y = (place.quot + value(1)) * unit;
      const auto half = [&](int index) { return std::min<double>(std::exp(value(index)), columns) * unit / 2; };
      found.push_back({score, {x - half(2), y - half(3), x + half(2), y + half(3)}});
    }
  }
}

double common_area(const Box& a, const Box& b) {
  return std::max(0.0, std::min(a.right, b.right) - std::max(a.left, b.left)) *
         std::max(0.0, std::min(a.bottom, b.bottom) - std::max(a.top, b.top));
}

double area(const Box& box) { return common_area(box, box); }

}  // namespace

FaceDetector::FaceDetector(const std::filesystem::path& file)
    : network_(file, {"the face detector face_detection_yunet_2023mar.onnx", kSide, output_sizes()}) {}

std::vector<Rect> FaceDetector::faces(const Image& picture, double least_score) const {
  std::vector<Detection> candidates;
  for (const int side : {kSide, kDistantSide}) {
    const auto earlier = std::ssize(candidates);
    detect(network_, picture, side, least_score, candidates);
    std::ranges::stable_sort(candidates.begin() + earlier, candidates.end(), std::greater(), &Detection::score);
  }
  std::vector<Box> kept;
  for (const auto& [score, box] : candidates) {
    const auto is_the_same = [&](const Box& other) {
      return common_area(box, other) > kMaxOverlap * (area(box) + area(other) - common_area(box, other));
    };
    if (std::ranges::none_of(kept, is_the_same)) kept.push_back(box);
  }
  std::ranges::stable_sort(kept, std::greater(), area);
  std::vector<Rect> regions;
  const auto pixel = [](double position) { return static_cast<int>(std::lround(position)); };
  for (const Box& box : kept)
    regions.push_back(
        {pixel(box.left), pixel(box.top), pixel(box.right) - pixel(box.left), pixel(box.bottom) - pixel(box.top)});
  return regions;
}

}  // namespace tandem
