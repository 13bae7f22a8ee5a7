// The element types of tensors in files, under the names that each format has for them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/dtype.h"

namespace tandem {

struct ElementType {
  /// safetensors' name, which Tandem uses for every format.
  std::string_view name;
  /// PyTorch's storage class, or for the types that came too late to have one, its dtype.
  std::string_view torch_name;
  int64_t bytes;
  std::optional<DType> dtype;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"F32", "FloatStorage", 4, DType::F32},
    {"F16", "HalfStorage", 2, DType::F16},
    {"BF16", "BFloat16Storage", 2, DType::BF16},
    {"F64", "DoubleStorage", 8, DType::F32},
    {"F8_E4M3", "float8_e4m3fn", 1, DType::F16},
    {"F8_E5M2", "float8_e5m2", 1, DType::F16},
    {"I32", "IntStorage", 4, DType::I32},
    {"I64", "LongStorage", 8},
    {"U64", "uint64", 8},
    {"U32", "uint32", 4},
    {"I16", "ShortStorage", 2},
    {"U16", "uint16", 2},
    {"I8", "CharStorage", 1},
    {"U8", "ByteStorage", 1},
    {"BOOL", "BoolStorage", 1},
});

/// By either name. Null for a type that is not listed.
constexpr const ElementType* find_element_type(std::string_view name) {
  for (const ElementType& type : kElementTypes) {
    if (type.name == name || type.torch_name == name) return &type;
  }
  return nullptr;
}

}  // namespace tandem
