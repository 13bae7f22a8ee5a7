#include "engine/pixels.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"

namespace tandem {

Image to_image(const Tensor& tensor, std::span<const std::byte> data) {
  constexpr int64_t kBlock = 4096;
  constexpr float kRounder = 0x1p23F;  // Adding it leaves no bits for a fraction, which rounds to nearest even.
  const int64_t count = tensor.shape.elements();
  Image image{static_cast<int>(tensor.shape[2]), static_cast<int>(tensor.shape[1]), std::vector<uint8_t>(count)};
  std::array<float, kBlock> values{};
  bool finite = true;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t size = std::min(kBlock, count - first);
    convert(data.data() + first * size_of(tensor.dtype), tensor.dtype, values.data(), DType::F32, size);
    for (int64_t i = 0; i < size; ++i) {
      finite &= std::isfinite(values[i]);
      const float level = std::min(1.0F, std::max(0.0F, values[i] / 2 + 0.5F)) * 255;
      image.rgb[first + i] = static_cast<uint8_t>(level + kRounder - kRounder);
    }
  }
  if (!finite) {
    throw Error(
        "the image has values that are not finite: the model overflowed, or its weights are damaged; if it ran "
        "in fp16, try --precision bf16 or fp32");
  }
  return image;
}

}  // namespace tandem
