// Where the names that other programs give to SDXL's and the VAEs' tensors become diffusers' present ones. "LDM" is the
// naming of Stability's own code, which single files and many LoRAs use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/tensor/stored_tensor.h"

namespace tandem {

/// diffusers' present name for what a component's file in diffusers' layout calls `stored`.
std::string canonical_name(std::string_view component, std::string stored);

/// How many resnets each down block has, going by the "unet." tensors of `model`. Without any, SDXL's 2.
int64_t resnets_per_level(const TensorMap& model);

/// diffusers' name for a UNet's module or tensor, or nothing if the name is not LDM's. Neither has a prefix:
/// "input_blocks.4.0.in_layers.2" gives "down_blocks.1.resnets.0.conv1". For a LoRA's keys `separator` is '_', in the
/// name and in the result: "input_blocks_4_1_proj_in" gives "down_blocks_1_attentions_0_proj_in".
std::optional<std::string> unet_name_from_ldm(std::string_view name, int64_t resnets, char separator = '.');

/// Those whose names begin with `prefix`, less that prefix.
TensorMap tensors_under(const TensorMap& tensors, std::string_view prefix);

// Each of these gives one network's tensors in diffusers' names and shapes, and leaves out what diffusers has no
// place for. They make views, and read no data.

/// From LDM's names, with no prefix.
TensorMap unet_tensors(const TensorMap& stored);
/// From LDM's names or diffusers', alone or in a whole checkpoint.
TensorMap vae_tensors(const TensorMap& stored);
/// From LDM's names, with or without "control_model.", or diffusers'. Names of neither kind are kept.
TensorMap controlnet_tensors(const TensorMap& stored);
/// From OpenCLIP's names, with no prefix. It keeps q, k and v in one tensor, and its projection transposed.
TensorMap open_clip_tensors(const TensorMap& stored);

}  // namespace tandem
