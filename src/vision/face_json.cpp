#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/config.h"
#include "base/text.h"
#include "formats/image/image_file.h"
#include "vision/face.h"

namespace tandem {
using nlohmann::json;
namespace {

constexpr int64_t kMaxBytes = 256 * kKiB;
constexpr size_t kMaxValues = 4096;
/// Half precision still holds an embedding's value of this size, and a keypoint may lie this far outside its photo.
constexpr int kMaxMagnitude = 65504;

bool is_value(const json& item) { return item.is_number() && std::abs(item.get<double>()) <= kMaxMagnitude; }

bool is_side(const json& item) { return item.is_number_integer() && item >= 1 && item <= kMaxImageSide; }

bool is_list(const json& list, size_t least, size_t most, bool (*is_item)(const json&)) {
  return list.is_array() && list.size() >= least && list.size() <= most && std::ranges::all_of(list, is_item);
}

bool is_point(const json& item) { return is_list(item, 2, 2, is_value); }

}  // namespace

Face parse_face(std::string_view text, std::string_view name) {
  if (std::ssize(text) > kMaxBytes) {
    throw InputError("{} is {}, and a ready face may be at most {}", name, format_bytes(std::ssize(text)),
                     format_bytes(kMaxBytes));
  }
  json object = parse_json(text, name);
  if (!object.is_object()) throw InputError("{}: a ready face is a JSON object, not {}", name, quote(object.dump()));
  const std::string keys[] = {"embedding", "keypoints", "size"};
  for (const auto& [key, value] : object.items()) {
    if (std::ranges::find(keys, key) == std::end(keys)) {
      throw InputError("{}: {} is none of {}{}", name, quote(key), join(keys), suggestion(key, keys));
    }
  }
  const auto expect = [&](const char* key, bool valid, std::string_view wanted) {
    if (valid) return;
    const std::string seen = object[key].is_null() ? "missing" : quote(object[key].dump());
    throw InputError("{}: \"{}\" is {}; it must be {}", name, key, seen, wanted);
  };

  const json& embedding = object["embedding"];
  expect("embedding", is_list(embedding, 1, kMaxValues, is_value),
         formatted("a list of up to {} numbers between -{} and {}", kMaxValues, kMaxMagnitude, kMaxMagnitude));
  Face face{embedding.get<std::vector<float>>()};
  const json& points = object["keypoints"];
  const json& size = object["size"];
  if (points.is_null() && size.is_null()) return face;

  face.keypoints.emplace();
  const size_t count = face.keypoints->size();
  expect("keypoints", is_list(points, count, count, is_point), "five points [x, y], in pixels of the photo");
  expect("size", is_list(size, 2, 2, is_side), "[width, height] of the photo that the keypoints are in");
  for (size_t i = 0; i < count; ++i) (*face.keypoints)[i] = {points[i][0].get<float>(), points[i][1].get<float>()};
  face.width = size[0].get<int>();
  face.height = size[1].get<int>();
  return face;
}

std::string to_json(const Face& face) {
  std::string text = formatted(R"({{"embedding": [{}])", join(face.embedding));
  if (face.keypoints) {
    std::vector<std::string> points;
    for (const Point point : *face.keypoints) points.push_back(formatted("[{}, {}]", point.x, point.y));
    text += formatted(R"(, "keypoints": [{}], "size": [{}, {}])", join(points), face.width, face.height);
  }
  return text + "}";
}

}  // namespace tandem
