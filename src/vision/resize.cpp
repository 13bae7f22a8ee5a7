#include "vision/resize.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"

namespace tandem {
namespace {

/// Weights are fixed-point numbers with this many bits of fraction.
constexpr int kBits = 22;
constexpr int32_t kHalf = 1 << (kBits - 1);
constexpr int64_t kRowsAtOnce = 64;

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double response(Filter filter, double x) {
  if (filter == Filter::Lanczos) return -3 <= x && x < 3 ? sinc(x) * sinc(x / 3) : 0;
  x = std::abs(x);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> kBits, 0, 255); }

/// One direction of a resize: `begin` to `end` of the source's `length` pixels become `size`, and of those the middle
/// `kept` are computed. Pillow holds the ends in single precision.
struct Axis {
  int length;
  float begin;
  float end;
  int size;
  int kept = size;
};

/// The run of source pixels that makes one output pixel.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;

  int end() const { return first + static_cast<int>(weights.size()); }
};

std::vector<Taps> taps_of(const Axis& axis, Filter filter) {
  const double step = static_cast<double>(axis.end - axis.begin) / axis.size;
  const double spread = std::max(step, 1.0);
  const double reach = (filter == Filter::Lanczos ? 3 : 2) * spread;
  const int skipped = (axis.size - axis.kept) / 2;
  std::vector<Taps> all(axis.kept);
  std::vector<double> exact;
  for (int i = 0; i < axis.kept; ++i) {
    const double centre = axis.begin + (skipped + i + 0.5) * step;
    // NOLINTBEGIN(bugprone-incorrect-roundings): these are Pillow's roundings.
    all[i].first = std::max(static_cast<int>(centre - reach + 0.5), 0);
    const int end = std::min(static_cast<int>(centre + reach + 0.5), axis.length);
    // NOLINTEND(bugprone-incorrect-roundings)
    exact.clear();
    for (int at = all[i].first; at < end; ++at) exact.push_back(response(filter, (at - centre + 0.5) * (1 / spread)));
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    for (const double weight : exact) all[i].weights.push_back(std::lround(weight / total * (1 << kBits)));
  }
  return all;
}

Image blank(int64_t width, int64_t height) {
  return {static_cast<int>(width), static_cast<int>(height), std::vector<uint8_t>(3 * width * height)};
}

/// Resamples each of the rows from `top` to `bottom`.
Image mix_columns(const Image& image, const std::vector<Taps>& columns, int top, int bottom) {
  Image result = blank(std::ssize(columns), bottom - top);
  parallel_for(result.height, kRowsAtOnce, [&](int64_t begin, int64_t end) {
    uint8_t* target = &result.rgb[begin * result.width * 3];
    for (int64_t y = begin; y < end; ++y) {
      for (const Taps& taps : columns) {
        const uint8_t* source = &image.rgb[((top + y) * image.width + taps.first) * 3];
        int32_t red = kHalf, green = kHalf, blue = kHalf;
        for (const int32_t weight : taps.weights) {
          red += *source++ * weight;
          green += *source++ * weight;
          blue += *source++ * weight;
        }
        for (const int32_t sum : {red, green, blue}) *target++ = to_byte(sum);
      }
    }
  });
  return result;
}

/// `image` starts at row `top` of what the taps count.
Image mix_rows(const Image& image, const std::vector<Taps>& rows, int top) {
  Image result = blank(image.width, std::ssize(rows));
  const int64_t row_bytes = int64_t{3} * image.width;
  parallel_for(result.height, kRowsAtOnce, [&](int64_t begin, int64_t end) {
    std::vector<int32_t> sums;
    for (int64_t y = begin; y < end; ++y) {
      sums.assign(row_bytes, kHalf);
      const uint8_t* source = &image.rgb[(rows[y].first - top) * row_bytes];
      for (const int32_t weight : rows[y].weights) {
        for (int32_t& sum : sums) sum += *source++ * weight;
      }
      std::ranges::transform(sums, &result.rgb[y * row_bytes], to_byte);
    }
  });
  return result;
}

Image resample(const Image& image, const Axis& across, const Axis& down, Filter filter) {
  const std::vector<Taps> columns = taps_of(across, filter);
  const std::vector<Taps> rows = taps_of(down, filter);
  // Each pass rounds to bytes, so their order shows. This is Pillow 13's, which keeps the image between them small.
  if (const int rows_lost = image.height - down.size; rows_lost > std::max(0, 2 * (image.width - across.size))) {
    return mix_columns(mix_rows(image, rows, 0), columns, 0, down.kept);
  }
  const int top = rows.front().first;
  return mix_rows(mix_columns(image, columns, top, rows.back().end()), rows, top);
}

void check_sizes(const Image& image, int width, int height) {
  if (std::min({image.width, image.height, width, height}) < 1) {
    throw Error("cannot resize a {}x{} image to {}x{}", image.width, image.height, width, height);
  }
}

Axis whole(int length, int size, int kept) { return {length, 0, static_cast<float>(length), size, kept}; }

}  // namespace

Image resize(const Image& image, int width, int height, Filter filter) {
  check_sizes(image, width, height);
  if (width == image.width && height == image.height) return image;
  return resample(image, whole(image.width, width, width), whole(image.height, height, height), filter);
}

Box cover_box(int from_width, int from_height, int width, int height) {
  const double ratio = static_cast<double>(width) / height;
  const int64_t excess = int64_t{from_width} * height - int64_t{width} * from_height;
  const double kept_width = excess > 0 ? ratio * from_height : from_width;
  const double kept_height = excess < 0 ? from_width / ratio : from_height;
  const double left = (from_width - kept_width) / 2;
  const double top = (from_height - kept_height) / 2;
  return {left, top, left + kept_width, top + kept_height};
}

Image cover(const Image& image, int width, int height) {
  check_sizes(image, width, height);
  if (width == image.width && height == image.height) return image;
  return resize(image, cover_box(image.width, image.height, width, height), width, height);
}

Image resize(const Image& image, const Box& box, int width, int height) {
  check_sizes(image, width, height);
  const Axis across{image.width, static_cast<float>(box.left), static_cast<float>(box.right), width};
  const Axis down{image.height, static_cast<float>(box.top), static_cast<float>(box.bottom), height};
  return resample(image, across, down, Filter::Lanczos);
}

Image clip_crop(const Image& image, int side) {
  check_sizes(image, side, side);
  const int shorter = std::min(image.width, image.height);
  const auto axis = [&](int length) { return whole(length, int64_t{side} * length / shorter, side); };
  return resample(image, axis(image.width), axis(image.height), Filter::Bicubic);
}

}  // namespace tandem
