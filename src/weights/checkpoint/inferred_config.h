// The JSON configs that a lone file lacks, as diffusers and transformers would write them. Sizes come from the
// tensors, which have diffusers' names and no prefix. All else is as the family's authors published it.
#pragma once

#include <string>

#include "formats/tensor/stored_tensor.h"
#include "weights/checkpoint/architecture.h"

namespace tandem {

// `source` names the file in the InputError for a tensor that is missing or makes no sense.

std::string infer_unet_config(const TensorMap& tensors, const std::string& source);
/// In the small ones a transformer can have its projections and no layers, which is a depth of 0.
std::string infer_controlnet_config(const TensorMap& tensors, const std::string& source);
std::string infer_transformer_config(Architecture architecture, const TensorMap& tensors, const std::string& source);
/// SDXL's, FLUX.1's or FLUX.2's.
std::string infer_vae_config(const TensorMap& tensors, const std::string& source);
/// The `second` is OpenCLIP's, with another activation and a projection.
std::string infer_text_encoder_config(const TensorMap& tensors, bool second, const std::string& source);
std::string infer_t5_config(const TensorMap& tensors, const std::string& source);
std::string infer_qwen_config(const TensorMap& tensors, const std::string& source);
std::string infer_image_encoder_config(const TensorMap& tensors, const std::string& source);
/// From its authors' names. `open_ip_adapter` lists the keys.
std::string infer_ip_adapter_config(const TensorMap& tensors, const std::string& source);

/// The image encoder's part of a whole CLIP's config. Any other config comes back as it is.
std::string vision_config_in(const std::string& config_json, const std::string& source);

}  // namespace tandem
