// Every weight passes through these loops while a model loads, so they have no branches and the compiler widens them.
#include "base/quantised.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

namespace tandem {
namespace {

constexpr uint32_t kMagnitude = 0x7fffffff;
/// E4M3 has 20 fewer bits of fraction than fp32, and its exponent's bias is less by 120.
constexpr int kShift = 20;
constexpr uint32_t kBiasGap = 120U << 23;
constexpr float kMinNormalFp8 = 0x1p-6F;
constexpr float kMinFp8 = 0x1p-9F;

/// Adding it to a much smaller number rounds that to a multiple of `step`, which is then in the sum's last bits.
constexpr float rounder(float step) { return step * 0x1.8p23F; }

uint8_t to_fp8(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & kMagnitude;
  const uint32_t normal = (magnitude - kBiasGap + (1U << (kShift - 1)) - 1 + (magnitude >> kShift & 1)) >> kShift;
  const auto small = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + rounder(kMinFp8));
  return (magnitude < std::bit_cast<uint32_t>(kMinNormalFp8) ? small : normal) | (bits >> 24 & 0x80);
}

}  // namespace

float from_fp8(uint8_t code) {
  const uint32_t magnitude = code & 0x7f;
  const auto normal = std::bit_cast<float>((magnitude << kShift) + kBiasGap);
  const float value = magnitude < 8 ? static_cast<float>(magnitude) * kMinFp8 : normal;
  return code < 0x80 ? value : -value;
}

void rotate(std::span<float> values) {
  const auto group = static_cast<size_t>(rotation_group(std::ssize(values)));
  for (size_t stride = 1; stride < group; stride *= 4) {
    for (size_t first = 0; first < values.size(); first += 4 * stride) {
      for (float* x = &values[first]; x < &values[first + stride]; ++x) {
        const float half_sum = (x[0] + x[stride] + x[2 * stride] + x[3 * stride]) / 2;
        const std::array before = {x[0], x[stride], x[2 * stride], x[3 * stride]};
        for (size_t i = 0; i < before.size(); ++i) x[i * stride] = half_sum - before[3 - i];
      }
    }
  }
}

void quantise_row(std::span<const float> values, DType dtype, std::byte* row) {
  std::vector<float> rotated;
  if (dtype == DType::R8) {
    rotated.assign(values.begin(), values.end());
    rotate(rotated);
    values = rotated;
  }
  // As integers, magnitudes keep their order and a NaN is above them all, so it reaches the scale.
  int32_t most = 0;
  for (const float value : values) most = std::max<int32_t>(most, std::bit_cast<int32_t>(value) & kMagnitude);
  const float largest = dtype == DType::F8 ? kMaxFp8 : kMaxInt8;
  const float scale = std::bit_cast<float>(most) / largest;
  const float factor = std::isnormal(scale) ? 1 / scale : 0;

  auto* __restrict codes = reinterpret_cast<uint8_t*>(row);
  if (dtype == DType::F8) {
    for (size_t i = 0; i < values.size(); ++i) codes[i] = to_fp8(values[i] * factor);
  } else {
    for (size_t i = 0; i < values.size(); ++i) codes[i] = std::bit_cast<uint32_t>(values[i] * factor + rounder(1));
  }
  std::memset(row + values.size(), 0, tail_bytes(dtype));
  std::memcpy(row + values.size(), &scale, sizeof(scale));
}

void dequantise_row(const std::byte* row, DType dtype, std::span<float> values) {
  float scale = 0;
  std::memcpy(&scale, row + values.size(), sizeof(scale));
  if (dtype == DType::F8) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = scale * from_fp8(static_cast<uint8_t>(row[i]));
  } else {
    for (size_t i = 0; i < values.size(); ++i) values[i] = scale * static_cast<float>(static_cast<int8_t>(row[i]));
  }
  if (dtype == DType::R8) rotate(values);
}

}  // namespace tandem
