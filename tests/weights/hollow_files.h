// Files of tensors that have names and shapes and no data, so that a full-size one takes no room on the disk.
#pragma once

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/text.h"
#include "formats/safetensors_bytes.h"
#include "formats/tensor/stored_tensor.h"
#include "support/files.h"

namespace tandem::test {

using Shapes = std::map<std::string, std::vector<int64_t>>;

inline std::filesystem::path write_hollow(const std::filesystem::path& file, const Shapes& shapes,
                                          const std::map<std::string, std::string>& metadata = {}) {
  nlohmann::json header = {{"__metadata__", metadata}};
  int64_t end = 0;
  for (const auto& [name, shape] : shapes) {
    const int64_t begin = std::exchange(end, end + 2 * StoredTensor{.shape = shape}.elements());
    header[name] = {{"dtype", "F16"}, {"shape", shape}, {"data_offsets", {begin, end}}};
  }
  const std::string bytes = safetensors_bytes(header.dump(), "");
  write_file(file, bytes);
  std::filesystem::resize_file(file, bytes.size() + end);
  return file;
}

/// From "3,4", or from nothing for a scalar.
inline std::vector<int64_t> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  for (const std::string_view extent : split(text, ',')) {
    if (!extent.empty()) shape.push_back(parse_integer(extent).value());
  }
  return shape;
}

/// A list in tests/data/single_file, by its first names or by those that follow the shapes.
inline Shapes listed_shapes(const std::string& list, bool renamed = false) {
  std::ifstream lines(data_file("single_file/" + list));
  Shapes shapes;
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string_view> columns = split(line, ' ');
    shapes[std::string(columns.at(renamed ? 2 : 0))] = parse_shape(columns.at(1));
  }
  return shapes;
}

/// Those that begin with `prefix`, with `replacement` in its place.
inline Shapes moved(const Shapes& shapes, std::string_view prefix, const std::string& replacement = "") {
  Shapes result;
  for (const auto& [name, shape] : shapes) {
    if (name.starts_with(prefix)) result[replacement + name.substr(prefix.size())] = shape;
  }
  return result;
}

inline Shapes without(Shapes shapes, std::string_view piece) {
  std::erase_if(shapes, [&](const auto& entry) { return entry.first.find(piece) != std::string::npos; });
  return shapes;
}

/// The second wins.
inline Shapes with(Shapes shapes, Shapes more) {
  more.merge(shapes);
  return more;
}

inline Shapes shapes_of(const TensorMap& tensors) {
  Shapes shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape;
  return shapes;
}

}  // namespace tandem::test
