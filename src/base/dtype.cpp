#include "base/dtype.h"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>

#include "base/error.h"

namespace tandem {
namespace {

// The two F16C loops return how many elements they did, and leave the tail to the scalar code.
[[gnu::target("avx,f16c")]] int64_t widen_f16c(const uint16_t* source, float* target, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(target + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source + i))));
  }
  return i;
}

[[gnu::target("avx,f16c")]] int64_t narrow_f16c(const float* source, uint16_t* target, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(source + i), _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}

uint16_t round_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

void widen(const uint16_t* source, DType from, float* target, int64_t count) {
  if (from == DType::BF16) {
    for (int64_t i = 0; i < count; ++i) target[i] = std::bit_cast<float>(uint32_t{source[i]} << 16);
    return;
  }
  int64_t i = __builtin_cpu_supports("f16c") ? widen_f16c(source, target, count) : 0;
  for (; i < count; ++i) target[i] = std::bit_cast<_Float16>(source[i]);
}

void narrow(const float* source, uint16_t* target, DType to, int64_t count) {
  if (to == DType::BF16) {
    for (int64_t i = 0; i < count; ++i) target[i] = round_to_bf16(source[i]);
    return;
  }
  int64_t i = __builtin_cpu_supports("f16c") ? narrow_f16c(source, target, count) : 0;
  for (; i < count; ++i) target[i] = std::bit_cast<uint16_t>(static_cast<_Float16>(source[i]));
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"fp32", "fp16", "bf16", "int32", "fp8", "int8", "rotated-int8"};
  return kNames.at(static_cast<size_t>(dtype));
}

void convert(const void* source, DType from, void* target, DType to, int64_t count) {
  const auto* narrow_source = static_cast<const uint16_t*>(source);
  auto* narrow_target = static_cast<uint16_t*>(target);
  if (from == to) {
    std::copy_n(static_cast<const std::byte*>(source), count * size_of(from), static_cast<std::byte*>(target));
  } else if (std::max(from, to) > DType::BF16) {
    throw Error("cannot convert {} to {}", name_of(from), name_of(to));
  } else if (to == DType::F32) {
    widen(narrow_source, from, static_cast<float*>(target), count);
  } else if (from == DType::F32) {
    narrow(static_cast<const float*>(source), narrow_target, to, count);
  } else {
    constexpr int64_t kBlock = 1024;
    std::array<float, kBlock> wide{};
    for (int64_t i = 0; i < count; i += kBlock) {
      const int64_t n = std::min(kBlock, count - i);
      widen(narrow_source + i, from, wide.data(), n);
      narrow(wide.data(), narrow_target + i, to, n);
    }
  }
}

}  // namespace tandem
