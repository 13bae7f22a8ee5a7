#include "vision/canny.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

namespace tandem {
namespace {

struct Gradient {
  int16_t x = 0;
  int16_t y = 0;

  int magnitude() const { return std::abs(x) + std::abs(y); }
};

enum class Mark : uint8_t { None, Weak, Edge };

/// Sobel's operator on the channel where it is strongest, with the border repeated.
Gradient gradient_at(const Image& image, int x, int y) {
  Gradient strongest;
  for (int channel = 0; channel < 3; ++channel) {
    const auto at = [&](int dx, int dy) -> int {
      const int64_t row = std::clamp(y + dy, 0, image.height - 1);
      return image.rgb[(row * image.width + std::clamp(x + dx, 0, image.width - 1)) * 3 + channel];
    };
    const int falling = at(1, 1) - at(-1, -1);
    const int rising = at(1, -1) - at(-1, 1);
    const Gradient gradient{static_cast<int16_t>(falling + rising + 2 * (at(1, 0) - at(-1, 0))),
                            static_cast<int16_t>(falling - rising + 2 * (at(0, 1) - at(0, -1)))};
    if (gradient.magnitude() > strongest.magnitude()) strongest = gradient;
  }
  return strongest;
}

/// Whether it is stronger than its two neighbours across the edge. Ties fall as they do in OpenCV.
bool is_ridge(const Gradient* gradient, int64_t stride) {
  constexpr int kOne = 1 << 15;
  constexpr int kTan22 = 13573;  // Of 22.5 degrees. That of 67.5 is two more.
  const int magnitude = gradient->magnitude();
  const int run = std::abs(gradient->x);
  const int rise = std::abs(gradient->y) * kOne;
  const auto above = [&](int64_t offset) { return magnitude > gradient[offset].magnitude(); };
  const auto not_below = [&](int64_t offset) { return magnitude >= gradient[offset].magnitude(); };
  if (rise < run * kTan22) return above(-1) && not_below(1);
  if (rise > run * (kTan22 + 2 * kOne)) return above(-stride) && not_below(stride);
  const int64_t diagonal = stride + ((gradient->x < 0) != (gradient->y < 0) ? -1 : 1);
  return above(-diagonal) && above(diagonal);
}

}  // namespace

Image canny(const Image& image, int low, int high) {
  if (low > high) std::swap(low, high);
  // A frame of one empty pixel gives every pixel eight neighbours.
  const int64_t stride = image.width + 2;
  const auto framed = [&](int x, int y) { return (y + 1) * stride + x + 1; };
  std::vector<Gradient> gradients(stride * (image.height + 2));
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) gradients[framed(x, y)] = gradient_at(image, x, y);
  }

  std::vector<Mark> marks(gradients.size(), Mark::None);
  std::vector<int64_t> frontier;
  for (int y = 0; y < image.height; ++y) {
    for (int64_t at = framed(0, y); at < framed(image.width, y); ++at) {
      const int magnitude = gradients[at].magnitude();
      if (magnitude <= low || !is_ridge(&gradients[at], stride)) continue;
      marks[at] = magnitude > high ? Mark::Edge : Mark::Weak;
      if (marks[at] == Mark::Edge) frontier.push_back(at);
    }
  }

  while (!frontier.empty()) {
    const int64_t centre = frontier.back();
    frontier.pop_back();
    for (const int64_t row : {centre - stride, centre, centre + stride}) {
      for (const int64_t at : {row - 1, row, row + 1}) {
        if (marks[at] != Mark::Weak) continue;
        marks[at] = Mark::Edge;
        frontier.push_back(at);
      }
    }
  }

  Image edges{image.width, image.height};
  edges.rgb.reserve(image.rgb.size());
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      edges.rgb.insert(edges.rgb.end(), 3, marks[framed(x, y)] == Mark::Edge ? 255 : 0);
    }
  }
  return edges;
}

}  // namespace tandem
