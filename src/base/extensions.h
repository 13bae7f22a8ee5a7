// What a file's name suggests that it holds. Readers go by content, never by this.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/text.h"

namespace tandem {

inline bool has_tensor_extension(const std::filesystem::path& path) {
  constexpr std::array kExtensions = {".safetensors", ".sft", ".ckpt", ".bin", ".pt", ".pth", ".gguf"};
  return std::ranges::find(kExtensions, to_lower(path.extension().string())) != kExtensions.end();
}

}  // namespace tandem
