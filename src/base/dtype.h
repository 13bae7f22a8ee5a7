// The element types that Tandem computes with, and conversion between them in host memory.
#pragma once

#include <cstdint>
#include <string_view>

namespace tandem {

enum class DType : uint8_t { F32, F16, BF16, I32 };

constexpr int64_t size_of(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16 ? 2 : 4; }

/// "fp32", "fp16", "bf16" or "int32".
std::string_view name_of(DType dtype);

/// Converts `count` elements, rounding to nearest even. Integers convert only to themselves.
void convert(const void* source, DType from, void* target, DType to, int64_t count);

}  // namespace tandem
