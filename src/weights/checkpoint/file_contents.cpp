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
constexpr std::array kWanted = {"a model of SDXL, FLUX.1, FLUX.2 klein or Z-Image",
                                "a model of FLUX.1, FLUX.2 klein or Z-Image",
                                "a VAE",
                                "an SDXL ControlNet",
                                "a CLIP image encoder",
                                "an SDXL IP-Adapter",
                                "an SDXL text embedding"};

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
    {".wscales", "Nunchaku's SVDQuant"},
    {".qweight", "AWQ or GPTQ"},
    {".weight_scale_inv", "scales for blocks"},
    {".weight_scale", "scales"},
    {".scale_weight", "scales"},
    {".weight._scale", "Quanto"},
    {".comfy_quant", "scales"},
    {".quant_state.", "bitsandbytes"},
    {".SCB", "bitsandbytes"},
});

/// They share names with the transformers that Tandem runs.
constexpr auto kRelatives = std::to_array<Signature>({
    {"distilled_guidance_layer.", "a Chroma model"},
    {"token_refiner.", "a Hunyuan model"},
    {"double_stream_blocks.", "a HiDream model"},
    {"controlnet_x_embedder.", "a ControlNet for FLUX.1"},
    {"pos_embed_input.", "a ControlNet for a transformer"},
    {"control_all_x_embedder.", "a ControlNet for Z-Image"},
    {"ip_adapter_double_stream", "an IP-Adapter for FLUX.1"},
    {"siglip_embedder.", "a Z-Image Omni model"},
    {"dec_net.", "a Z-Image model for pixels"},
    {".img_mlp.gate_proj.", "an Ovis model"},
    {".img_mod.1.", "a Qwen-Image model"},
});

constexpr auto kOthers = std::to_array<Signature>({
    {"double_blocks.", "a model of the Flux family that is incomplete or of an unknown kind"},
    {"single_transformer_blocks.", "a model of the Flux family that is incomplete or of an unknown kind"},
    {"cap_embedder.", "a Lumina model, or one like it"},
    {"blocks.0.cross_attn.norm_k.", "a Wan model"},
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
});

class KindDetector {
 public:
  explicit KindDetector(const TensorMap& tensors) : tensors_(tensors) {}

  Detected run() const {
    if (has("lllite_")) return other("a ControlNet-LLLite");
    if (has("lora_controlnet")) return other("a Control-LoRA");
    if (has("model.diffusion_model.input_blocks.0.0.weight")) return unet();
    if (has("to_k_ip.") && has("image_proj.")) return ip_adapter();
    if (has_any({"lora_down.", "lora_A.", "lora.down.", "lora_linear_layer.", "_lora1.down.", ".hada_w1", ".lokr_w"})) {
      return other("a LoRA", "give it with --lora");
    }
    if (const auto found = match_signatures(kRelatives)) return *found;
    if (const Architecture found = architecture(); found != Architecture::Sdxl) return transformer(found);
    if (has_any({"input_hint_block.", "controlnet_cond_embedding."}) && !has("motion_modules.")) {
      if (is_xl()) return usable(Contents::ControlNet, "give it with --controlnet");
      return other(formatted("a ControlNet for {}", older_family()));
    }
    if (has("vision_model.embeddings.class_embedding")) return usable(Contents::ImageEncoder, {});
    if (const auto found = match_signatures(kOthers)) return *found;
    if (has_any({"text_model.embeddings.", ".SelfAttention.", "embed_tokens.", "token_embd."})) {
      return other("a text encoder", "give it with --text-encoder");
    }
    if (has_any({"input_blocks.0.0.weight", "time_embedding.linear_1."})) return unet();
    if (has("decoder.conv_in.weight") && !has("diffusion_model.")) return vae();
    return embedding();
  }

  Architecture architecture() const {
    if (has("single_stream_modulation.")) return Architecture::Flux2Klein;
    if (has("cap_pad_token")) return Architecture::ZImage;
    const bool is_flux = has_any({"single_blocks.", "single_transformer_blocks."}) &&
                         has_any({"vector_in.", "time_text_embed.text_embedder."});
    return is_flux ? Architecture::Flux : Architecture::Sdxl;
  }

  std::optional<Detected> quantisation() const {
    if (auto found = match_signatures(kQuantised)) return found;
    // Detects fp8 weights with scale tensors, however the scales are named. CLIP's logit_scale is not such a scale,
    // and nor is a norm's in FLUX.
    const auto is_fp8 = [](const auto& entry) { return entry.second.type.starts_with("F8"); };
    const auto is_a_scale = [](const auto& entry) {
      return entry.first.find("scale") != std::string::npos && !entry.first.ends_with("logit_scale") &&
             !entry.first.ends_with("norm.scale");
    };
    const bool is_scaled = std::ranges::any_of(tensors_, is_fp8) && std::ranges::any_of(tensors_, is_a_scale);
    if (is_scaled) return other("scales");
    const auto is_bare_codes = [](const auto& entry) {
      const StoredTensor& tensor = entry.second;
      return entry.first.ends_with(".weight") && !tensor.dtype && (tensor.type == "I8" || tensor.type == "U8");
    };
    return std::ranges::any_of(tensors_, is_bare_codes) ? std::optional(other("integers of an unknown form"))
                                                        : std::nullopt;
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
      return {Contents::Checkpoint, "an SDXL checkpoint", "give it with --model"};
    }
    return other("a bare UNet, without text encoders");
  }

  Detected transformer(Architecture architecture) const {
    if (has_any({"controlnet_blocks.", "input_hint_block."})) {
      return other(formatted("a ControlNet for {}", name_of(architecture)));
    }
    if (architecture == Architecture::Flux2Klein && has_any({"guidance_in.", "guidance_embedder."})) {
      return other("a FLUX.2 dev model");
    }
    // Those that also take a picture have a wider first layer.
    constexpr int64_t kFluxInputs = 64;
    const int64_t width = std::max(inputs("img_in.weight"), inputs("x_embedder.weight"));
    if (architecture == Architecture::Flux && width > kFluxInputs) {
      if (width == 2 * kFluxInputs) return other("a FLUX.1 Canny or Depth model");
      return other(width == 6 * kFluxInputs ? "a FLUX.1 Fill model" : "a FLUX.1 model that also takes a picture");
    }
    return {Contents::Transformer, formatted("a {} model", name_of(architecture)), "give it with --model"};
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
    const int64_t channels = inputs("decoder.conv_in.weight");
    const auto of = [](std::string_view family) {
      return Detected{Contents::Vae, formatted("{} VAE", family), "give it with --vae"};
    };
    if (channels == 4) return of("an SDXL");
    if (channels == 16 && !has("quant_conv.")) return of("a FLUX.1");
    if (has("bn.running_mean")) return of("a FLUX.2");
    return other(formatted("a VAE with {} latent channels that is not SDXL's, FLUX.1's or FLUX.2's", channels));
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

Architecture architecture_of(const TensorMap& tensors) { return KindDetector(tensors).architecture(); }

void refuse_quantised(const TensorMap& tensors, const std::filesystem::path& file) {
  if (const auto found = KindDetector(tensors).quantisation()) {
    throw InputError(
        "{} is a model that is quantised with {}, which Tandem does not read; choose its bf16, fp16, fp8 or GGUF file",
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
