// The element types that Tandem computes with, and conversion between them in host memory.
#pragma once

#include <cstdint>
#include <string_view>

namespace tandem {

/// The last three are the values of quantised rows: see quantised.h. F8 is E4M3, and R8 is int8 after a rotation.
enum class DType : uint8_t { F32, F16, BF16, I32, F8, I8, R8 };

constexpr int64_t size_of(DType dtype) {
  return dtype == DType::F32 || dtype == DType::I32 ? 4 : dtype == DType::F16 || dtype == DType::BF16 ? 2 : 1;
}

/// "fp32", "fp16", "bf16", "int32", "fp8", "int8" or "rotated-int8".
std::string_view name_of(DType dtype);

/// Converts `count` elements, rounding to nearest even. Integers and 8-bit types convert only to themselves.
void convert(const void* source, DType from, void* target, DType to, int64_t count);

}  // namespace tandem
