#include "weights/checkpoint/names.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/format.h"
#include "base/text.h"

namespace tandem {
namespace {

/// From when the VAE's attention had a class of its own in diffusers.
constexpr auto kOldAttention = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{".query.", ".to_q."}, {".key.", ".to_k."}, {".value.", ".to_v."}, {".proj_attn.", ".to_out.0."}});

/// transformers 5 may save these without the "text_model." that holds them.
constexpr std::array kTextModelParts = {"embeddings.", "encoder.", "final_layer_norm."};
/// T5 has an "encoder." too, and nothing above it.
constexpr std::array kT5Parts = {"encoder.block.", "encoder.embed_tokens.", "encoder.final_layer_norm."};

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr auto kUnetEnds = std::to_array<Renaming>({
    {"time_embed.0", "time_embedding.linear_1"},
    {"time_embed.2", "time_embedding.linear_2"},
    {"label_emb.0.0", "add_embedding.linear_1"},
    {"label_emb.0.2", "add_embedding.linear_2"},
    {"input_blocks.0.0", "conv_in"},
    {"out.0", "conv_norm_out"},
    {"out.2", "conv_out"},
});

constexpr auto kResnetLayers = std::to_array<Renaming>({
    {"in_layers.0", "norm1"},
    {"in_layers.2", "conv1"},
    {"emb_layers.1", "time_emb_proj"},
    {"out_layers.0", "norm2"},
    {"out_layers.3", "conv2"},
    {"skip_connection", "conv_shortcut"},
});

constexpr auto kVaeLayers = std::to_array<Renaming>({
    {"mid.block_1", "mid_block.resnets.0"},
    {"mid.block_2", "mid_block.resnets.1"},
    {"mid.attn_1.norm", "mid_block.attentions.0.group_norm"},
    {"mid.attn_1.q", "mid_block.attentions.0.to_q"},
    {"mid.attn_1.k", "mid_block.attentions.0.to_k"},
    {"mid.attn_1.v", "mid_block.attentions.0.to_v"},
    {"mid.attn_1.proj_out", "mid_block.attentions.0.to_out.0"},
    {"norm_out", "conv_norm_out"},
});

constexpr auto kOpenClipEnds = std::to_array<Renaming>({
    {"positional_embedding", "embeddings.position_embedding.weight"},
    {"token_embedding", "embeddings.token_embedding"},
    {"ln_final", "final_layer_norm"},
});

constexpr auto kOpenClipLayers = std::to_array<Renaming>({
    {"ln_1", "layer_norm1"},
    {"ln_2", "layer_norm2"},
    {"attn.out_proj", "self_attn.out_proj"},
    {"mlp.c_fc", "mlp.fc1"},
    {"mlp.c_proj", "mlp.fc2"},
});

/// What is left of a name as its parts are taken from the front.
class Parts {
 public:
  explicit Parts(std::string_view name, char separator = '.') : rest_(name), separator_(separator) {}

  /// Takes these parts, given with dots, if they come next.
  bool take(std::string_view parts) {
    const auto same = [&](char ours, char theirs) { return theirs == (ours == '.' ? separator_ : ours); };
    if (!std::ranges::equal(parts, rest_.substr(0, parts.size()), same)) return false;
    if (rest_.size() > parts.size() && rest_[parts.size()] != separator_) return false;
    rest_.remove_prefix(std::min(rest_.size(), parts.size() + 1));
    return true;
  }

  std::optional<int64_t> take_index() {
    constexpr size_t kMaxDigits = 4;
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    return !digits.empty() && digits.size() <= kMaxDigits && take(digits) ? parse_integer(digits) : std::nullopt;
  }

  /// What is left, under a module that is given with dots.
  std::string under(std::string module) const {
    std::ranges::replace(module, '.', separator_);
    return rest_.empty() ? module : formatted("{}{}{}", module, separator_, rest_);
  }

  /// The same, with the next parts renamed by the first row that fits them.
  std::optional<std::string> under(std::string_view prefix, std::span<const Renaming> table) {
    for (const auto& [theirs, ours] : table) {
      if (take(theirs)) return under(formatted("{}{}", prefix, ours));
    }
    return std::nullopt;
  }

 private:
  std::string_view rest_;
  char separator_;
};

