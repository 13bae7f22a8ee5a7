// Writes made-up tensors to a safetensors file.
#pragma once

#include <map>
#include <random>
#include <vector>

#include "base/text.h"
#include "formats/safetensors_bytes.h"
#include "formats/tensor/safetensors.h"
#include "support/files.h"

namespace tandem::test {

struct FloatTensor {
  std::vector<int64_t> shape;
  /// Drawn from the name and the file's name where it is empty.
  std::vector<float> values;
};
using FloatTensors = std::map<std::string, FloatTensor>;

/// `metadata` is a JSON object.
inline TensorMap write_tensors(const std::filesystem::path& file, FloatTensors tensors, DType dtype = DType::F32,
                               std::string_view metadata = "{}") {
  std::string header = formatted(R"({{"__metadata__":{})", metadata);
  std::string data;
  for (auto& [name, tensor] : tensors) {
    std::minstd_rand random(std::hash<std::string>()(name + file.filename().string()));
    int64_t count = 1;
    for (const int64_t extent : tensor.shape) count *= extent;
    while (std::ssize(tensor.values) < count)
      tensor.values.push_back(std::uniform_real_distribution(-1.F, 1.F)(random));
    const size_t begin = data.size();
    data.resize(begin + count * size_of(dtype));
    convert(tensor.values.data(), DType::F32, data.data() + begin, dtype, count);
    const char* type = dtype == DType::F32 ? "F32" : dtype == DType::F16 ? "F16" : "BF16";
    header += formatted(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, type, join(tensor.shape),
                        begin, data.size());
  }
  write_file(file, safetensors_bytes(header + "}", data));
  return read_safetensors(file).tensors;
}

}  // namespace tandem::test
