#include "weights/checkpoint/file_contents.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr int64_t kSd1Width = 768;
constexpr int64_t kSd2Width = 1024;

struct Detected {
  Contents contents;
  std::string description;
  /// Advice for a user who passed this file as another kind, if there is better advice than to choose another file.
  std::string_view advice;
};

/// In the order of `Contents`.
constexpr std::array kWanted = {"an SDXL checkpoint",   "an SDXL VAE",        "an SDXL ControlNet",
                                "a CLIP image encoder", "an SDXL IP-Adapter", "an SDXL text embedding"};

Detected usable(Contents contents, std::string_view advice) {
  return {contents, kWanted.at(static_cast<size_t>(contents)), advice};
}
Detected other(std::string description, std::string_view advice = {}) {
  return {Contents::Other, std::move(description), advice};
}

/// A substring of a tensor's name that identifies a kind of file.
struct Signature {
  std::string_view piece;
  std::string_view description;
};

constexpr auto kUnetVariants = std::to_array<Signature>({
    {"edm_mean", "a Playground v2.5 model, which has EDM's noise schedule"},
    {"edm_vpred.", "a CosXL model, which has EDM's noise schedule"},
    {".time_stack.", "a Stable Video Diffusion model"},
    {"encoder_hid_proj.", "a Kolors model"},
});

constexpr auto kQuantised = std::to_array<Signature>({
    {"scaled_fp8", "scales"},
    {".weight_scale", "scales"},
    {".scale_weight", "scales"},
    {".weight._scale", "scales"},
    {".comfy_quant", "scales"},
    {".quant_state.", "bitsandbytes"},
    {".SCB", "bitsandbytes"},
});

constexpr auto kOthers = std::to_array<Signature>({
    {"double_blocks.", "a model of the Flux family"},
    {"single_transformer_blocks.", "a model of the Flux family"},
    {"joint_blocks.", "a Stable Diffusion 3 model"},
    {".norm1_context.", "a Stable Diffusion 3 model"},
    {"clip_txt_mapper.", "a Stable Cascade model"},
    {"effnet_mapper.", "a Stable Cascade model"},
    {"adaln_single.", "a PixArt model, or one like it"},
    {"motion_modules.", "an AnimateDiff motion module"},
    {"body.0.block1.", "a T2I-Adapter"},
    {"adapter.body.", "a T2I-Adapter"},
    {"decoder.layers.0.weight", "a tiny autoencoder (TAESD)"},
    {"taesd_decoder.", "a tiny autoencoder (TAESD)"},
    {"vision_model.head.probe", "a SigLIP image encoder"},
    {"text_model.embeddings.", "a text encoder"},
});

class KindDetector {
 public:
  explicit KindDetector(const TensorMap& tensors) : tensors_(tensors) {}

  Detected run() const {
    if (has("lllite_")) return other("a ControlNet-LLLite");
    if (has("lora_controlnet")) return other("a Control-LoRA");
    if (has("model.diffusion_model.input_blocks.0.0.weight")) return unet();
    if (has("to_k_ip.") && has("image_proj.")) return ip_adapter();
    if (has_any({"lora_down.", "lora_A.", "lora.down.", "lora_linear_layer.", ".hada_w1", ".lokr_w"})) {
      return other("a LoRA", "give it with --lora");
    }
    if (has_any({"input_hint_block.", "controlnet_cond_embedding."}) && !has("motion_modules.")) {
      if (is_xl()) return usable(Contents::ControlNet, "give it with --controlnet");
      return other(formatted("a ControlNet for {}", older_family()));
    }
    if (has("vision_model.embeddings.class_embedding")) return usable(Contents::ImageEncoder, {});
    if (const auto found = match_signatures(kOthers)) return *found;
    if (has_any({"input_blocks.0.0.weight", "time_embedding.linear_1."})) return unet();
    if (has("decoder.conv_in.weight") && !has("diffusion_model.")) return vae();
    return embedding();
  }

  std::optional<Detected> quantisation() const {
    if (auto found = match_signatures(kQuantised)) return found;
    // Detects fp8 weights with scale tensors, however the scales are named. CLIP's logit_scale is not such a scale.
    const auto is_fp8 = [](const auto& entry) { return entry.second.type.starts_with("F8"); };
    const auto is_a_scale = [](const auto& entry) {
      return entry.first.find("scale") != std::string::npos && !entry.first.ends_with("logit_scale");
    };
    const bool is_scaled = std::ranges::any_of(tensors_, is_fp8) && std::ranges::any_of(tensors_, is_a_scale);
    return is_scaled ? std::optional(other("scales")) : std::nullopt;
  }

 private:
  const StoredTensor* find(std::string_view piece) const {
    const auto found =
        std::ranges::find_if(tensors_, [&](const auto& entry) { return entry.first.find(piece) != std::string::npos; });
    return found != tensors_.end() ? &found->second : nullptr;
  }
  bool has(std::string_view piece) const { return find(piece) != nullptr; }
  bool has_any(std::initializer_list<std::string_view> pieces) const {
    return std::ranges::any_of(pieces, [&](std::string_view piece) { return has(piece); });
  }
  /// How wide the input of such a matrix or filter is.
  int64_t inputs(std::string_view piece) const {
    const StoredTensor* tensor = find(piece);
    return tensor != nullptr && tensor->shape.size() > 1 ? tensor->shape[1] : 0;
  }
  std::optional<Detected> match_signatures(std::span<const Signature> signatures) const {
    const auto found =
        std::ranges::find_if(signatures, [&](const Signature& signature) { return has(signature.piece); });
    return found != signatures.end() ? std::optional(other(std::string(found->description))) : std::nullopt;
  }