/// LDM numbers the layers of all levels in one run. Each is a resnet, then perhaps attention, then perhaps a resampler.
std::optional<std::string> unet_layer(Parts& parts, const std::string& block, int64_t layer) {
  const auto member = parts.take_index();
  if (!member) return std::nullopt;
  if (parts.take("op")) return parts.under(block + ".downsamplers.0.conv");
  if (parts.take("conv")) return parts.under(block + ".upsamplers.0.conv");
  if (member == 1) return parts.under(formatted("{}.attentions.{}", block, layer));
  return member == 0 ? parts.under(formatted("{}.resnets.{}.", block, layer), kResnetLayers) : std::nullopt;
}

/// The length of a list of modules, going by a tensor that each has.
int64_t count_of(const TensorMap& tensors, std::string_view list, std::string_view member) {
  int64_t count = 0;
  while (tensors.contains(formatted("{}.{}.{}", list, count, member))) ++count;
  return count;
}

/// Those between conv_in and the first downsampler.
int64_t resnets_in_ldm(const TensorMap& stored) {
  int64_t count = 0;
  while (stored.contains(formatted("input_blocks.{}.0.in_layers.2.weight", count + 1))) ++count;
  return count;
}

/// LDM numbers the decoder's levels from the image inwards, and diffusers in the order that they run.
std::optional<std::string> vae_name(std::string_view name, int64_t levels) {
  Parts parts(name);
  if (parts.take("quant_conv") || parts.take("post_quant_conv") || parts.take("bn")) return std::string(name);
  if (parts.take("encoder.quant_conv")) return parts.under("quant_conv");
  if (parts.take("decoder.post_quant_conv")) return parts.under("post_quant_conv");
  const bool encoder = parts.take("encoder");
  if (!encoder && !parts.take("decoder")) return std::nullopt;
  if (auto renamed = parts.under(encoder ? "encoder." : "decoder.", kVaeLayers)) return renamed;
  const auto level = parts.take(encoder ? "down" : "up") ? parts.take_index() : std::nullopt;
  if (!level) return canonical_name("vae", std::string(name));
  const std::string block =
      encoder ? formatted("encoder.down_blocks.{}", *level) : formatted("decoder.up_blocks.{}", levels - 1 - *level);
  if (parts.take("downsample")) return parts.under(block + ".downsamplers.0");
  if (parts.take("upsample")) return parts.under(block + ".upsamplers.0");
  const auto index = parts.take("block") ? parts.take_index() : std::nullopt;
  if (!index) return std::nullopt;
  const bool shortcut = parts.take("nin_shortcut");
  return parts.under(formatted("{}.resnets.{}{}", block, *index, shortcut ? ".conv_shortcut" : ""));
}

/// The hint's layers are convolutions at the even places, from 0 to `last_hint`.
std::optional<std::string> controlnet_name(std::string_view name, int64_t resnets, int64_t last_hint) {
  Parts parts(name);
  if (parts.take("middle_block_out.0")) return parts.under("controlnet_mid_block");
  const bool hint = parts.take("input_hint_block");
  const auto index = hint || parts.take("zero_convs") ? parts.take_index() : std::nullopt;
  if (!index) return unet_name_from_ldm(name, resnets);
  if (!hint) {
    parts.take("0");
    return parts.under(formatted("controlnet_down_blocks.{}", *index));
  }
  if (index == 0) return parts.under("controlnet_cond_embedding.conv_in");
  if (index == last_hint) return parts.under("controlnet_cond_embedding.conv_out");
  return parts.under(formatted("controlnet_cond_embedding.blocks.{}", *index / 2 - 1));
}

void split_qkv(TensorMap& into, const std::string& layer, std::string_view kind, const StoredTensor& fused) {
  if (!fused.dtype || fused.shape.empty() || fused.shape[0] % 3 != 0) return;  // They will be named as missing.
  const int64_t width = fused.shape[0] / 3;
  for (int64_t i = 0; i < 3; ++i) {
    into[formatted("{}self_attn.{}_proj.{}", layer, "qkv"[i], kind)] = fused.rows(i * width, width);
  }
}

}  // namespace

std::string canonical_name(std::string_view component, std::string stored) {
  if (component.starts_with("text_encoder")) {
    if (std::ranges::any_of(kT5Parts, [&](const char* part) { return stored.starts_with(part); })) return stored;
    for (const char* part : kTextModelParts) {
      if (stored.starts_with(part)) stored.insert(0, "text_model.");
    }
  } else if (component == "vae") {
    for (const auto& [old, present] : kOldAttention) {
      if (const size_t place = stored.find(old); place != std::string::npos) stored.replace(place, old.size(), present);
    }
  }
  return stored;
}

