#include "formats/tensor/scaled_weights.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/config.h"
#include "base/quantised.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/tensor/encoding.h"

namespace tandem {
using nlohmann::json;
namespace {

constexpr int64_t kMaxDescription = 4 * kKiB;
constexpr int64_t kDefaultGroup = 256;
constexpr std::string_view kWeight = ".weight";
/// The header may name layers as they were before this was put in front of them, or taken off.
constexpr std::string_view kDenoiserPrefix = "model.diffusion_model.";
constexpr std::string_view kAdvice = "choose the model's bf16, fp16, fp8, int8 or GGUF file";

void multiply(std::span<float> values, float scale) {
  // A loop of a fixed length is vectorised.
  constexpr size_t kLanes = 16;
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) {
    for (float& value : values.first<kLanes>()) value *= scale;
  }
  for (float& value : values) value *= scale;
}

/// One scale for all codes or one for each row, and then perhaps a rotation.
class ScaledCodes : public Encoding {
 public:
  /// `group` is 1 where there is no rotation.
  ScaledCodes(StoredTensor codes, StoredTensor scales, int64_t group)
      : codes_(std::move(codes)),
        stored_scales_(std::move(scales)),
        codes_per_scale_(codes_.elements() / stored_scales_.elements()),
        group_(group) {}

  void decode(int64_t first, std::span<float> values) const override {
    const int64_t begin = first / group_ * group_;
    const int64_t end = round_up(first + std::ssize(values), group_);
    if (end - begin == std::ssize(values)) return decode_groups(first, values);
    std::vector<float> whole(end - begin);
    decode_groups(begin, whole);
    std::ranges::copy(std::span(whole).subspan(first - begin, values.size()), values.begin());
  }

  std::string identity() const override {
    return formatted("{} * {} / {}", codes_.identity(), stored_scales_.identity(), group_);
  }

  bool has_rotated_rows(int64_t columns) const override {
    return group_ == rotation_group(columns) && codes_.shape[1] == columns && codes_.strides.empty();
  }

  float read_codes(int64_t first, std::span<int8_t> codes) const override {
    codes_.file->read(codes_.offset + first, std::as_writable_bytes(codes));
    return scales()[first / codes_per_scale_];
  }

 private:
  const std::vector<float>& scales() const {
    const std::scoped_lock lock(reading_);
    if (scales_.empty()) {
      std::vector<float> values(stored_scales_.elements());
      stored_scales_.read(0, std::ssize(values), DType::F32, values.data());
      scales_ = std::move(values);
    }
    return scales_;
  }

  void decode_groups(int64_t first, std::span<float> values) const {
    const std::vector<float>& factors = scales();
    codes_.read(first, std::ssize(values), DType::F32, values.data());
    for (int64_t done = 0; done < std::ssize(values);) {
      const int64_t place = first + done;
      const int64_t count = std::min(std::ssize(values) - done, codes_per_scale_ - place % codes_per_scale_);
      multiply(values.subspan(done, count), factors[place / codes_per_scale_]);
      done += count;
    }
    if (group_ == 1) return;
    for (int64_t done = 0; done < std::ssize(values); done += group_) rotate(values.subspan(done, group_));
  }

  StoredTensor codes_;
  StoredTensor stored_scales_;
  int64_t codes_per_scale_;
  int64_t group_;
  mutable std::mutex reading_;
  /// Read when first needed, since most files are opened only to see what they are.
  mutable std::vector<float> scales_;
};

/// At the top of a layer's description, or under "params".
json setting(const json& description, const char* key, const json& fallback) {
  if (description.contains(key)) return description[key];
  const bool is_nested = description.contains("params") && description["params"].contains(key);
  return is_nested ? description["params"][key] : fallback;
}

class ScaleFolder {
 public:
  ScaleFolder(TensorFile& file, const std::string& source) : tensors_(file.tensors), source_(source) {
    const auto found = file.metadata.find("_quantization_metadata");
    if (found == file.metadata.end()) return;
    json header = parse_json(found->second, source + ": _quantization_metadata");
    if (!header.contains("layers") || !header["layers"].is_object()) {
      throw InputError("{}: its _quantization_metadata lists no layers; the file is damaged", source);
    }
    described_ = std::move(header["layers"]);
  }

  void fold(const std::string& layer, StoredTensor& weight) {
    const std::optional<json> description = take_description(layer);
    if (description) check_format(layer, *description);
    if (tensors_.contains(layer + ".weight_scale_2")) refuse_format(layer, "'nvfp4'");
    if (tensors_.contains(layer + ".pre_quant_scale")) refuse_format(layer, "AWQ's smoothing");
    std::optional<StoredTensor> scales = take(layer + ".weight_scale");
    if (!scales) scales = take(layer + ".scale_weight");
    if (!scales && !description) return;
    // Inputs are never rounded with a fixed scale here.
    take(layer + ".input_scale");
    take(layer + ".scale_input");

    const bool is_wide = weight.dtype && !weight.is_quantised();
    if (!scales && is_wide) return;  // Listed, but left as it was.
    if (!scales) throw InputError("{}: {} has no weight_scale; the file is incomplete", source_, quote(layer));
    check_scales(layer, weight, *scales);
    const int64_t group = rotation_of(layer, weight, *scales, description);
    weight.encoding = std::make_shared<const ScaledCodes>(weight, std::move(*scales), group);
    if (!is_wide) weight.dtype = DType::F16;
  }

