#include "weights/lora/names.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/format.h"
#include "weights/checkpoint/file_contents.h"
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

// Of these prefixes, the first that fits counts. A key with none is the denoiser's.

constexpr auto kSdxlComponents = std::to_array<Pair>({{"lora_unet_", "unet"},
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

constexpr auto kTransformerComponents = std::to_array<Pair>({
    {"lora_unet_", "transformer"},
    {"lora_transformer_", "transformer"},
    {"lora_te_", "text_encoder"},
    {"lora_te1_", "text_encoder"},
    {"lora_te2_", "text_encoder_2"},
    {"lora_te3_", "text_encoder_2"},  // kohya numbers T5 as in SD 3.
    {"text_encoder_2_", "text_encoder_2"},
    {"text_encoder_", "text_encoder"},
    {"text_encoders_clip_l_transformer_", "text_encoder"},
    {"text_encoders_t5xxl_transformer_", "text_encoder_2"},
    {"text_encoders_qwen3_4b_transformer_", "text_encoder"},
    {"text_encoders_qwen3_8b_transformer_", "text_encoder"},
    {"text_encoders_transformer_", "text_encoder"},
    {"model_diffusion_model_", "transformer"},
    {"diffusion_model_", "transformer"},
    {"transformer_", "transformer"},
    {"unet_", "transformer"},
    {"lycoris_", "transformer"},
});

/// diffusers' first LoRAs gave every projection the name that an attention processor had for it, and XLabs' do so
/// still. ComfyUI names a change to a norm of FLUX after its tensor.
constexpr auto kOldEndings = std::to_array<Pair>({{"self_attn_to_q", "self_attn_q_proj"},
                                                  {"self_attn_to_k", "self_attn_k_proj"},
                                                  {"self_attn_to_v", "self_attn_v_proj"},
                                                  {"self_attn_to_out", "self_attn_out_proj"},
                                                  {"_to_out", "_to_out_0"},
                                                  {"_qkv_lora1", "_img_attn_qkv"},
                                                  {"_qkv_lora2", "_txt_attn_qkv"},
                                                  {"_proj_lora1", "_img_attn_proj"},
                                                  {"_proj_lora2", "_txt_attn_proj"},
                                                  {"_norm_scale", "_norm"}});

/// What PEFT, torch.compile, old diffusers and transformers put in some names and not in others.
constexpr auto kWrappers =
    std::to_array<std::string_view>({"base_model_model_", "_orig_mod_", "processor_", "text_model_"});

/// The prefix, and the component that it stands for. Both are empty where there is none.
Pair prefix_of(Architecture architecture, std::string_view flat) {
  const auto prefixes =
      architecture == Architecture::Sdxl ? std::span<const Pair>(kSdxlComponents) : kTransformerComponents;
  const auto found = std::ranges::find_if(prefixes, [&](const Pair& each) { return flat.starts_with(each.first); });
  return found != prefixes.end() ? *found : Pair();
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
  // XLabs' "qkv_lora1.down", where the digit belongs to the module.
  for (const auto& [marker, part] : {Pair(".down", "lora_down"), Pair(".up", "lora_up")}) {
    const std::optional<size_t> place = find_marker(key, marker);
    const std::string_view module = key.substr(0, place.value_or(0));
    if (module.ends_with("_lora1") || module.ends_with("_lora2")) return split(module.size(), part);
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

std::string_view component_of_lora_module(Architecture architecture, std::string_view spelling) {
  const std::string flat = flat_lora_name(spelling);
  if (const std::string_view owner = prefix_of(architecture, flat).second; !owner.empty()) return owner;
  const auto is_in = [&](const char* block) { return flat.find(block) != std::string::npos; };
  const bool is_in_a_block = architecture == Architecture::Sdxl
                                 ? std::ranges::any_of(std::array{"down_blocks_", "mid_block_", "up_blocks_",
                                                                  "input_blocks_", "middle_block_", "output_blocks_"},
                                                       is_in)
                                 : std::ranges::any_of(std::array{"blocks_", "layers_", "_refiner_"}, is_in);
  return is_in_a_block ? denoiser_of(architecture) : "";
}

bool is_of_an_embedding_table(Architecture architecture, std::string_view key) {
  const std::string flat = flat_lora_name(key);
  const auto is_in = [&](const char* table) { return flat.find(table) != std::string::npos; };
  return architecture != Architecture::Sdxl && prefix_of(architecture, flat).second.starts_with("text_encoder") &&
         std::ranges::any_of(std::array{"_embed_tokens_", "_shared_", "_relative_attention_bias_"}, is_in);
}

std::string flat_lora_name(std::string_view name) {
  std::string flat(name);
  std::ranges::replace(flat, '.', '_');
  for (const std::string_view wrapper : kWrappers) {
    if (const size_t place = flat.find(wrapper); place != std::string::npos) flat.erase(place, wrapper.size());
  }
  return flat;
}

LoraTargets::LoraTargets(const TensorMap& model)
    : architecture_(architecture_of(model)), resnets_(resnets_per_level(model)) {
  constexpr std::string_view kWeight = ".weight";
  for (const auto& [name, tensor] : model) {
    if (!name.ends_with(kWeight)) continue;
    const std::string module = name.substr(0, name.size() - kWeight.size());
    const size_t dot = module.find('.');
    by_flat_name_.emplace(module.substr(0, dot) + "." + flat_lora_name(module.substr(dot + 1)), module);
  }
}

std::optional<std::string> LoraTargets::module_named(std::string_view component, std::string_view flat) const {
  const auto found = by_flat_name_.find(formatted("{}.{}", component, flat));
  return found != by_flat_name_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<LoraTargets::Match> LoraTargets::find_in(std::string_view component, const std::string& flat) const {
  if (const auto module = module_named(component, flat)) return Match{{{*module}}};
  std::optional<ModuleParts> target;
  if (component == "transformer") {
    target = transformer_modules(architecture_, flat);
  } else if (component == "unet") {
    if (const auto name = unet_name_from_ldm(flat, resnets_, '_')) target = ModuleParts{{*name}};
  } else {
    target = ModuleParts{{"model." + flat}};  // Qwen is trained with its head or without.
  }
  if (!target) return std::nullopt;
  for (std::string& name : target->modules) {
    const auto module = module_named(component, flat_lora_name(name));
    if (!module) return std::nullopt;
    name = *module;
  }
  return Match{std::move(*target), true};
}

std::optional<LoraTargets::Match> LoraTargets::find(std::string_view spelling) const {
  const std::string whole = flat_lora_name(spelling);
  // A prefix can also be the start of a name that has none, as in "transformer_blocks".
  for (const auto& [prefix, owner] : {prefix_of(architecture_, whole), Pair()}) {
    const std::string_view component = owner.empty() ? denoiser_of(architecture_) : owner;
    const std::string flat = whole.substr(prefix.size());
    if (auto match = find_in(component, flat)) return match;
    const auto* ending =
        std::ranges::find_if(kOldEndings, [&](const Pair& each) { return flat.ends_with(each.first); });
    if (ending == kOldEndings.end()) continue;
    const std::string renamed = flat.substr(0, flat.size() - ending->first.size()).append(ending->second);
    if (auto match = find_in(component, renamed)) return match;
  }
  return std::nullopt;
}

}  // namespace tandem
