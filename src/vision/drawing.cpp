#include "vision/drawing.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

namespace tandem {
namespace {

void fill_row(Image& image, int64_t y, int64_t left, int64_t right, Colour colour) {
  if (y < 0 || y >= image.height) return;
  for (int64_t x = std::max<int64_t>(left, 0); x <= std::min<int64_t>(right, image.width - 1); ++x) {
    std::ranges::copy(colour, &image.rgb[(y * image.width + x) * 3]);
  }
}

/// Slides the ends along the line into the image, first in y and then in x. False where the line misses it.
bool clip_line(const Image& image, Pixel& a, Pixel& b) {
  const auto beyond = [](int64_t p, int64_t q, int size) { return std::max(p, q) < 0 || std::min(p, q) >= size; };
  const auto slide = [](int64_t& along, int64_t& other, int64_t to_along, int64_t to_other, int size) {
    const int64_t inside = std::clamp<int64_t>(along, 0, size - 1);
    if (inside != along) other += (inside - along) * (to_other - other) / (to_along - along);
    along = inside;
  };
  if (beyond(a.x, b.x, image.width) || beyond(a.y, b.y, image.height)) return false;
  slide(a.y, a.x, b.y, b.x, image.height);
  slide(b.y, b.x, a.y, a.x, image.height);
  if (beyond(a.x, b.x, image.width)) return false;
  slide(a.x, a.y, b.x, b.y, image.width);
  slide(b.x, b.y, a.x, a.y, image.width);
  return true;
}

/// Bresenham's line, from left to right, with halves rounded towards its start.
void draw_line(Image& image, Pixel a, Pixel b, Colour colour) {
  if (!clip_line(image, a, b)) return;
  if (a.x > b.x) std::swap(a, b);
  const int64_t run = b.x - a.x;
  const int64_t rise = std::abs(b.y - a.y);
  const int64_t steps = std::max({run, rise, int64_t{1}});
  for (int64_t step = 0; step <= steps; ++step) {
    const auto part = [&](int64_t whole) { return (2 * whole * step + steps - 1) / (2 * steps); };
    const int64_t x = a.x + part(run);
    fill_row(image, b.y > a.y ? a.y + part(rise) : a.y - part(rise), x, x, colour);
  }
}

/// One side of a polygon, followed down from its top corner in 16-bit fixed point.
struct Side {
  static constexpr int64_t kOne = 1 << 16;

  size_t corner;
  size_t direction;
  int64_t x = 0;
  int64_t slope = 0;

  /// Moves on to the edge that leaves row `y` downwards. The two sides share `edges_left`, and false means none is.
  bool reach(const std::vector<Pixel>& corners, int64_t y, size_t& edges_left) {
    while (corners[corner].y <= y) {
      if (edges_left-- == 0) return false;
      x = corners[corner].x * kOne;
      corner = (corner + direction) % corners.size();
      const int64_t rows = corners[corner].y - y;
      if (rows > 0) slope = ((corners[corner].x * kOne - x) * 2 + rows) / (2 * rows);
    }
    return true;
  }

  int64_t column() const { return (x + kOne / 2) >> 16; }
};

void fill_convex(Image& image, const std::vector<Pixel>& corners, Colour colour) {
  Pixel previous = corners.back();
  for (const Pixel corner : corners) draw_line(image, std::exchange(previous, corner), corner, colour);

  const size_t top = std::ranges::min_element(corners, {}, &Pixel::y) - corners.begin();
  Side one{top, 1};
  Side other{top, corners.size() - 1};
  size_t edges_left = corners.size();
  for (int64_t y = corners[top].y; y < image.height; ++y) {
    if (!one.reach(corners, y, edges_left) || !other.reach(corners, y, edges_left)) return;
    fill_row(image, y, std::min(one.column(), other.column()), std::max(one.column(), other.column()), colour);
    one.x += one.slope;
    other.x += other.slope;
  }
}

/// OpenCV's come from a table of floats with seven decimals.
double sine(int degrees) {
  return static_cast<float>(std::round(std::sin(degrees * std::numbers::pi / 180) * 1e7) / 1e7);
}

double cosine(int degrees) { return sine(degrees + 90); }

}  // namespace

void fill_disc(Image& image, Pixel centre, int radius, Colour colour) {
  for (int dy = -radius; dy <= radius; ++dy) {
    const auto dx = static_cast<int>(std::sqrt(radius * radius - dy * dy));
    fill_row(image, centre.y + dy, centre.x - dx, centre.x + dx, colour);
  }
}

void fill_ellipse(Image& image, Pixel centre, int first_radius, int second_radius, int degrees, Colour colour) {
  std::vector<Pixel> corners;
  for (int around = 0; around <= 360; ++around) {
    const double first = first_radius * cosine(around);
    const double second = second_radius * sine(around);
    const Pixel corner{std::lrint(centre.x + first * cosine(degrees) - second * sine(degrees)),
                       std::lrint(centre.y + first * sine(degrees) + second * cosine(degrees))};
    if (corners.empty() || corner != corners.back()) corners.push_back(corner);
  }
  fill_convex(image, corners, colour);
}

}  // namespace tandem
