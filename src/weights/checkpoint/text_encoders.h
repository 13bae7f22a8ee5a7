// The text encoders of FLUX and Z-Image in files of their own or inside a checkpoint, in transformers' names or
// llama.cpp's.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensor/tensor_file.h"
#include "weights/adapters/component.h"

namespace tandem {

enum class EncoderKind { Clip, T5, Qwen3 };

/// "CLIP", "T5" or "Qwen3".
std::string_view name_of(EncoderKind kind);
/// "text_encoder", or for T5 "text_encoder_2".
std::string component_of(EncoderKind kind);
/// None for SDXL, whose encoders are always its own.
std::vector<EncoderKind> encoders_of(Architecture architecture);

/// In the names that `Checkpoint::tensors` promises, without any decoder, head, projection or image tower.
TensorMap text_encoder_tensors(EncoderKind kind, const TensorMap& stored);

using TextEncoders = std::map<EncoderKind, Component>;

/// Those under "text_encoders." in a whole checkpoint, with inferred configs.
TextEncoders text_encoders_within(const TensorFile& file, const std::filesystem::path& path);

/// `options.model` is an encoder's file, folder or hub name, or a whole checkpoint's file. Anything else, such as an
/// encoder of another kind, is an InputError.
TextEncoders open_text_encoders(const CheckpointOptions& options);

}  // namespace tandem
