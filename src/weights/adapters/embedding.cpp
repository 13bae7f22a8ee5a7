// Textual-inversion embeddings, which are small enough to read whole.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "weights/adapters/component.h"
#include "weights/checkpoint/file_contents.h"

namespace tandem {
namespace {

constexpr int64_t kMaxVectors = 300;
constexpr int64_t kMaxWidth = 4096;

/// For each encoder, the name that A1111 and kohya give its vectors, and those of two diffusers trainers.
constexpr std::array<std::array<const char*, 3>, 2> kNames = {
    {{"clip_l", "text_encoder", "text_encoders_0"}, {"clip_g", "text_encoder_2", "text_encoders_1"}}};

}  // namespace

TextEmbedding read_embedding(const std::filesystem::path& file) {
  return read_embedding(read_tensor_file(file).tensors, file);
}

TextEmbedding read_embedding(const TensorMap& tensors, const std::filesystem::path& file) {
  expect_contents(tensors, file, {Contents::Embedding});
  TextEmbedding embedding;
  for (size_t encoder = 0; encoder < kNames.size(); ++encoder) {
    const auto* name = std::ranges::find_if(kNames[encoder], [&](const char* n) { return tensors.contains(n); });
    if (name == kNames[encoder].end()) {
      throw InputError("{} has no {}; an SDXL embedding has vectors for both text encoders", file.string(),
                       kNames[encoder].front());
    }
    const StoredTensor& tensor = tensors.at(*name);
    const std::vector<int64_t>& shape = tensor.shape;
    const int64_t vectors = shape.size() == 2 ? shape[0] : 1;
    if (!tensor.dtype || tensor.dtype == DType::I32 || shape.empty() || shape.size() > 2 || tensor.elements() == 0 ||
        vectors > kMaxVectors || shape.back() > kMaxWidth) {
      throw InputError("{}: {} is {} of type {}; expected 1 to {} vectors of at most {} floats", file.string(), *name,
                       to_string(shape), quote(tensor.type), kMaxVectors, kMaxWidth);
    }
    if (encoder > 0 && vectors != embedding.vectors) {
      throw InputError("{} has {} vectors for one text encoder and {} for the other; they must be as many",
                       file.string(), embedding.vectors, vectors);
    }
    embedding.vectors = vectors;
    std::vector<float>& values = embedding.values[encoder];
    values.resize(tensor.elements());
    tensor.read(0, tensor.elements(), DType::F32, values.data());
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      throw InputError("{}: {} has values that are not finite; the file is damaged", file.string(), *name);
    }
  }
  return embedding;
}

}  // namespace tandem
