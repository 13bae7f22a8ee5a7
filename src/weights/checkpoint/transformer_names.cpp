#include "weights/checkpoint/transformer_names.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "weights/checkpoint/names.h"

namespace tandem {
namespace {

/// The authors' name, and diffusers' names with spaces between them.
using Renaming = std::pair<std::string_view, std::string_view>;

constexpr std::string_view kFinalModulation = "norm_out.linear";

constexpr auto kSharedEnds = std::to_array<Renaming>({
    {"img_in", "x_embedder"},
    {"txt_in", "context_embedder"},
    {"final_layer.linear", "proj_out"},
    {"final_layer.adaLN_modulation.1", kFinalModulation},
});

constexpr auto kSharedDouble = std::to_array<Renaming>({
    {"img_attn.qkv", "attn.to_q attn.to_k attn.to_v"},
    {"txt_attn.qkv", "attn.add_q_proj attn.add_k_proj attn.add_v_proj"},
    {"img_attn.norm.query_norm", "attn.norm_q"},
    {"img_attn.norm.key_norm", "attn.norm_k"},
    {"txt_attn.norm.query_norm", "attn.norm_added_q"},
    {"txt_attn.norm.key_norm", "attn.norm_added_k"},
    {"img_attn.proj", "attn.to_out.0"},
    {"txt_attn.proj", "attn.to_add_out"},
});

constexpr auto kSharedSingle = std::to_array<Renaming>({
    {"norm.query_norm", "attn.norm_q"},
    {"norm.key_norm", "attn.norm_k"},
});

constexpr auto kFluxEnds = std::to_array<Renaming>({
    {"time_in.in_layer", "time_text_embed.timestep_embedder.linear_1"},
    {"time_in.out_layer", "time_text_embed.timestep_embedder.linear_2"},
    {"vector_in.in_layer", "time_text_embed.text_embedder.linear_1"},
    {"vector_in.out_layer", "time_text_embed.text_embedder.linear_2"},
    {"guidance_in.in_layer", "time_text_embed.guidance_embedder.linear_1"},
    {"guidance_in.out_layer", "time_text_embed.guidance_embedder.linear_2"},
});

constexpr auto kFluxDouble = std::to_array<Renaming>({
    {"img_mod.lin", "norm1.linear"},
    {"txt_mod.lin", "norm1_context.linear"},
    {"img_mlp.0", "ff.net.0.proj"},
    {"img_mlp.2", "ff.net.2"},
    {"txt_mlp.0", "ff_context.net.0.proj"},
    {"txt_mlp.2", "ff_context.net.2"},
});

constexpr auto kFluxSingle = std::to_array<Renaming>({
    {"modulation.lin", "norm.linear"},
    {"linear1", "attn.to_q attn.to_k attn.to_v proj_mlp"},
    {"linear2", "proj_out"},
});

constexpr auto kKleinEnds = std::to_array<Renaming>({
    {"time_in.in_layer", "time_guidance_embed.timestep_embedder.linear_1"},
    {"time_in.out_layer", "time_guidance_embed.timestep_embedder.linear_2"},
    {"double_stream_modulation_img.lin", "double_stream_modulation_img.linear"},
    {"double_stream_modulation_txt.lin", "double_stream_modulation_txt.linear"},
    {"single_stream_modulation.lin", "single_stream_modulation.linear"},
});

constexpr auto kKleinDouble = std::to_array<Renaming>({
    {"img_mlp.0", "ff.linear_in"},
    {"img_mlp.2", "ff.linear_out"},
    {"txt_mlp.0", "ff_context.linear_in"},
    {"txt_mlp.2", "ff_context.linear_out"},
});

constexpr auto kKleinSingle = std::to_array<Renaming>({
    {"linear1", "attn.to_qkv_mlp_proj"},
    {"linear2", "attn.to_out"},
});

constexpr auto kZImageEnds = std::to_array<Renaming>({
    {"x_embedder", "all_x_embedder.2-1"},
    {"final_layer.linear", "all_final_layer.2-1.linear"},
    {"final_layer.adaLN_modulation.1", "all_final_layer.2-1.adaLN_modulation.1"},
});

constexpr auto kZImageBlock = std::to_array<Renaming>({
    {"attention.qkv", "attention.to_q attention.to_k attention.to_v"},
    {"attention.out", "attention.to_out.0"},
    {"attention.q_norm", "attention.norm_q"},
    {"attention.k_norm", "attention.norm_k"},
});

/// The modules of each block of a list, or where the list has no name, those outside all blocks.
struct Table {
  Renaming list;
  std::span<const Renaming> modules;
};

constexpr Renaming kDouble = {"double_blocks", "transformer_blocks"};
constexpr Renaming kSingle = {"single_blocks", "single_transformer_blocks"};

constexpr auto kFlux = std::to_array<Table>({
    {{}, kSharedEnds},
    {{}, kFluxEnds},
    {kDouble, kSharedDouble},
    {kDouble, kFluxDouble},
    {kSingle, kSharedSingle},
    {kSingle, kFluxSingle},
});

constexpr auto kKlein = std::to_array<Table>({
    {{}, kSharedEnds},
    {{}, kKleinEnds},
    {kDouble, kSharedDouble},
    {kDouble, kKleinDouble},
    {kSingle, kSharedSingle},
    {kSingle, kKleinSingle},
});

constexpr auto kZImage = std::to_array<Table>({
    {{}, kZImageEnds},
    {{"layers", "layers"}, kZImageBlock},
    {{"noise_refiner", "noise_refiner"}, kZImageBlock},
    {{"context_refiner", "context_refiner"}, kZImageBlock},
});

std::span<const Table> tables_of(Architecture architecture) {
  switch (architecture) {
    case Architecture::Flux: return kFlux;
    case Architecture::Flux2Klein: return kKlein;
    case Architecture::ZImage: return kZImage;
    case Architecture::Sdxl: break;
  }
  return {};
}

bool same_but_for_dots(std::string_view name, std::string_view dotted) {
  return std::ranges::equal(name, dotted, [](char a, char b) { return a == b || (a == '_' && b == '.'); });
}

std::optional<ModuleParts> look_up(const Table& table, std::string_view name) {
  std::string block;
  if (const auto& [theirs, ours] = table.list; !theirs.empty()) {
    if (!name.starts_with(theirs)) return std::nullopt;
    const size_t digits = theirs.size() + 1;
    const size_t end = name.find_first_not_of("0123456789", digits);
    if (end == std::string_view::npos || end == digits) return std::nullopt;
    block = formatted("{}.{}.", ours, name.substr(digits, end - digits));
    name.remove_prefix(end + 1);
  }
  for (const auto& [theirs, ours] : table.modules) {
    if (!same_but_for_dots(name, theirs)) continue;
    ModuleParts parts{.swaps_halves = ours == kFinalModulation};
    for (const std::string_view module : split(ours, ' ')) parts.modules.push_back(block + std::string(module));
    return parts;
  }
  return std::nullopt;
}

TensorMap without_prefix(const TensorMap& stored) {
  for (const char* prefix : {"model.diffusion_model.", "diffusion_model.", "transformer."}) {
    if (TensorMap inner = tensors_under(stored, prefix); !inner.empty()) return inner;
  }
  TensorMap own = stored;
  std::erase_if(own, [](const auto& entry) {
    return entry.first.starts_with("vae.") || entry.first.starts_with("text_encoders.");
  });
  return own;
}

/// q, k and v each have as many rows as the fused matrix has columns, and any fourth part has the rest.
std::vector<StoredTensor> split_rows(const StoredTensor& fused, const ModuleParts& parts, int64_t width) {
  const int64_t count = std::ssize(parts.modules);
  if (count == 1 && !parts.swaps_halves) return {fused};
  if (!fused.dtype || fused.dtype == DType::I32 || fused.shape.empty() || fused.elements() == 0) return {};
  const int64_t rows = fused.shape[0];
  if (parts.swaps_halves) {
    if (rows % 2 != 0) return {};
    return {swap_halves(fused)};
  }
  if (width == 0 || width > rows / 3 || (count == 3) != (rows == 3 * width)) return {};
  std::vector<StoredTensor> pieces;
  pieces.reserve(count);
  for (int64_t i = 0; i < count; ++i) pieces.push_back(fused.rows(i * width, i < 3 ? width : rows - 3 * width));
  return pieces;
}

int64_t columns_of(const TensorMap& tensors, const std::string& module) {
  const auto weight = tensors.find(module + ".weight");
  return weight != tensors.end() && weight->second.shape.size() == 2 ? weight->second.shape[1] : 0;
}

}  // namespace

StoredTensor swap_halves(const StoredTensor& tensor) {
  const int64_t half = tensor.shape.at(0) / 2;
  return stack_rows({tensor.rows(half, tensor.shape[0] - half), tensor.rows(0, half)});
}

std::optional<ModuleParts> transformer_modules(Architecture architecture, std::string_view name) {
  for (const Table& table : tables_of(architecture)) {
    if (auto parts = look_up(table, name)) return parts;
  }
  return std::nullopt;
}

TensorMap transformer_tensors(Architecture architecture, const TensorMap& stored, const std::string& source) {
  const TensorMap own = without_prefix(stored);
  TensorMap tensors;
  for (const auto& [name, tensor] : own) {
    const std::string module = name.substr(0, name.rfind('.'));
    const std::string member = name.substr(module.size());
    const bool is_weight = member == ".weight" || member == ".scale";
    const auto parts = is_weight || member == ".bias" ? transformer_modules(architecture, module) : std::nullopt;
    if (!parts) {
      tensors.emplace(name, tensor);
      continue;
    }
    std::vector<StoredTensor> pieces = split_rows(tensor, *parts, columns_of(own, module));
    if (pieces.empty()) {
      throw InputError("{}: {} cannot be {} of type {} in {}; the file is damaged", source, quote(name),
                       to_string(tensor.shape), quote(tensor.type), name_of(architecture));
    }
    for (size_t i = 0; i < pieces.size(); ++i) {
      tensors.emplace(parts->modules[i] + (is_weight ? ".weight" : ".bias"), std::move(pieces[i]));
    }
  }
  // Left over from Lumina, and never used.
  tensors.erase("norm_final.weight");
  // llama.cpp's quantiser drops a leading extent of 1.
  for (const char* token : {"x_pad_token", "cap_pad_token"}) {
    const auto found = tensors.find(token);
    if (found == tensors.end() || found->second.shape.size() != 1 || !found->second.strides.empty()) continue;
    found->second.shape.insert(found->second.shape.begin(), 1);
  }
  return tensors;
}

}  // namespace tandem
