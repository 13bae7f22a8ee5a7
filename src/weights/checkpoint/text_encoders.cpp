#include "weights/checkpoint/text_encoders.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "weights/checkpoint/file_contents.h"
#include "weights/checkpoint/files.h"
#include "weights/checkpoint/inferred_config.h"
#include "weights/checkpoint/names.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr std::string_view kAccepted = "FLUX and Z-Image take CLIP-L, T5 v1.1 and Qwen3";

constexpr auto kT5Layers = std::to_array<Renaming>({
    {"attn_q", "layer.0.SelfAttention.q"},
    {"attn_k", "layer.0.SelfAttention.k"},
    {"attn_v", "layer.0.SelfAttention.v"},
    {"attn_o", "layer.0.SelfAttention.o"},
    {"attn_rel_b", "layer.0.SelfAttention.relative_attention_bias"},
    {"attn_norm", "layer.0.layer_norm"},
    {"ffn_gate", "layer.1.DenseReluDense.wi_0"},
    {"ffn_up", "layer.1.DenseReluDense.wi_1"},
    {"ffn_down", "layer.1.DenseReluDense.wo"},
    {"ffn_norm", "layer.1.layer_norm"},
});

constexpr auto kQwenLayers = std::to_array<Renaming>({
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_norm", "input_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_norm", "post_attention_layernorm"},
});

/// From llama.cpp's "LIST.N.LAYER.weight". A name that is not in its `list` comes back as it is.
std::string block_name(const std::string& name, Renaming list, std::span<const Renaming> layers) {
  if (!name.starts_with(list.first)) return name;
  std::vector<std::string_view> parts = split(std::string_view(name).substr(list.first.size()), '.');
  const auto row = parts.size() == 3 ? std::ranges::find(layers, parts[1], &Renaming::first) : layers.end();
  if (row != layers.end()) parts[1] = row->second;
  return std::string(list.second) + join(parts, ".");
}

std::optional<std::string> name_in(EncoderKind kind, const std::string& name) {
  const auto if_under = [](std::string_view prefix, const std::string& ours) {
    return ours.starts_with(prefix) ? std::optional(ours) : std::nullopt;
  };
  if (kind == EncoderKind::Clip) return if_under("text_model.", canonical_name("text_encoder", name));
  if (kind == EncoderKind::T5) {
    if (name == "shared.weight" || name == "token_embd.weight" || name == "encoder.embed_tokens.weight") {
      return "shared.weight";
    }
    if (name == "enc.output_norm.weight") return "encoder.final_layer_norm.weight";
    return if_under("encoder.", block_name(name, {"enc.blk.", "encoder.block."}, kT5Layers));
  }
  if (name == "token_embd.weight" || name == "embed_tokens.weight") return "model.embed_tokens.weight";
  if (name == "output_norm.weight" || name == "norm.weight") return "model.norm.weight";
  if (name.starts_with("layers.")) return "model." + name;
  return if_under("model.", block_name(name, {"blk.", "model.layers."}, kQwenLayers));
}

bool has_piece(const TensorMap& tensors, std::string_view piece) {
  return std::ranges::any_of(tensors, [&](const auto& entry) { return entry.first.find(piece) != std::string::npos; });
}

/// Other image models use encoders with the same names and widths, which only these marks tell apart.
bool is_of_kind(EncoderKind kind, const TensorMap& ours, const TensorMap& stored) {
  if (kind == EncoderKind::Clip) return ours.contains("text_model.embeddings.token_embedding.weight");
  if (kind == EncoderKind::T5) {
    const bool is_umt5 = ours.contains("encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight");
    return ours.contains("encoder.block.0.layer.1.DenseReluDense.wi_0.weight") && !is_umt5;
  }
  const bool is_gemma = has_piece(stored, "post_feedforward_layernorm") || has_piece(stored, "post_ffw_norm");
  return ours.contains("model.layers.0.self_attn.q_norm.weight") && !is_gemma && !has_piece(stored, "visual.");
}

std::string infer_config(EncoderKind kind, const TensorMap& tensors, const std::string& source) {
  if (kind == EncoderKind::Clip) return infer_text_encoder_config(tensors, /*second=*/false, source);
  return kind == EncoderKind::T5 ? infer_t5_config(tensors, source) : infer_qwen_config(tensors, source);
}

