#include "weights/lora/names.h"

#include <algorithm>
#include <array>
#include <utility>

#include "weights/checkpoint/names.h"

namespace tandem {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

constexpr auto kSpeltOtherwise = std::to_array<Pair>({{".lora_A", "lora_down"},
                                                      {".lora_B", "lora_up"},
                                                      {".lora.down", "lora_down"},
                                                      {".lora.up", "lora_up"},
                                                      {"_lora.down", "lora_down"},
                                                      {"_lora.up", "lora_up"},
                                                      {".lora_linear_layer.down", "lora_down"},
                                                      {".lora_linear_layer.up", "lora_up"},
                                                      {".w_norm", "diff"},
                                                      {".b_norm", "diff_b"}});

constexpr auto kParts =
    std::to_array<std::string_view>({".lora_down",  ".lora_up",   ".lora_mid",  ".lora_magnitude_vector",
                                     ".dora_scale", ".hada_w1_a", ".hada_w1_b", ".hada_w2_a",
                                     ".hada_w2_b",  ".hada_t1",   ".hada_t2",   ".lokr_w1",
                                     ".lokr_w1_a",  ".lokr_w1_b", ".lokr_w2",   ".lokr_w2_a",
                                     ".lokr_w2_b",  ".lokr_t2",   ".diff",      ".diff_b",
                                     ".alpha"});

constexpr auto kAlgorithms = std::to_array<Pair>({{".oft_blocks", "OFT"},
                                                  {".oft_diag", "OFT"},
                                                  {".oft_R", "OFT"},
                                                  {".oft_r", "OFT"},
                                                  {".boft_R", "BOFT"},
                                                  {".a1.weight", "GLoRA"},
                                                  {".on_input", "IA3"},
                                                  {".ia3_l", "IA3"},
                                                  {".lora_E", "AdaLoRA"},
                                                  {".lambda_layer", "T-LoRA"},
                                                  {".vera_lambda_b", "VeRA"},
                                                  {"lora_controlnet", "Control-LoRA"}});

/// SDXL has no attention at its first level, and its refiner none at the first of four.
constexpr auto kFamilies = std::to_array<Pair>({{"double_blocks_", "Flux"},
                                                {"single_blocks_", "Flux"},
                                                {"single_transformer_blocks_", "Flux"},
                                                {"joint_blocks_", "SD 3"},
                                                {"transformer_transformer_blocks_", "Flux, SD 3 or a like model"},
                                                {"down_blocks_0_attentions_", "SD 1.5 or SD 2"},
                                                {"up_blocks_3_attentions_", "SD 1.5 or SD 2"},
                                                {"input_blocks_1_1_", "SD 1.5 or SD 2"},
                                                {"output_blocks_11_1_", "SD 1.5 or SD 2"}});

/// The first that fits counts. A key with none is the UNet's.
constexpr auto kComponents = std::to_array<Pair>({{"lora_unet_", "unet"},
                                                  {"lora_te_", "text_encoder"},
                                                  {"lora_te1_", "text_encoder"},
                                                  {"lora_te2_", "text_encoder_2"},
                                                  {"unet_", "unet"},
                                                  {"text_encoder_2_", "text_encoder_2"},
                                                  {"text_encoder_", "text_encoder"},
                                                  {"text_encoders_clip_l_transformer_", "text_encoder"},
                                                  {"text_encoders_clip_g_transformer_", "text_encoder_2"},
                                                  {"diffusion_model_", "unet"},
                                                  {"lycoris_", "unet"}});

/// diffusers' first LoRAs gave every projection the name that an attention processor had for it.
constexpr auto kOldEndings = std::to_array<Pair>({{"self_attn_to_q", "self_attn_q_proj"},
                                                  {"self_attn_to_k", "self_attn_k_proj"},
                                                  {"self_attn_to_v", "self_attn_v_proj"},
                                                  {"self_attn_to_out", "self_attn_out_proj"},
                                                  {"_to_out", "_to_out_0"}});

/// What PEFT, torch.compile, old diffusers and transformers put in some names and not in others.
constexpr auto kWrappers =
    std::to_array<std::string_view>({"base_model_model_", "_orig_mod_", "processor_", "text_model_"});

std::string flatten(std::string_view name) {
  std::string flat(name);
  std::ranges::replace(flat, '.', '_');
  for (const std::string_view wrapper : kWrappers) {
    if (const size_t place = flat.find(wrapper); place != std::string::npos) flat.erase(place, wrapper.size());
  }
  return flat;
}

/// Where `marker` lies, if a dot or the end follows it. An adapter's name and "weight" may come after.
std::optional<size_t> find_marker(std::string_view key, std::string_view marker) {
  const size_t place = key.find(marker);
  if (place == std::string_view::npos) return std::nullopt;
  const size_t end = place + marker.size();
  return end == key.size() || key[end] == '.' ? std::optional(place) : std::nullopt;
}

}  // namespace

