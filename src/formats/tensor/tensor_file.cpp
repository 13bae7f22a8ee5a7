#include "formats/tensor/tensor_file.h"

#include <algorithm>

#include "formats/tensor/gguf.h"
#include "formats/tensor/safetensors.h"
#include "formats/tensor/scaled_weights.h"
#include "formats/tensor/torch_archive.h"

namespace tandem {
namespace {

TensorFile read_as_stored(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(File::open(path));
  // A safetensors file opens with its header's length, which can look like anything. The brace after it cannot.
  constexpr int64_t kBrace = 8;
  std::string start(std::min(file->size(), kBrace + 1), '\0');
  file->read(0, std::as_writable_bytes(std::span(start)));
  if (start.starts_with("GGUF")) return read_gguf(file);  // As a length, that is over the limit.
  if (std::ssize(start) > kBrace && start[kBrace] != '{') {
    if (start.starts_with("PK\3\4")) return read_torch_zip(file);
    if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return read_torch_legacy(file);
  }
  return read_safetensors(path);
}

}  // namespace

TensorFile read_tensor_file(const std::filesystem::path& path) {
  TensorFile file = read_as_stored(path);
  fold_scales(file, path.string());
  return file;
}

}  // namespace tandem
