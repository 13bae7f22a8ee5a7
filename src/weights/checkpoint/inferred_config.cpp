#include "weights/checkpoint/inferred_config.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/config.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

namespace tandem {
using nlohmann::json;
namespace {

constexpr int64_t kHeadWidth = 64;
constexpr int64_t kGroups = 32;
constexpr int64_t kSdxlLatentChannels = 4;
/// How a head is divided among RoPE's axes is known only for this width.
constexpr int64_t kRopeHeadWidth = 128;

struct Shapes {
  /// Whether any tensor lies under this module.
  bool has(const std::string& module) const {
    const auto next = tensors.lower_bound(module + ".");
    return next != tensors.end() && next->first.starts_with(module + ".");
  }

  /// The length of a list of modules.
  int64_t count(const std::string& list) const {
    int64_t length = 0;
    while (has(formatted("{}.{}", list, length))) ++length;
    return length;
  }

  /// The same, where a gap would drop the layers after it in silence.
  int64_t depth(const std::string& list) const {
    const int64_t length = count(list);
    const std::string prefix = list + ".";
    for (auto next = tensors.lower_bound(prefix); next != tensors.end() && next->first.starts_with(prefix); ++next) {
      if (parse_integer(split(next->first.substr(prefix.size()), '.').front()) < length) continue;
      throw InputError("{} has no tensors for {}.{}; it is incomplete, so download it again", source, list, length);
    }
    return length;
  }

  const std::vector<int64_t>& of(const std::string& name) const {
    const auto found = tensors.find(name);
    if (found != tensors.end()) return found->second.shape;
    throw InputError("{} has no tensor for {}; it is incomplete, so download it again", source, quote(name));
  }

  int64_t extent(const std::string& name, size_t axis) const {
    const std::vector<int64_t>& shape = of(name);
    if (axis < shape.size() && shape[axis] > 0) return shape[axis];
    throw InputError("{}: {} cannot be {}; the file is damaged", source, quote(name), to_string(shape));
  }
  int64_t outputs(const std::string& layer) const { return extent(layer + ".weight", 0); }
  int64_t inputs(const std::string& layer) const { return extent(layer + ".weight", 1); }

  int64_t heads(const std::string& layer) const {
    const int64_t width = outputs(layer);
    if (width % kHeadWidth == 0) return width / kHeadWidth;
    throw InputError("{}: {} is {} wide, but without a config Tandem takes heads to be {} wide; use diffusers' layout",
                     source, quote(layer), width, kHeadWidth);
  }

