#include "formats/tensor_file.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "formats/safetensors.h"

namespace tandem {

TensorFile read_tensor_file(const std::filesystem::path& path) { return read_safetensors(path); }

bool has_tensor_extension(const std::filesystem::path& path) {
  constexpr std::array kExtensions = {".safetensors", ".sft", ".ckpt", ".bin", ".pt", ".pth"};
  return std::ranges::find(kExtensions, to_lower(path.extension().string())) != kExtensions.end();
}

}  // namespace tandem