  /// It has a layer for the pooled text and the image's size. SD 2's unCLIP has the same layer, for an image.
  bool is_xl() const {
    return has_any({"label_emb.0.0.", "add_embedding.linear_1."}) && (has("conditioner.") || !has("cond_stage_model."));
  }
  std::string_view older_family() const {
    const int64_t width = inputs(".attn2.to_k.weight");
    if (width == kSd1Width) return "Stable Diffusion 1.x";
    return width == kSd2Width ? "Stable Diffusion 2.x" : "another family than SDXL";
  }

  Detected unet() const {
    if (const auto found = match_signatures(kUnetVariants)) return *found;
    if (!is_xl()) return other(formatted("a model of {}", older_family()));
    if (has("model.diffusion_model.") && has("conditioner.embedders.")) {
      return usable(Contents::Checkpoint, "give it with --model");
    }
    return other("a bare UNet, without text encoders");
  }

  Detected ip_adapter() const {
    if (inputs("to_k_ip.") == kSd1Width) return other("an IP-Adapter for Stable Diffusion 1.x");
    if (has("image_proj.proj.3.")) return other("a full-face IP-Adapter", "use a plain or a Plus one");
    if (has_any({"image_proj.proj.0.", "_lora."})) {
      return other("an IP-Adapter FaceID", "use a plain or a Plus IP-Adapter, or --instantid");
    }
    if (has_any({"image_proj.pos_emb.", "mean_pooled_seq."}) || !has_any({"image_proj.latents", "image_proj.proj."})) {
      return other("an IP-Adapter of an unknown form", "use a plain or a Plus one");
    }
    return usable(Contents::IpAdapter, "give it with --ip-adapter");
  }

  Detected vae() const {
    constexpr int64_t kLatentChannels = 4;
    const int64_t channels = inputs("decoder.conv_in.weight");
    if (channels == kLatentChannels) return usable(Contents::Vae, "give it with --vae");
    return other(formatted("a VAE with {} latent channels (those of Flux and Stable Diffusion 3 have 16)", channels));
  }

  Detected embedding() const {
    if (tensors_.contains("clip_g") || tensors_.contains("text_encoder_2") || tensors_.contains("text_encoders_1")) {
      return usable(Contents::Embedding, "put it among the embeddings of --models-dir");
    }
    if (tensors_.empty()) return other("a file with no tensors");
    const auto& [name, first] = *tensors_.begin();
    const int64_t width = tensors_.size() == 1 && !first.shape.empty() ? first.shape.back() : 0;
    if (width == kSd1Width || width == kSd2Width) {
      return other(formatted("a text embedding for Stable Diffusion {}.x", width == kSd1Width ? 1 : 2));
    }
    return other(formatted("a file of unknown tensors, such as {}", quote(name)));
  }

  const TensorMap& tensors_;
};

}  // namespace

void refuse_quantised(const TensorMap& tensors, const std::filesystem::path& file) {
  if (const auto found = KindDetector(tensors).quantisation()) {
    throw InputError(
        "{} is a model that is quantised with {}, which Tandem does not read; choose its fp16 or bf16 file",
        file.string(), found->description);
  }
}

void refuse_sd1_vae(const TensorMap& tensors, const std::string& prefix) {
  // From stabilityai/sd-vae-ft-mse. Its relatives were trained with the encoder frozen, or hardly moved it. In SDXL's
  // the last four are below -21.
  constexpr std::array kBias = {0.193F, 0.115F, -0.108F, -0.343F, -2.314F, -2.076F, -2.183F, -2.230F};
  constexpr float kMaxDrift = 0.15F;
  const auto found = tensors.find(prefix + "quant_conv.bias");
  if (found == tensors.end() || !found->second.dtype || found->second.elements() != std::ssize(kBias)) return;
  std::array<float, kBias.size()> bias{};
  found->second.read(0, bias.size(), DType::F32, bias.data());
  if (!std::ranges::equal(bias, kBias, [](float a, float b) { return std::abs(a - b) <= kMaxDrift; })) return;
  throw InputError(
      "{} holds a VAE of Stable Diffusion 1.x or 2.x, which would give wrong colours; give SDXL's with --vae",
      found->second.file->path().string());
}

Contents expect_contents(const TensorMap& tensors, const std::filesystem::path& file,
                         std::initializer_list<Contents> accepted) {
  const Detected found = KindDetector(tensors).run();
  if (std::ranges::find(accepted, found.contents) != accepted.end()) {
    refuse_quantised(tensors, file);
    return found.contents;
  }
  throw InputError("{} is {}, and Tandem needs {} here; {}", file.string(), found.description,
                   kWanted.at(static_cast<size_t>(*accepted.begin())),
                   found.advice.empty() ? "choose another file" : found.advice);
}

}  // namespace tandem
