#include "pipeline/upscaling.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "pipeline/pipeline.h"

namespace tandem {
namespace {

constexpr int64_t kColours = 3;
constexpr int64_t kRowsAtOnce = 16;

Shape input_shape(const UpscalerConfig& config, Size size) {
  const int64_t side = config.input_patch;
  return {1, ceil_div(size.height, side), ceil_div(size.width, side), kColours * side * side};
}

int64_t reflected(int64_t position, int64_t length) {
  return position < length ? position : std::max<int64_t>(0, 2 * (length - 1) - position);
}

uint8_t to_level(float value) {
  constexpr float kRounder = 0x1p23F;  // Adding it leaves no bits for a fraction, which rounds to nearest even.
  return static_cast<uint8_t>(std::min(1.0F, std::max(0.0F, value)) * 255 + kRounder - kRounder);
}

/// One row of a compact network's output gives `side` rows of the result.
void add_squares(std::span<const float> values, const uint8_t* pixels, int64_t side, uint8_t* rows) {
  const int64_t width = std::ssize(values) / (kColours * side * side);
  auto value = values.begin();
  for (int64_t i = 0; i < width * kColours; ++i) {
    const float own = static_cast<float>(pixels[i]) / 255;
    uint8_t* corner = rows + i / kColours * side * kColours + i % kColours;
    for (int64_t y = 0; y < side; ++y) {
      for (int64_t x = 0; x < side; ++x) corner[(y * width * side + x) * kColours] = to_level(*value++ + own);
    }
  }
}

}  // namespace

Graph build_upscaling(const UpscalerConfig& config, Precision precision, Size size) {
  Builder builder;
  builder.begin_stage({.name = "upscale", .single_site = true});
  const Value pixels = builder.input("pixels", DType::F32, input_shape(config, size));
  builder.output(std::string(kImageOutput), upscaler(builder.component(kUpscaler, precision), config, pixels));
  return builder.finish();
}

void write_upscaling_input(const UpscalerConfig& config, const Image& picture, std::span<std::byte> target) {
  const Shape shape = input_shape(config, {picture.width, picture.height});
  const int64_t side = config.input_patch;
  parallel_for(shape[1], kRowsAtOnce, [&](int64_t begin, int64_t end) {
    float* value = reinterpret_cast<float*>(target.data()) + begin * shape[2] * shape[3];
    for (int64_t square = begin * shape[2]; square < end * shape[2]; ++square) {
      const int64_t top = square / shape[2] * side;
      const int64_t left = square % shape[2] * side;
      for (int64_t colour = 0; colour < kColours; ++colour) {
        for (int64_t y = top; y < top + side; ++y) {
          const uint8_t* row = &picture.rgb[reflected(y, picture.height) * picture.width * kColours + colour];
          for (int64_t x = left; x < left + side; ++x)
            *value++ = static_cast<float>(row[reflected(x, picture.width) * kColours]) / 255;
        }
      }
    }
  });
}

Image read_upscaled(const UpscalerConfig& config, const Image& picture, const Tensor& output,
                    std::span<const std::byte> data) {
  Image result{picture.width * config.scale, picture.height * config.scale};
  const int64_t row_bytes = kColours * result.width;
  result.rgb.resize(row_bytes * result.height);
  const int64_t side = config.output_patch();
  const int64_t row_values = output.shape[2] * output.shape[3];
  parallel_for(result.height / side, kRowsAtOnce, [&](int64_t begin, int64_t end) {
    std::vector<float> values(row_values);
    for (int64_t y = begin; y < end; ++y) {
      convert(&data[y * row_values * size_of(output.dtype)], output.dtype, values.data(), DType::F32, row_values);
      if (std::ranges::count_if(values, [](float value) { return std::isfinite(value); }) < row_values) {
        throw Error(
            "the upscaler gave values that are not finite: it overflowed, or its weights are damaged; try --precision "
            "fp32");
      }
      uint8_t* rows = &result.rgb[y * side * row_bytes];
      if (config.is_compact) {
        add_squares(values, &picture.rgb[y * picture.width * kColours], side, rows);
      } else {
        std::transform(values.begin(), values.begin() + row_bytes, rows, [](float value) { return to_level(value); });
      }
    }
  });
  return result;
}

}  // namespace tandem
