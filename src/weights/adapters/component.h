// The parts of a pipeline that come from files of their own: VAEs, ControlNets, IP-Adapters and their image encoders,
// text embeddings, InstantID and upscalers. Only an embedding's data is read. What belongs to another family of model
// is an InputError that says what it is.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/config.h"
#include "formats/tensor/stored_tensor.h"
#include "weights/catalog/catalog.h"
#include "weights/checkpoint/checkpoint.h"

namespace tandem {

struct Component {
  Config config() const { return {config_json, source}; }

  /// The file that the config was read or inferred from.
  std::string source;
  std::string config_json;
  /// By diffusers' names, with no component in front. Empty where the options need no weights and there are none.
  TensorMap tensors;
  HubSource hub;
};

// For these three, `options.model` is a folder, a hub name or one file. A lone file's config is inferred.

/// SDXL's, FLUX.1's or FLUX.2's. The folder may be a whole pipeline's, and the file a whole checkpoint.
Component open_vae(const CheckpointOptions& options);
/// The extra tensors of ControlNet Union are left in place.
Component open_controlnet(const CheckpointOptions& options);
/// transformers' CLIPVisionModelWithProjection: "vision_model.…" and "visual_projection.weight".
Component open_image_encoder(const CheckpointOptions& options);

/// Tensors keep the authors' names: "image_proj.proj.weight", "ip_adapter.1.to_k_ip.weight". The config has "kind"
/// ("linear" or "resampler"), "embedding_width", "context_width" and "tokens", and for a resampler also "width",
/// "depth", "heads" (of 64) and "mlp_width".
Component open_ip_adapter(const std::filesystem::path& file);

/// An RRDBNet in ESRGAN's, BSRGAN's or Real-ESRGAN's spelling, or a compact network. Tensors get Real-ESRGAN's names,
/// and the config is as `UpscalerConfig` reads it.
Component open_upscaler(const std::filesystem::path& file);

/// YuNet's ONNX file: from one of these folders or a folder in it, or else from the hub.
std::filesystem::path find_yunet(const CheckpointOptions& options);

/// Adds the tensors as "component.name", in place of any that the component had.
void add_prefixed(TensorMap& into, std::string_view component, const Component& source);
/// Adds "image_proj.SLOT.…" and, for each cross-attention of the "unet." tensors that `into` holds,
/// "unet.….attn2.processor.to_k_ip.SLOT.weight" and its `to_v_ip`. An adapter for another UNet is an InputError.
void add_ip_adapter(TensorMap& into, int slot, const Component& adapter);

struct TextEmbedding {
  int64_t vectors = 0;
  /// For each text encoder, [vectors, width].
  std::array<std::vector<float>, 2> values;
};

TextEmbedding read_embedding(const std::filesystem::path& file);
/// From tensors that `file` holds among others.
TextEmbedding read_embedding(const TensorMap& tensors, const std::filesystem::path& file);

struct InstantIdFiles {
  std::filesystem::path controlnet, ip_adapter;
  /// Empty unless detection is needed.
  std::filesystem::path detector, recogniser;
};

/// `folder` may also be the adapter's file. The message for a missing file says where to get it, and on what terms.
InstantIdFiles find_instantid(const std::filesystem::path& folder, const Catalog& catalog, bool needs_detection);

}  // namespace tandem
