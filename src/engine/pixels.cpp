#include "engine/pixels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace tandem {

Image to_image(const Tensor& tensor, std::span<const std::byte> data) {
  constexpr int64_t kBlock = 4096;
  constexpr float kRounder = 0x1p23F;  // Adding it leaves no bits for a fraction, which rounds to nearest even.
  const int64_t count = tensor.shape.elements();
  Image image{static_cast<int>(tensor.shape[2]), static_cast<int>(tensor.shape[1]), std::vector<uint8_t>(count)};
  std::array<float, kBlock> values{};
  int faults = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t size = std::min(kBlock, count - first);
    convert(data.data() + first * size_of(tensor.dtype), tensor.dtype, values.data(), DType::F32, size);
    uint8_t* levels = &image.rgb[first];
    for (int64_t i = 0; i < size; ++i) {
      faults |= std::isfinite(values[i]) ? 0 : 1;
      const float level = std::min(1.0F, std::max(0.0F, values[i] / 2 + 0.5F)) * 255;
      levels[i] = static_cast<uint8_t>(level + kRounder - kRounder);
    }
  }
  if (faults != 0) {
    throw Error(
        "the image has values that are not finite: the model overflowed, or its weights are damaged; if it ran "
        "in fp16, try --precision bf16 or fp32");
  }
  return image;
}

Image to_preview(const Tensor& tensor, std::span<const std::byte> data, const VaeConfig& vae) {
  constexpr int64_t kMaxSide = 128;
  const int64_t channels = std::ssize(vae.latent_colours) / 3 - 1;
  const Shape& shape = tensor.shape;
  const int64_t stride = ceil_div(std::max(shape[1], shape[2]), kMaxSide);
  Image image{static_cast<int>(ceil_div(shape[2], stride)), static_cast<int>(ceil_div(shape[1], stride))};
  const auto* latents = reinterpret_cast<const float*>(data.data());
  for (int64_t y = 0; y < shape[1]; y += stride) {
    for (int64_t x = 0; x < shape[2]; x += stride) {
      const float* latent = latents + (y * shape[2] + x) * shape[3];
      for (size_t row = 0; row < vae.latent_colours.size(); row += channels + 1) {
        const float* factors = &vae.latent_colours[row];
        const float value =
            std::inner_product(latent, latent + std::min(shape[3], channels), factors, factors[channels]);
        image.rgb.push_back(static_cast<uint8_t>(std::min(1.0F, std::max(0.0F, value / 2 + 0.5F)) * 255));
      }
    }
  }
  return image;
}

}  // namespace tandem
