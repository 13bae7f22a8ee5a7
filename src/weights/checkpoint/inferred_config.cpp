#include "weights/checkpoint/inferred_config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/config.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

namespace tandem {
using nlohmann::json;
namespace {

constexpr int64_t kHeadWidth = 64;
constexpr int64_t kGroups = 32;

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

}  // namespace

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
                 {"sample_size", 1024},
                 {"scaling_factor", 0.13025}};
  for (int64_t i = std::max<int64_t>(shapes.count("decoder.up_blocks"), 1); i-- > 0;) {
    config["block_out_channels"].push_back(shapes.outputs(formatted("decoder.up_blocks.{}.resnets.0.conv1", i)));
    config["down_block_types"].push_back("DownEncoderBlock2D");
    config["up_block_types"].push_back("UpDecoderBlock2D");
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