std::optional<LoraKey> split_lora_key(std::string_view key) {
  const auto split = [&](size_t place, std::string_view part) -> std::optional<LoraKey> {
    if (key.ends_with(".bias") && part != "lora_up") return std::nullopt;
    return LoraKey{key.substr(0, place), key.ends_with(".alpha")  ? "alpha"
                                         : key.ends_with(".bias") ? "lora_up_bias"
                                                                  : part};
  };
  for (const auto& [marker, part] : kSpeltOtherwise) {
    if (const auto place = find_marker(key, marker)) return split(*place, part);
  }
  for (const std::string_view marker : kParts) {
    if (const auto place = find_marker(key, marker)) return split(*place, marker.substr(1));
  }
  return std::nullopt;
}

std::optional<std::string_view> unsupported_algorithm(std::string_view key) {
  for (const auto& [marker, algorithm] : kAlgorithms) {
    if (find_marker(key, marker)) return algorithm;
  }
  return std::nullopt;
}

std::optional<std::string_view> foreign_family(std::string_view key) {
  const std::string flat = flatten(key);
  for (const auto& [marker, family] : kFamilies) {
    if (flat.find(marker) != std::string::npos) return family;
  }
  return std::nullopt;
}

std::string_view component_of_lora_module(std::string_view spelling) {
  const std::string flat = flatten(spelling);
  for (const auto& [prefix, owner] : kComponents) {
    if (flat.starts_with(prefix)) return owner;
  }
  return is_in_a_unet_block(spelling) ? "unet" : "";
}

bool is_in_a_unet_block(std::string_view spelling) {
  const std::string flat = flatten(spelling);
  return std::ranges::any_of(
      std::array{"down_blocks_", "mid_block_", "up_blocks_", "input_blocks_", "middle_block_", "output_blocks_"},
      [&](const char* block) { return flat.find(block) != std::string::npos; });
}

LoraTargets::LoraTargets(const TensorMap& model) : resnets_(resnets_per_level(model)) {
  constexpr std::string_view kWeight = ".weight";
  for (const auto& [name, tensor] : model) {
    if (!name.ends_with(kWeight)) continue;
    const std::string module = name.substr(0, name.size() - kWeight.size());
    const size_t dot = module.find('.');
    by_flat_name_.emplace(module.substr(0, dot) + "." + flatten(module.substr(dot + 1)), module);
  }
}

std::optional<LoraTargets::Match> LoraTargets::find(std::string_view spelling) const {
  std::string flat = flatten(spelling);
  std::string component = "unet";
  for (const auto& [prefix, owner] : kComponents) {
    if (!flat.starts_with(prefix)) continue;
    flat.erase(0, prefix.size());
    component = owner;
    break;
  }
  for (const auto& [old, present] : kOldEndings) {
    if (flat.ends_with(old)) flat.replace(flat.size() - old.size(), old.size(), present);
  }
  auto found = by_flat_name_.find(component + "." + flat);
  if (found != by_flat_name_.end()) return Match{found->second};
  const auto translated = component == "unet" ? unet_name_from_ldm(flat, resnets_, '_') : std::nullopt;
  if (translated) found = by_flat_name_.find("unet." + *translated);
  if (found == by_flat_name_.end()) return std::nullopt;
  return Match{found->second, true};
}

}  // namespace tandem
