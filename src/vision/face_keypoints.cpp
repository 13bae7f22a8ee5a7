#include <algorithm>
#include <cmath>
#include <numbers>

#include "vision/drawing.h"
#include "vision/face.h"
#include "vision/resize.h"

namespace tandem {
namespace {

constexpr Colour kColours[] = {{255, 0, 0}, {0, 255, 0}, {0, 0, 255}, {255, 255, 0}, {255, 0, 255}};
constexpr int kNose = 2;
constexpr int kStickRadius = 4;
constexpr int kDiscRadius = 10;
/// Far outside any image. It bounds the rows that a stick crosses.
constexpr double kMaxCoordinate = 1 << 20;

Pixel truncated(float x, float y) { return {static_cast<int64_t>(x), static_cast<int64_t>(y)}; }

void draw_stick(Image& image, Point from, Point to, Colour colour) {
  for (uint8_t& channel : colour) channel = channel * 3 / 5;
  const float dx = from.x - to.x;
  const float dy = from.y - to.y;
  const auto radius = static_cast<int>(std::sqrt(dx * dx + dy * dy) / 2);
  const auto degrees = static_cast<int>(std::atan2(double{dy}, double{dx}) * (180 / std::numbers::pi));
  fill_ellipse(image, truncated((from.x + to.x) / 2, (from.y + to.y) / 2), radius, kStickRadius, degrees, colour);
}

}  // namespace

Image draw_keypoints(const Face& face, int width, int height) {
  if (!face.keypoints || face.width < 1 || face.height < 1) throw Error("this face has no keypoints to draw");
  const Box box = cover_box(face.width, face.height, width, height);
  const auto place = [](float at, double begin, double end, int size) {
    return static_cast<float>(std::clamp((at - begin) * size / (end - begin), -kMaxCoordinate, kMaxCoordinate));
  };
  Keypoints points = *face.keypoints;
  for (Point& point : points) {
    point = {place(point.x, box.left, box.right, width), place(point.y, box.top, box.bottom, height)};
  }

  Image image{width, height, std::vector<uint8_t>(int64_t{3} * width * height)};
  for (int i = 0; i < std::ssize(points); ++i) {
    if (i != kNose) draw_stick(image, points[i], points[kNose], kColours[i]);
  }
  for (int i = 0; i < std::ssize(points); ++i) {
    fill_disc(image, truncated(points[i].x, points[i].y), kDiscRadius, kColours[i]);
  }
  return image;
}

}  // namespace tandem