void add_encoder(TextEncoders& encoders, const TensorMap& stored, const fs::path& path) {
  for (const EncoderKind kind : {EncoderKind::Clip, EncoderKind::T5, EncoderKind::Qwen3}) {
    TensorMap tensors = text_encoder_tensors(kind, stored);
    if (!is_of_kind(kind, tensors, stored)) continue;
    refuse_quantised(stored, path);
    std::string config = infer_config(kind, tensors, path);
    encoders.emplace(kind, Component{path, std::move(config), std::move(tensors)});
    return;
  }
}

TextEncoders open_file(const fs::path& path) {
  const TensorFile file = read_tensor_file(path);
  // Qwen3-VL's GGUF has the tensors of Qwen3, since its image tower is in another file.
  if (const auto declared = file.metadata.find("general.architecture");
      declared != file.metadata.end() && declared->second != "qwen3" && file.tensors.contains("blk.0.attn_q.weight")) {
    throw InputError("{} is a language model of the kind {}; {}", path.string(), quote(declared->second), kAccepted);
  }
  TextEncoders encoders = text_encoders_within(file, path);
  if (encoders.empty()) add_encoder(encoders, file.tensors, path);
  if (!encoders.empty()) return encoders;
  refuse_quantised(file.tensors, path);
  throw InputError("{} holds no text encoder that Tandem runs; {}", path.string(), kAccepted);
}

EncoderKind kind_of(Config config) {
  const std::string type = config.text("model_type", "");
  if (type == "clip_text_model") return EncoderKind::Clip;
  if (type == "t5") return EncoderKind::T5;
  if (type == "qwen3") return EncoderKind::Qwen3;
  config.refuse("model_type", kAccepted);
}

TextEncoders open_folder(const CheckpointOptions& options) {
  const CheckpointFiles found = find_component_files(
      options, {"text_encoder", "--text-encoder", {""}, [](Config config) { kind_of(std::move(config)); }});
  const fs::path config = found.folder / "config.json";
  Component encoder{.source = config, .config_json = read_text(config, kMaxCheckpointText), .hub = found.hub};
  const EncoderKind kind = kind_of(encoder.config());
  encoder.tensors = text_encoder_tensors(kind, read_weights(found, "text_encoder", options.variant));
  return {{kind, std::move(encoder)}};
}

}  // namespace

std::string_view name_of(EncoderKind kind) { return std::array{"CLIP", "T5", "Qwen3"}.at(static_cast<size_t>(kind)); }

std::string component_of(EncoderKind kind) { return kind == EncoderKind::T5 ? "text_encoder_2" : "text_encoder"; }

std::vector<EncoderKind> encoders_of(Architecture architecture) {
  if (architecture == Architecture::Sdxl) return {};
  if (architecture == Architecture::Flux) return {EncoderKind::Clip, EncoderKind::T5};
  return {EncoderKind::Qwen3};
}

TensorMap text_encoder_tensors(EncoderKind kind, const TensorMap& stored) {
  TensorMap tensors;
  for (const auto& [name, tensor] : stored) {
    // Of T5's two copies of its table, "shared" comes later.
    if (const auto ours = name_in(kind, name)) tensors.insert_or_assign(*ours, tensor);
  }
  return tensors;
}

TextEncoders text_encoders_within(const TensorFile& file, const fs::path& path) {
  constexpr size_t kMaxEncoders = 8;
  const TensorMap all = tensors_under(file.tensors, "text_encoders.");
  std::set<std::string> names;
  for (const auto& [name, tensor] : all) {
    if (names.size() < kMaxEncoders) names.insert(name.substr(0, name.find('.')));
  }
  TextEncoders encoders;
  for (const std::string& name : names) {
    const TensorMap inner = tensors_under(all, name + ".transformer.");
    add_encoder(encoders, inner.empty() ? tensors_under(all, name + ".") : inner, path);
  }
  return encoders;
}

TextEncoders open_text_encoders(const CheckpointOptions& options) {
  return names_a_file(options.model) ? open_file(options.model) : open_folder(options);
}

}  // namespace tandem
