#include "weights/lora/family.h"

#include <algorithm>
#include <vector>

#include "weights/lora/names.h"

namespace tandem {
namespace {

using enum Architecture;

struct Signature {
  std::string_view family;
  std::set<Architecture> fits;
  /// Pieces of a module's flat name, any of which shows it.
  std::vector<std::string_view> pieces;
};

/// The first that any key has counts, so each comes before the families whose names it shares.
const std::vector<Signature>& signatures() {
  static const std::vector<Signature> all = {
      // SDXL has no attention at its first level, and its refiner none at the first of four.
      {"SD 1.5 or SD 2",
       {},
       {"down_blocks_0_attentions_", "up_blocks_3_attentions_", "input_blocks_1_1_", "output_blocks_11_1_"}},
      {"SDXL",
       {Sdxl},
       {"down_blocks_", "mid_block_", "up_blocks_", "input_blocks_", "middle_block_", "output_blocks_"}},
      {"SD 3", {}, {"joint_blocks_"}},
      {"Chroma", {}, {"distilled_guidance_layer_"}},
      {"Qwen-Image", {}, {"_img_mlp_net_", "_txt_mlp_net_", "_img_mod_1", "_txt_mod_1"}},
      {"FLUX.2", {Flux2Klein}, {"_to_qkv_mlp_proj", "_ff_linear_", "_ff_context_linear_", "_stream_modulation_"}},
      {"FLUX.1", {Flux}, {"_img_mod_lin", "_txt_mod_lin", "_modulation_lin", "_proj_mlp", "vector_in_"}},
      {"Flux", {Flux, Flux2Klein}, {"double_blocks_", "single_blocks_", "single_transformer_blocks_"}},
      {"Z-Image",
       {ZImage},
       {"_attention_to_", "_attention_qkv", "_attention_out", "_feed_forward_w", "_adaLN_modulation_0"}},
      {"Flux, SD 3 or a like model", {Flux, Flux2Klein}, {"transformer_blocks_"}},
  };
  return all;
}

/// A single block's first matrix has other proportions in FLUX.2, and diffusers splits only FLUX.1's.
std::optional<LoraFamily> family_by_single_blocks(const TensorMap& stored) {
  constexpr int64_t kFluxRatio = 7;
  constexpr int64_t kKleinRatio = 9;
  int64_t inputs = 0;
  for (const auto& [key, tensor] : stored) {
    const std::optional<LoraKey> split = split_lora_key(key);
    if (!split) continue;
    if (key.find("single_transformer_blocks") != std::string::npos && split->module.ends_with("to_k")) {
      return LoraFamily{"FLUX.1", key, {Flux}};
    }
    if (!split->module.ends_with("linear1") || tensor.shape.size() != 2) continue;
    // "down" and "A" sort before "up" and "B".
    if (split->part == "lora_down") inputs = tensor.shape[1];
    if (split->part != "lora_up" || inputs == 0 || tensor.shape[0] % inputs != 0) continue;
    if (tensor.shape[0] / inputs == kFluxRatio) return LoraFamily{"FLUX.1", key, {Flux}};
    if (tensor.shape[0] / inputs == kKleinRatio) return LoraFamily{"FLUX.2", key, {Flux2Klein}};
  }
  return std::nullopt;
}

}  // namespace

std::optional<LoraFamily> lora_family(const TensorMap& stored) {
  auto best = signatures().end();
  std::string shown_by;
  for (const auto& [key, tensor] : stored) {
    const std::optional<LoraKey> split = split_lora_key(key);
    if (!split) continue;
    const std::string flat = "_" + flat_lora_name(split->module);
    const auto first = std::find_if(signatures().begin(), best, [&](const Signature& each) {
      return std::ranges::any_of(each.pieces, [&](std::string_view piece) { return flat.find(piece) != flat.npos; });
    });
    if (first == best) continue;
    best = first;
    shown_by = key;
  }
  if (best == signatures().end()) return std::nullopt;
  const LoraFamily family{best->family, shown_by, best->fits};
  return family.fits.size() > 1 ? family_by_single_blocks(stored).value_or(family) : family;
}

}  // namespace tandem