 private:
  std::optional<StoredTensor> take(const std::string& name) {
    auto node = tensors_.extract(name);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  std::optional<json> take_description(const std::string& layer) {
    const std::optional<StoredTensor> stored = take(layer + ".comfy_quant");
    const std::string other_name = layer.starts_with(kDenoiserPrefix) ? layer.substr(kDenoiserPrefix.size())
                                                                      : std::string(kDenoiserPrefix) + layer;
    for (const std::string& name : {layer, other_name}) {
      if (described_.contains(name)) return described_[name];
    }
    if (!stored) return std::nullopt;
    if (stored->type != "U8" || !stored->strides.empty() || stored->bytes > kMaxDescription) {
      throw InputError("{}: the comfy_quant of {} is not a short text; the file is damaged", source_, quote(layer));
    }
    std::string text(stored->bytes, '\0');
    stored->file->read(stored->offset, std::as_writable_bytes(std::span(text)));
    return parse_json(text, formatted("{}: the comfy_quant of {}", source_, quote(layer)));
  }

  [[noreturn]] void refuse_format(const std::string& layer, std::string_view format) const {
    throw InputError("{}: {} is quantised with {}, which Tandem does not read; {}", source_, quote(layer), format,
                     kAdvice);
  }

  void check_format(const std::string& layer, const json& description) const {
    constexpr auto kFormats = std::to_array<std::string_view>({"float8_e4m3fn", "float8_e5m2", "int8_tensorwise"});
    const json format = description.contains("format") ? description["format"] : description;
    if (!format.is_string()) refuse_format(layer, "a format that it does not name");
    const auto& name = format.get_ref<const std::string&>();
    if (std::ranges::find(kFormats, name) == kFormats.end()) refuse_format(layer, quote(name));
  }

  void check_scales(const std::string& layer, const StoredTensor& weight, const StoredTensor& scales) const {
    const auto holds_floats = [](const StoredTensor& tensor) { return tensor.dtype && tensor.dtype != DType::I32; };
    if (weight.shape.empty() || weight.elements() == 0) {
      throw InputError("{}: {} has scales and the shape {}; the file is damaged", source_, quote(layer),
                       to_string(weight.shape));
    }
    const int64_t rows = weight.shape[0];
    const bool fits = scales.elements() == 1 || (scales.elements() == rows && scales.shape[0] == rows);
    if (!fits || !holds_floats(scales) || !scales.strides.empty()) {
      refuse_format(
          layer, formatted("scales for blocks ({} of {}), as in mxfp8", to_string(scales.shape), quote(scales.type)));
    }
    if (!holds_floats(weight) && weight.type != "I8")
      refuse_format(layer, formatted("codes of {}", quote(weight.type)));
  }

  int64_t rotation_of(const std::string& layer, const StoredTensor& weight, const StoredTensor& scales,
                      const std::optional<json>& description) const {
    if (weight.type != "I8") return 1;
    // Rotated weights have a scale for each row, and nothing but a description tells them from plain ones.
    if (!description && scales.elements() > 1) refuse_format(layer, "int8 that does not say whether it is rotated");
    const json rotates = description ? setting(*description, "convrot", false) : json(false);
    if (rotates == json(false) || rotates == 0 || rotates.is_null()) return 1;
    const json size = setting(description.value(), "convrot_groupsize", kDefaultGroup);
    if (size != 16 && size != 64 && size != kDefaultGroup) {
      refuse_format(layer, formatted("convrot in groups of {}", quote(size.dump())));
    }
    const auto group = size.get<int64_t>();
    if (weight.shape.size() != 2 || weight.shape[1] % group != 0) {
      throw InputError("{}: {} is {}, which cannot be rotated in groups of {}; the file is damaged", source_,
                       quote(layer), to_string(weight.shape), group);
    }
    return group;
  }

  TensorMap& tensors_;
  const std::string& source_;
  json described_ = json::object();
};

}  // namespace

void fold_scales(TensorFile& file, const std::string& source) {
  ScaleFolder folder(file, source);
  // Folding removes other entries, and never a weight's.
  for (auto& [name, tensor] : file.tensors) {
    if (name.ends_with(kWeight)) folder.fold(name.substr(0, name.size() - kWeight.size()), tensor);
  }
  // An empty tensor that marks the older files.
  std::erase_if(file.tensors, [](const auto& entry) { return ("." + entry.first).ends_with(".scaled_fp8"); });
}

}  // namespace tandem