int64_t resnets_per_level(const TensorMap& model) {
  const int64_t count = count_of(model, "unet.down_blocks.0.resnets", "conv1.weight");
  return count > 0 ? count : 2;
}

std::optional<std::string> unet_name_from_ldm(std::string_view name, int64_t resnets, char separator) {
  Parts parts(name, separator);
  if (auto renamed = parts.under("", kUnetEnds)) return renamed;
  if (parts.take("middle_block.0")) return parts.under("mid_block.resnets.0.", kResnetLayers);
  if (parts.take("middle_block.1")) return parts.under("mid_block.attentions.0");
  if (parts.take("middle_block.2")) return parts.under("mid_block.resnets.1.", kResnetLayers);
  const bool down = parts.take("input_blocks");
  if (!down && !parts.take("output_blocks")) return std::nullopt;
  const int64_t layer = parts.take_index().value_or(-1) - (down ? 1 : 0);  // The first input block is conv_in.
  if (layer < 0) return std::nullopt;
  const std::string block = formatted("{}_blocks.{}", down ? "down" : "up", layer / (resnets + 1));
  return unet_layer(parts, block, layer % (resnets + 1));
}

TensorMap tensors_under(const TensorMap& tensors, std::string_view prefix) {
  TensorMap inner;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) inner.emplace(name.substr(prefix.size()), tensor);
  }
  return inner;
}

TensorMap unet_tensors(const TensorMap& stored) {
  const int64_t resnets = resnets_in_ldm(stored);
  TensorMap tensors;
  for (const auto& [name, tensor] : stored) {
    if (const auto ours = unet_name_from_ldm(name, resnets)) tensors.emplace(*ours, tensor);
  }
  return tensors;
}

TensorMap vae_tensors(const TensorMap& stored) {
  TensorMap inner = tensors_under(stored, "first_stage_model.");
  if (inner.empty()) inner = tensors_under(stored, "vae.");
  const TensorMap& own = inner.empty() ? stored : inner;
  const int64_t levels = count_of(own, "decoder.up", "block.0.conv1.weight");
  TensorMap tensors;
  for (auto [name, tensor] : own) {
    const auto ours = vae_name(name, levels);
    if (!ours) continue;
    const std::vector<int64_t>& shape = tensor.shape;
    if (ours->find(".attentions.") != std::string::npos && shape.size() == 4 && shape[2] == 1 && shape[3] == 1) {
      tensor.shape.resize(2);  // LDM's attention is made of 1x1 convolutions.
      if (!tensor.strides.empty()) tensor.strides.resize(2);
    }
    tensors.emplace(*ours, std::move(tensor));
  }
  return tensors;
}

TensorMap controlnet_tensors(const TensorMap& stored) {
  const TensorMap inner = tensors_under(stored, "control_model.");
  const TensorMap& own = inner.empty() ? stored : inner;
  const int64_t resnets = resnets_in_ldm(own);
  int64_t last_hint = 0;
  while (own.contains(formatted("input_hint_block.{}.weight", last_hint + 2))) last_hint += 2;
  TensorMap tensors;
  for (const auto& [name, tensor] : own)
    tensors.emplace(controlnet_name(name, resnets, last_hint).value_or(name), tensor);
  return tensors;
}

TensorMap open_clip_tensors(const TensorMap& stored) {
  TensorMap tensors;
  for (const auto& [name, tensor] : stored) {
    Parts parts(name);
    if (name == "text_projection.weight") {
      tensors.emplace(name, tensor);  // Saved from a linear layer, and so the right way round.
    } else if (name == "text_projection" && tensor.shape.size() == 2) {
      tensors.emplace("text_projection.weight", tensor.transposed());
    } else if (const auto ours = parts.under("text_model.", kOpenClipEnds)) {
      tensors.emplace(*ours, tensor);
    } else if (const auto index = parts.take("transformer.resblocks") ? parts.take_index() : std::nullopt) {
      const std::string layer = formatted("text_model.encoder.layers.{}.", *index);
      if (parts.take("attn.in_proj_weight")) split_qkv(tensors, layer, "weight", tensor);
      if (parts.take("attn.in_proj_bias")) split_qkv(tensors, layer, "bias", tensor);
      if (const auto member = parts.under(layer, kOpenClipLayers)) tensors.emplace(*member, tensor);
    }
  }
  return tensors;
}

}  // namespace tandem
