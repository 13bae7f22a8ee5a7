// ggml's quantised types, in which each block of values carries its own scales.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "formats/file.h"
#include "formats/tensor/encoding.h"

namespace tandem {

struct BlockType {
  std::string_view name;
  int64_t values;
  int64_t bytes;
  void (*decode)(const uint8_t* block, float* values);
};

/// By ggml's name, such as "Q4_K". Null for a type that Tandem does not read.
const BlockType* find_block_type(std::string_view name);

/// For blocks that lie side by side from `offset` on.
std::shared_ptr<const Encoding> block_encoding(const BlockType& type, std::shared_ptr<const File> file, int64_t offset);

}  // namespace tandem
