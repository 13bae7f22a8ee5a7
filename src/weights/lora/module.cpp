#include "weights/lora/module.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

namespace tandem {
namespace {

/// It bounds what merging holds in memory.
constexpr int64_t kMaxRank = 4096;

/// Trainers that do not cast alpha save it as an integer.
double read_alpha(const std::string& key, const StoredTensor& tensor) {
  float alpha = NAN;
  if (tensor.elements() == 1 && tensor.dtype == DType::I32) {
    int32_t whole = 0;
    tensor.read(0, 1, DType::I32, &whole);
    alpha = static_cast<float>(whole);
  } else if (tensor.elements() == 1 && (tensor.dtype || tensor.type == "I64")) {
    tensor.read(0, 1, DType::F32, &alpha);
  }
  if (!std::isfinite(alpha)) {
    throw InputError("{}: {} must be one finite number; the file is damaged", tensor.file->path().string(), quote(key));
  }
  return alpha;
}

bool multiplies(const LoraFactors& factors) {
  const std::vector<int64_t>& down = factors.down->shape;
  if (factors.up.shape.size() < 2 || down.size() < 2) return false;
  if (!factors.core) return factors.inner() == down[0];
  const std::vector<int64_t>& core = factors.core->shape;
  return core.size() >= 2 && factors.inner() == core[0] && core[1] == down[0];
}

}  // namespace

LoraModule::LoraModule(ModuleParts target, const TensorMap& model, const LoraConfig& config)
    : target_(std::move(target)), name_(target_.modules.at(0)), model_(model), config_(config) {}

void LoraModule::add(std::string_view part, const Entry& entry) {
  path_ = entry.second.file->path().string();
  const auto [other, is_new] = parts_.try_emplace(std::string(part), &entry);
  if (!is_new) {
    throw InputError("{}: {} and {} are the same part of one module; save each adapter to a file of its own", path_,
                     quote(other->second->first), quote(entry.first));
  }
}

StoredTensor LoraModule::take(const std::string& part) {
  const auto node = parts_.extract(part);
  if (!node) throw InputError("{}: {} has no {}; the file is incomplete", path_, name_, part);
  const auto& [key, tensor] = *node.mapped();
  if (!tensor.dtype || tensor.dtype == DType::I32) {
    throw InputError("{}: {} is of type {}; a LoRA must hold floats", path_, quote(key), quote(tensor.type));
  }
  if (tensor.shape.empty() || tensor.elements() == 0) {
    throw InputError("{}: {} has the shape {}; the file is damaged", path_, quote(key), to_string(tensor.shape));
  }
  return tensor;
}

LoraFactors LoraModule::take_low_rank(const std::string& up, const std::string& down, const std::string& core) {
  LoraFactors factors{.up = take(up), .down = take(down)};
  if (has(core)) factors.core = take(core);
  factors.up_transposed = factors.core && up != "lora_up";
  if (!multiplies(factors)) {
    throw InputError("{}: {} has a {} of {} and a {} of {}{}, which cannot be multiplied; the file is damaged", path_,
                     name_, up, to_string(factors.up.shape), down, to_string(factors.down->shape),
                     factors.core ? formatted(" around a {} of {}", core, to_string(factors.core->shape)) : "");
  }
  if (const int64_t rank = std::max(factors.inner(), factors.down->shape[0]); rank > kMaxRank) {
    throw InputError("{}: {} has rank {}; resize the LoRA to at most {}", path_, name_, rank, kMaxRank);
  }
  return factors;
}

LoraFactors LoraModule::take_kronecker_factor(const std::string& whole, const std::string& core) {
  return has(whole + "_a") ? take_low_rank(whole + "_a", whole + "_b", core) : LoraFactors{take(whole)};
}

std::optional<LoraPatch> LoraModule::take_change() {
  const auto has_any = [&](const std::string& prefix) {
    const auto next = parts_.lower_bound(prefix);
    return next != parts_.end() && next->first.starts_with(prefix);
  };
  using enum LoraPatch::Kind;
  if (has("lora_up") || has("lora_down")) return LoraPatch{Single, take_low_rank("lora_up", "lora_down", "lora_mid")};
  if (has_any("hada_")) {
    return LoraPatch{Hadamard, take_low_rank("hada_w1_a", "hada_w1_b", "hada_t1"),
                     take_low_rank("hada_w2_a", "hada_w2_b", "hada_t2")};
  }
  if (has_any("lokr_")) {
    return LoraPatch{Kronecker, take_kronecker_factor("lokr_w1", ""), take_kronecker_factor("lokr_w2", "lokr_t2")};
  }
  if (has("diff")) return LoraPatch{Single, {take("diff")}};
  return std::nullopt;
}

double LoraModule::take_gain(const LoraPatch& patch) {
  const auto alpha = parts_.extract("alpha");
  const std::optional<StoredTensor>& down = patch.first.down || !patch.second ? patch.first.down : patch.second->down;
  // Without a product there is no rank, and alpha means nothing: a LoKr's has often overflowed to infinity.
  if (!down) return 1;
  const int64_t rank = down->shape[0];
  if (!alpha) return config_.gain(name_, rank);
  return read_alpha(alpha.mapped()->first, alpha.mapped()->second) / static_cast<double>(rank);
}

std::optional<LoraMagnitude> LoraModule::take_magnitude(const StoredTensor& weight) {
  const bool blends = has("dora_scale");
  if (!blends && !has("lora_magnitude_vector")) return std::nullopt;
  StoredTensor lengths = take(blends ? "dora_scale" : "lora_magnitude_vector");
  const int64_t count = lengths.elements();
  const bool of_inputs = blends && weight.shape.size() > 1 && lengths.shape.size() > 1 && lengths.shape[0] == 1 &&
                         count == weight.shape[1];
  if (!of_inputs && count != weight.shape[0]) {
    throw InputError("{}: DoRA's lengths for {} are {}, which fits neither axis of its {}; the file is damaged", path_,
                     name_, to_string(lengths.shape), to_string(weight.shape));
  }
  const bool is_split = target_.modules.size() > 1 || target_.swaps_halves;
  if (is_split && !of_inputs && lengths.shape[0] != count) {
    throw InputError("{}: DoRA's lengths for {} are {}, and must be a column; the file is damaged", path_, name_,
                     to_string(lengths.shape));
  }
  return LoraMagnitude{std::move(lengths), of_inputs, blends,
                       is_split && of_inputs ? std::optional(weight) : std::nullopt};
}

StoredTensor LoraModule::fused(const std::string& member) const {
  std::vector<StoredTensor> parts;
  for (const std::string& module : target_.modules) {
    const StoredTensor& part = parts.emplace_back(model_.at(module + member));
    if (target_.modules.size() == 1 && !target_.swaps_halves) return part;
    const bool stacks = !part.shape.empty() &&
                        std::ranges::equal(std::span(part.shape).subspan(1), std::span(parts[0].shape).subspan(1));
    if (!stacks)
      throw InputError("the model's {}{} cannot be {}; its file is damaged", module, member, to_string(part.shape));
  }
  StoredTensor whole = stack_rows(std::move(parts));
  return target_.swaps_halves ? swap_halves(whole) : whole;
}

void LoraModule::check_fit(const LoraPatch& patch, const std::string& member) const {
  const StoredTensor target = fused(member);
  const std::string tensor = name_ + member + (target_.modules.size() > 1 ? " with those that it is fused to" : "");
  const int64_t rows = target.shape.empty() ? 0 : target.shape[0];
  const int64_t columns = rows == 0 ? 0 : target.elements() / rows;
  const auto require = [&](int64_t made_rows, int64_t made_columns) {
    if (made_rows == rows && made_columns == columns) return;
    // The width of the context tells the older families.
    const bool reads_context = name_.ends_with("attn2.to_k") || name_.ends_with("attn2.to_v");
    const bool reads_a_picture = name_ == "transformer.x_embedder" && made_columns == 2 * columns && columns == 64;
    throw InputError("{}: its change to {} is [{}, {}], but the model's tensor is {}; it was made for {}", path_,
                     tensor, made_rows, made_columns, to_string(target.shape),
                     reads_context && made_columns == 768    ? "SD 1.5"
                     : reads_context && made_columns == 1024 ? "SD 2"
                     : reads_a_picture                       ? "FLUX.1 Canny or Depth, or for FLUX.2"
                                                             : "another model");
  };
  if (patch.kind == LoraPatch::Kind::Kronecker) {
    // Each factor is capped, so that the products cannot overflow.
    const auto times = [](int64_t a, int64_t b) {
      return std::min<int64_t>(a, 1 << 30) * std::min<int64_t>(b, 1 << 30);
    };
    return require(times(patch.first.rows(), patch.second->rows()),
                   times(patch.first.columns(), patch.second->columns()));
  }
  require(patch.first.rows(), patch.first.columns());
  if (patch.second) require(patch.second->rows(), patch.second->columns());
}

std::optional<LoraPatch> LoraModule::take_weight_patch() {
  std::optional<LoraPatch> patch = take_change();
  if (!patch) return std::nullopt;
  check_fit(*patch, ".weight");
  patch->gain = gain_ = take_gain(*patch);
  patch->magnitude = take_magnitude(fused(".weight"));
  return patch;
}

std::optional<LoraPatch> LoraModule::take_bias_patch() {
  const bool is_lora = has("lora_up_bias");
  const auto has_bias = [&](const std::string& module) { return model_.contains(module + ".bias"); };
  if (!std::ranges::all_of(target_.modules, has_bias) || (!is_lora && !has("diff_b"))) return std::nullopt;
  LoraPatch patch{.first = {take(is_lora ? "lora_up_bias" : "diff_b")}, .gain = is_lora ? gain_ : 1};
  check_fit(patch, ".bias");
  return patch;
}

void LoraModule::add_pieces(const LoraPatch& patch, const std::string& member,
                            std::map<std::string, LoraPatch>& patches) const {
  int64_t first_row = target_.swaps_halves ? patch.rows() / 2 : 0;
  for (const std::string& module : target_.modules) {
    const int64_t rows = model_.at(module + member).shape[0];
    LoraPatch& piece = patches.emplace(module + member, patch).first->second;
    piece.first_row = first_row;
    if (piece.magnitude && !piece.magnitude->of_inputs) {
      StoredTensor& lengths = piece.magnitude->lengths;
      if (target_.swaps_halves) lengths = swap_halves(lengths);
      if (target_.modules.size() > 1) lengths = lengths.rows(first_row, rows);
    }
    first_row += rows;
  }
}

std::map<std::string, LoraPatch> LoraModule::take_patches() {
  std::map<std::string, LoraPatch> patches;
  // The weight comes first, since the bias may share its gain.
  if (const auto patch = take_weight_patch()) add_pieces(*patch, ".weight", patches);
  if (const auto patch = take_bias_patch()) add_pieces(*patch, ".bias", patches);
  return patches;
}

std::vector<std::string> LoraModule::unused_keys() const {
  std::vector<std::string> keys;
  for (const auto& [part, entry] : parts_) keys.push_back(entry->first);
  return keys;
}

}  // namespace tandem
