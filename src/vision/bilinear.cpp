#include "vision/bilinear.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace tandem {
namespace {

/// Two neighbours, and their weights out of 2048.
struct Blend {
  int64_t at[2];
  int weight[2];
};

Blend blend_at(int index, int length, int size) {
  const auto position = static_cast<float>((index + 0.5) * (1 / (static_cast<double>(size) / length)) - 0.5);
  const auto first = static_cast<int>(std::floor(position));
  const float fraction = position - first;
  return {{std::clamp(first, 0, length - 1), std::clamp(first + 1, 0, length - 1)},
          {static_cast<int>(std::lrint((1 - fraction) * 2048)), static_cast<int>(std::lrint(fraction * 2048))}};
}

float sample(const Image& image, float x, float y, int channel) {
  const bool is_near = x > -1 && x < image.width && y > -1 && y < image.height;  // Never for NaN.
  if (!is_near) return 0;
  const auto left = static_cast<int64_t>(std::floor(x));
  const auto top = static_cast<int64_t>(std::floor(y));
  const auto at = [&](int64_t column, int64_t row) -> float {
    const bool inside = column >= 0 && column < image.width && row >= 0 && row < image.height;
    return inside ? image.rgb[(row * image.width + column) * 3 + channel] : 0;
  };
  const auto mix = [](float from, float to, float share) { return std::fma(share, to - from, from); };
  const auto along = [&](int64_t row) { return mix(at(left, row), at(left + 1, row), x - left); };
  return mix(along(top), along(top + 1), y - top);
}

}  // namespace

Image resize_bilinear(const Image& image, int width, int height) {
  std::vector<Blend> columns;
  for (int x = 0; x < width; ++x) columns.push_back(blend_at(x, image.width, width));
  Image result{width, height};
  for (int y = 0; y < height; ++y) {
    const Blend rows = blend_at(y, image.height, height);
    for (const Blend& column : columns) {
      for (int channel = 0; channel < 3; ++channel) {
        int quarters = 0;
        for (int i = 0; i < 2; ++i) {
          const uint8_t* row = &image.rgb[rows.at[i] * image.width * 3 + channel];
          const int mixed = row[column.at[0] * 3] * column.weight[0] + row[column.at[1] * 3] * column.weight[1];
          quarters += (mixed >> 4) * rows.weight[i] >> 16;
        }
        result.rgb.push_back((quarters + 2) >> 2);
      }
    }
  }
  return result;
}

Image warp(const Image& image, const Similarity& forward, int side) {
  Image result{side, side};
  for (int y = 0; y < side; ++y) {
    for (int x = 0; x < side; ++x) {
      const std::complex<float> source((std::complex<double>(x, y) - forward.shift) / forward.factor);
      for (int channel = 0; channel < 3; ++channel) {
        result.rgb.push_back(std::lrint(sample(image, source.real(), source.imag(), channel)));
      }
    }
  }
  return result;
}

}  // namespace tandem
