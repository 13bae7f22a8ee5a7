#include <cmath>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/text.h"
#include "formats/tensor/tensor_file.h"
#include "weights/adapters/component.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kColours = 3;
constexpr size_t kMaxNameBytes = 128;

/// Real-ESRGAN saves the averaged weights beside the last ones.
TensorMap unwrapped(TensorMap tensors) {
  for (const std::string_view prefix : {"params_ema.", "params.", "model_state_dict.", "netG.", "module."}) {
    TensorMap inner;
    for (const auto& [name, tensor] : tensors) {
      if (name.starts_with(prefix)) inner.emplace(name.substr(prefix.size()), tensor);
    }
    if (!inner.empty()) tensors = std::move(inner);
  }
  return tensors;
}

/// The first ESRGAN numbers its layers: an upsampler takes three numbers, and the last two convolutions follow.
std::string tail_name(int64_t number, int64_t last) {
  if (number == last) return "conv_last";
  return number == last - 2 ? "conv_hr" : number % 3 == 0 ? formatted("conv_up{}", number / 3) : "";
}

TensorMap renamed(const TensorMap& tensors) {
  static const std::pair<std::regex, const char*> rules[] = {
      {std::regex(R"(^(?:model\.1\.sub|RRDB_trunk)\.(\d+)\.RDB(\d)\.(conv\d)(?:\.0)?\.)"), "body.$1.rdb$2.$3."},
      {std::regex(R"(^model\.0\.)"), "conv_first."},
      {std::regex(R"(^(?:model\.1\.sub\.\d+|trunk_conv)\.(weight|bias)$)"), "conv_body.$1"},
      {std::regex(R"(^upconv(\d)\.)"), "conv_up$1."},
      {std::regex(R"(^HRconv\.)"), "conv_hr."}};
  const auto number_of = [](const std::string& name) {
    const auto words = split(name, '.');
    return words.size() == 3 && words[0] == "model" ? parse_integer(words[1]).value_or(0) : 0;
  };
  int64_t last = 0;
  for (const auto& [name, tensor] : tensors) last = std::max(last, number_of(name));
  TensorMap result;
  for (const auto& [stored_name, tensor] : tensors) {
    std::string name = stored_name.substr(0, kMaxNameBytes);
    if (number_of(name) > 0) name = tail_name(number_of(name), last) + name.substr(name.rfind('.'));
    for (const auto& [pattern, replacement] : rules) name = std::regex_replace(name, pattern, replacement);
    result.emplace(name, tensor);
  }
  return result;
}

class Shapes {
 public:
  explicit Shapes(const TensorMap& tensors) : tensors_(tensors) {}

  /// Of a 3x3 convolution's weight, or else zero.
  int64_t channels(const std::string& layer, size_t axis) const {
    const auto found = tensors_.find(layer + ".weight");
    return found != tensors_.end() && found->second.shape.size() == 4 && found->second.shape[3] == 3
               ? found->second.shape[axis]
               : 0;
  }

  template <class Name>
  int64_t count_layers(const Name& name_of) const {
    int64_t count = 0;
    while (channels(name_of(count), 0) > 0) ++count;
    return count;
  }

  std::optional<nlohmann::json> as_rrdb_net() const {
    constexpr int64_t kLayersInBlock = 15, kOtherLayers = 4;
    const int64_t blocks = count_layers([](int64_t i) { return formatted("body.{}.rdb1.conv1", i); });
    const int64_t levels = count_layers([](int64_t i) { return formatted("conv_up{}", i + 1); });
    const int64_t patch = side_for(channels("conv_first", 1));
    if (blocks == 0 || patch == 0 || levels > 4 || (1 << levels) % patch != 0 || channels("conv_last", 0) != kColours ||
        std::ssize(tensors_) != 2 * (kLayersInBlock * blocks + levels + kOtherLayers)) {
      return std::nullopt;
    }
    return nlohmann::json{{"width", channels("conv_first", 0)},
                          {"depth", blocks},
                          {"growth", channels("body.0.rdb1.conv1", 0)},
                          {"scale", (1 << levels) / patch},
                          {"input_patch", patch}};
  }

  std::optional<nlohmann::json> as_compact() const {
    const int64_t layers = count_layers([](int64_t i) { return formatted("body.{}", 2 * i); });
    const int64_t scale = side_for(channels(formatted("body.{}", 2 * layers - 2), 0));
    if (layers < 2 || scale == 0 || channels("body.0", 1) != kColours || std::ssize(tensors_) != 3 * layers - 1)
      return std::nullopt;
    return nlohmann::json{{"compact", true}, {"width", channels("body.0", 0)}, {"depth", layers - 2}, {"scale", scale}};
  }

 private:
  /// Of the square of pixels that has so many values, or else zero.
  static int64_t side_for(int64_t values) {
    const int64_t side = std::llround(std::sqrt(static_cast<double>(values) / kColours));
    return kColours * side * side == values ? side : 0;
  }

  const TensorMap& tensors_;
};

}  // namespace

Component open_upscaler(const fs::path& file) {
  constexpr size_t kMaxTensors = 4096;
  TensorMap tensors = unwrapped(read_tensor_file(file).tensors);
  tensors = tensors.size() <= kMaxTensors ? renamed(tensors) : TensorMap();
  const Shapes shapes(tensors);
  std::optional<nlohmann::json> config = shapes.as_rrdb_net();
  if (!config) config = shapes.as_compact();
  if (!config) {
    throw InputError(
        "{} is no upscaler that Tandem knows. It runs ESRGAN and compact Real-ESRGAN networks for colour pictures, "
        "such as 4x-UltraSharp or realesr-general-x4v3, and not ESRGAN+, SwinIR, DAT, SPAN or the like",
        file.string());
  }
  return {.source = file, .config_json = config->dump(), .tensors = std::move(tensors)};
}

}  // namespace tandem