  const TensorMap& tensors;
  const std::string& source;
};

/// A config describes a block by one count of resnets and one depth. Distilled models break that, and taking the first
/// of each would skip layers in silence.
void require_regular(const Shapes& shapes, const std::string& block, int64_t resnets, int64_t depth) {
  bool regular = shapes.count(block + ".resnets") == resnets;
  for (int64_t i = 0; i < shapes.count(block + ".attentions"); ++i) {
    regular = regular && shapes.count(formatted("{}.attentions.{}.transformer_blocks", block, i)) == depth;
  }
  if (regular) return;
  throw InputError(
      "{}: its {} lacks layers or has extra ones, as in SSD-1B and Vega, which Tandem does not run; "
      "choose another file",
      shapes.source, block);
}

/// What a UNet and a ControlNet share: the embeddings, the way down and the middle.
json infer_encoder(const Shapes& shapes) {
  const int64_t levels = shapes.count("down_blocks");
  const int64_t resnets = shapes.count("down_blocks.0.resnets");
  json config = {{"addition_embed_type", "text_time"},
                 {"addition_time_embed_dim", 256},
                 {"cross_attention_dim", 2048},
                 {"in_channels", shapes.inputs("conv_in")},
                 {"layers_per_block", resnets},
                 {"norm_num_groups", kGroups},
                 {"projection_class_embeddings_input_dim", shapes.inputs("add_embedding.linear_1")},
                 {"use_linear_projection", true}};
  const std::string middle = "mid_block.attentions.0";
  for (int64_t i = 0; i < std::max<int64_t>(levels, 1); ++i) {
    const std::string block = formatted("down_blocks.{}", i);
    const std::string resnet = block + ".resnets.0.conv1";
    const bool attends = shapes.has(block + ".attentions");
    // The middle block takes the last level's settings.
    const std::string transformer = !attends && i == levels - 1 ? middle : block + ".attentions.0";
    const int64_t depth = shapes.has(transformer) ? shapes.count(transformer + ".transformer_blocks") : 1;
    int64_t heads = ceil_div(shapes.outputs(resnet), kHeadWidth);
    if (shapes.has(transformer)) {
      config["use_linear_projection"] = shapes.of(transformer + ".proj_in.weight").size() == 2;
    }
    if (shapes.has(transformer) && depth > 0) {
      heads = shapes.heads(resnet);
      config["cross_attention_dim"] = shapes.inputs(transformer + ".transformer_blocks.0.attn2.to_k");
    }
    require_regular(shapes, block, resnets, depth);
    config["block_out_channels"].push_back(shapes.outputs(resnet));
    config["attention_head_dim"].push_back(heads);
    config["transformer_layers_per_block"].push_back(depth);
    config["down_block_types"].push_back(attends ? "CrossAttnDownBlock2D" : "DownBlock2D");
  }
  if (!shapes.has(middle)) config["mid_block_type"] = "UNetMidBlock2D";
  require_regular(shapes, "mid_block", shapes.has(middle) ? 2 : 1, config["transformer_layers_per_block"].back());
  return config;
}

/// What CLIP's two towers share.
json infer_transformer(const Shapes& shapes, const std::string& tower) {
  const std::string mlp = tower + ".encoder.layers.0.mlp.fc1";
  return {{"hidden_size", shapes.inputs(mlp)},
          {"intermediate_size", shapes.outputs(mlp)},
          {"layer_norm_eps", 1e-5},
          {"num_hidden_layers", shapes.count(tower + ".encoder.layers")}};
}

int64_t rope_heads(const Shapes& shapes, const std::string& attention) {
  if (const int64_t head = shapes.outputs(attention + ".norm_q"); head != kRopeHeadWidth) {
    throw InputError(
        "{}: its heads are {} wide, but without a config Tandem takes them to be {}; use diffusers' layout",
        shapes.source, head, kRopeHeadWidth);
  }
  return shapes.outputs(attention + ".to_q") / kRopeHeadWidth;
}

/// What FLUX.1 and FLUX.2 share.
json infer_flux_blocks(const Shapes& shapes) {
  return {{"attention_head_dim", kRopeHeadWidth},
          {"in_channels", shapes.inputs("x_embedder")},
          {"joint_attention_dim", shapes.inputs("context_embedder")},
          {"num_attention_heads", rope_heads(shapes, "transformer_blocks.0.attn")},
          {"num_layers", shapes.depth("transformer_blocks")},
          {"num_single_layers", shapes.depth("single_transformer_blocks")},
          {"patch_size", 1}};
}

json infer_flux(const Shapes& shapes) {
  json config = infer_flux_blocks(shapes);
  config["_class_name"] = "FluxTransformer2DModel";
  config["guidance_embeds"] = shapes.has("time_text_embed.guidance_embedder");
  config["pooled_projection_dim"] = shapes.inputs("time_text_embed.text_embedder.linear_1");
  return config;
}

json infer_klein(const Shapes& shapes) {
  const std::string mlp = "transformer_blocks.0.ff.linear_out";
  json config = infer_flux_blocks(shapes);
  config["_class_name"] = "Flux2Transformer2DModel";
  config["axes_dims_rope"] = {32, 32, 32, 32};
  config["eps"] = 1e-6;
  config["guidance_embeds"] = false;
  config["mlp_ratio"] = static_cast<double>(shapes.inputs(mlp)) / static_cast<double>(shapes.outputs(mlp));
  config["rope_theta"] = 2000;
  config["timestep_guidance_channels"] = shapes.inputs("time_guidance_embed.timestep_embedder.linear_1");
  return config;
}

json infer_z_image(const Shapes& shapes) {
  constexpr int64_t kPatch = 2;
  const int64_t heads = rope_heads(shapes, "layers.0.attention");
  return {{"_class_name", "ZImageTransformer2DModel"},
          {"all_f_patch_size", json::array({1})},
          {"all_patch_size", json::array({kPatch})},
          {"axes_dims", {32, 48, 48}},
          {"axes_lens", {1536, 512, 512}},
          {"cap_feat_dim", shapes.inputs("cap_embedder.1")},
          {"dim", shapes.outputs("cap_embedder.1")},
          {"in_channels", shapes.inputs("all_x_embedder.2-1") / (kPatch * kPatch)},
          {"n_heads", heads},
          {"n_kv_heads", heads},
          {"n_layers", shapes.depth("layers")},
          {"n_refiner_layers", std::max(shapes.depth("noise_refiner"), shapes.depth("context_refiner"))},
          {"norm_eps", 1e-5},
          {"qk_norm", true},
          {"rope_theta", 256.0},
          {"t_scale", 1000.0}};
}

/// How a VAE's latents are normalised is not among its tensors' shapes, so it goes by the family.
void add_latent_settings(const Shapes& shapes, json& config) {
  if (shapes.has("bn")) {
    config["_class_name"] = "AutoencoderKLFlux2";
    config["batch_norm_eps"] = 1e-4;
    config["patch_size"] = {2, 2};
  } else if (config["latent_channels"] == kSdxlLatentChannels) {
    config["scaling_factor"] = 0.13025;
    return;
  } else {
    config["scaling_factor"] = 0.3611;
    config["shift_factor"] = 0.1159;
  }
  config["use_quant_conv"] = shapes.has("quant_conv");
  config["use_post_quant_conv"] = shapes.has("post_quant_conv");
}

}  // namespace

std::string infer_transformer_config(Architecture architecture, const TensorMap& tensors, const std::string& source) {
  const Shapes shapes{tensors, source};
  if (architecture == Architecture::ZImage) return infer_z_image(shapes).dump();
  return (architecture == Architecture::Flux ? infer_flux(shapes) : infer_klein(shapes)).dump();
}

std::string infer_unet_config(const TensorMap& tensors, const std::string& source) {
  const Shapes shapes{tensors, source};
  json config = infer_encoder(shapes);
  const json depths = config["transformer_layers_per_block"];
  for (size_t i = 0; i < depths.size(); ++i) {
    const std::string block = formatted("up_blocks.{}", i);
    require_regular(shapes, block, shapes.count("down_blocks.0.resnets") + 1, depths[depths.size() - 1 - i]);
    config["up_block_types"].push_back(shapes.has(block + ".attentions") ? "CrossAttnUpBlock2D" : "UpBlock2D");
  }
  config["_class_name"] = "UNet2DConditionModel";
  config["out_channels"] = shapes.outputs("conv_out");
  config["sample_size"] = 128;
  return config.dump();
}

std::string infer_controlnet_config(const TensorMap& tensors, const std::string& source) {
  const Shapes shapes{tensors, source};
  json config = infer_encoder(shapes);
  config["_class_name"] = "ControlNetModel";
  config["conditioning_channels"] = shapes.inputs("controlnet_cond_embedding.conv_in");
  json& channels = config["conditioning_embedding_out_channels"];
  channels.push_back(shapes.outputs("controlnet_cond_embedding.conv_in"));
  for (int64_t i = 1; i < shapes.count("controlnet_cond_embedding.blocks"); i += 2) {
    channels.push_back(shapes.outputs(formatted("controlnet_cond_embedding.blocks.{}", i)));
  }
  return config.dump();
}

std::string infer_vae_config(const TensorMap& tensors, const std::string& source) {
  const Shapes shapes{tensors, source};
  json config = {{"_class_name", "AutoencoderKL"},
                 {"latent_channels", shapes.inputs("decoder.conv_in")},
                 {"layers_per_block", shapes.count("decoder.up_blocks.0.resnets") - 1},
                 {"norm_num_groups", kGroups},
                 {"sample_size", 1024}};
  add_latent_settings(shapes, config);
  for (int64_t i = std::max<int64_t>(shapes.count("decoder.up_blocks"), 1); i-- > 0;) {
    config["block_out_channels"].push_back(shapes.outputs(formatted("decoder.up_blocks.{}.resnets.0.conv1", i)));
    config["down_block_types"].push_back("DownEncoderBlock2D");
    config["up_block_types"].push_back("UpDecoderBlock2D");
  }
  // FLUX.2 also has a VAE whose decoder is narrower than its encoder.
  if (shapes.has("bn") && shapes.has("encoder.down_blocks")) {
    json encoder = json::array();
    for (size_t i = 0; i < config["block_out_channels"].size(); ++i) {
      encoder.push_back(shapes.outputs(formatted("encoder.down_blocks.{}.resnets.0.conv1", i)));
    }
    if (encoder != config["block_out_channels"]) {
      config["decoder_block_out_channels"] = std::exchange(config["block_out_channels"], encoder);
    }
  }
  return config.dump();
}

std::string infer_text_encoder_config(const TensorMap& tensors, bool second, const std::string& source) {
  const Shapes shapes{tensors, source};
  json config = infer_transformer(shapes, "text_model");
  config["model_type"] = "clip_text_model";
  config["hidden_act"] = second ? "gelu" : "quick_gelu";
  config["max_position_embeddings"] = shapes.outputs("text_model.embeddings.position_embedding");
  config["num_attention_heads"] = shapes.heads("text_model.encoder.layers.0.mlp.fc2");
  config["projection_dim"] = second ? json(shapes.outputs("text_projection")) : config["hidden_size"];
  config["vocab_size"] = shapes.outputs("text_model.embeddings.token_embedding");
  // SDXL never runs CLIP-L's twelfth layer, so some files leave it out. The context is still the eleventh's.
  if (!second && config["hidden_size"] == 768 && config["num_hidden_layers"] == 11) config["num_hidden_layers"] = 12;
  return config.dump();
}

std::string infer_t5_config(const TensorMap& tensors, const std::string& source) {
  const Shapes shapes{tensors, source};
  const std::string attention = "encoder.block.0.layer.0.SelfAttention.";
  const int64_t heads = shapes.inputs(attention + "relative_attention_bias");
  return json{{"d_ff", shapes.outputs("encoder.block.0.layer.1.DenseReluDense.wi_0")},
              {"d_kv", shapes.outputs(attention + "q") / heads},
              {"d_model", shapes.inputs("shared")},
              {"dense_act_fn", "gelu_new"},
              {"feed_forward_proj", "gated-gelu"},
              {"is_gated_act", true},
              {"layer_norm_epsilon", 1e-6},
              {"model_type", "t5"},
              {"num_heads", heads},
              {"num_layers", shapes.depth("encoder.block")},
              {"relative_attention_max_distance", 128},
              {"relative_attention_num_buckets", shapes.outputs(attention + "relative_attention_bias")},
              {"vocab_size", shapes.outputs("shared")}}
      .dump();
}

std::string infer_qwen_config(const TensorMap& tensors, const std::string& source) {
  const Shapes shapes{tensors, source};
  const std::string attention = "model.layers.0.self_attn.";
  const int64_t head = shapes.outputs(attention + "q_norm");
  return json{{"attention_bias", tensors.contains(attention + "q_proj.bias")},
              {"head_dim", head},
              {"hidden_act", "silu"},
              {"hidden_size", shapes.inputs("model.embed_tokens")},
              {"intermediate_size", shapes.outputs("model.layers.0.mlp.up_proj")},
              {"max_position_embeddings", 40960},
              {"model_type", "qwen3"},
              {"num_attention_heads", shapes.outputs(attention + "q_proj") / head},
              {"num_hidden_layers", shapes.depth("model.layers")},
              {"num_key_value_heads", shapes.outputs(attention + "k_proj") / head},
              {"rms_norm_eps", 1e-6},
              {"rope_theta", 1000000},
              {"vocab_size", shapes.outputs("model.embed_tokens")}}
      .dump();
}

std::string infer_image_encoder_config(const TensorMap& tensors, const std::string& source) {
  const Shapes shapes{tensors, source};
  json config = infer_transformer(shapes, "vision_model");
  const int64_t width = config["hidden_size"];
  const int64_t patch = shapes.extent("vision_model.embeddings.patch_embedding.weight", 2);
  const int64_t patches = shapes.outputs("vision_model.embeddings.position_embedding") - 1;
  config["model_type"] = "clip_vision_model";
  // ViT-B and ViT-L are taken to be OpenAI's. The wider ones are OpenCLIP's, and all have 16 heads.
  config["hidden_act"] = width == 768 || width == 1024 ? "quick_gelu" : "gelu";
  config["num_attention_heads"] = width > 1024 ? 16 : shapes.heads("vision_model.encoder.layers.0.mlp.fc2");
  config["num_channels"] = shapes.inputs("vision_model.embeddings.patch_embedding");
  config["patch_size"] = patch;
  config["image_size"] = std::llround(std::sqrt(patches) * static_cast<double>(patch));
  if (shapes.has("visual_projection")) config["projection_dim"] = shapes.outputs("visual_projection");
  return config.dump();
}

std::string infer_ip_adapter_config(const TensorMap& tensors, const std::string& source) {
  const Shapes shapes{tensors, source};
  if (!tensors.contains("image_proj.latents")) {
    const int64_t context = shapes.outputs("image_proj.norm");
    return json{{"kind", "linear"},
                {"embedding_width", shapes.inputs("image_proj.proj")},
                {"context_width", context},
                {"tokens", shapes.outputs("image_proj.proj") / context}}
        .dump();
  }
  return json{{"kind", "resampler"},
              {"embedding_width", shapes.inputs("image_proj.proj_in")},
              {"context_width", shapes.outputs("image_proj.proj_out")},
              {"tokens", shapes.extent("image_proj.latents", 1)},
              {"width", shapes.outputs("image_proj.proj_in")},
              {"depth", shapes.count("image_proj.layers")},
              {"heads", shapes.heads("image_proj.layers.0.0.to_q")},
              {"mlp_width", shapes.outputs("image_proj.layers.0.1.1")}}
      .dump();
}

std::string vision_config_in(const std::string& config_json, const std::string& source) {
  const json whole = parse_json(config_json, source);
  if (!whole.contains("vision_config") || !whole["vision_config"].is_object()) return config_json;
  json config = whole["vision_config"];
  // The whole model's projections follow the outer value, and the inner one is often a stale default.
  if (whole.contains("projection_dim")) config["projection_dim"] = whole["projection_dim"];
  return config.dump();
}

}  // namespace tandem
