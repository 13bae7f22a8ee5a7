#include "families/sdxl/sdxl.h"

#include "base/error.h"
#include "base/text.h"
#include "pipeline/decoded_inputs.h"
#include "request/unsupported_syntax.h"
#include "request/values.h"

namespace tandem {
namespace {

void resolve_control_types(const SdxlConfig& config, Request& request) {
  for (size_t i = 0; i < request.controls.size(); ++i) {
    Control& control = request.controls[i];
    const auto types = static_cast<size_t>(config.controls.at(i).types);
    // An ordinary ControlNet knows one kind of picture, and has no need to be told which.
    if (types == 0) continue;
    if (control.canny && !control.type) control.type = ControlType::Canny;
    if (!control.type || static_cast<size_t>(*control.type) >= types) {
      throw InputError("controlnet {} is a Union, which needs a control-type: one of {}", quote(control.name),
                       join(std::span(kControlTypes).first(std::min(types, kControlTypes.size()))));
    }
  }
}

void check_text_encoders(const DenoiserConfig& denoiser, const Request& request, const Embeddings& embeddings) {
  for (size_t i = 0; i < denoiser.text.size(); ++i) {
    if (!denoiser.text[i]) continue;
    const ClipConfig& encoder = *denoiser.text[i];
    if (*request.clip_skip > encoder.layers + 1) {
      throw InputError("clip-skip {}: a text encoder has only {} layers", *request.clip_skip, encoder.layers);
    }
    for (const auto& embedding : embeddings) {
      const int64_t width = std::ssize(embedding->values[i]) / embedding->vectors;
      if (width == encoder.width && embedding->vectors <= kChunkTokens) continue;
      throw InputError("{}: it has {} vectors of {}, and {} takes up to {} of {}", embedding->source,
                       embedding->vectors, width, kTextEncoders[i], kChunkTokens, encoder.width);
    }
  }
}

}  // namespace

ComponentRole Sdxl::role_of(std::string_view component) const {
  if (component == kAutoencoder) return ComponentRole::Autoencoder;
  if (component.ends_with("unet") || component.starts_with("controlnet")) return ComponentRole::Denoiser;
  return component.find(kTextEncoders[0]) != std::string_view::npos ? ComponentRole::TextEncoder
                                                                    : ComponentRole::Adapter;
}

std::vector<std::string> Sdxl::absent_components() const {
  std::vector<std::string> absent;
  // InstantID brings one ControlNet beyond a request's own.
  for (size_t i = config_.controls.size(); i <= kMaxControls; ++i) absent.push_back(numbered("controlnet", i));
  for (size_t i = config_.image_encoders.size(); i < kMaxImagePrompts; ++i)
    absent.push_back(numbered("image_encoder", i));
  if (config_.image_prompts.empty()) absent.emplace_back("image_proj");
  if (config_.refiner) return absent;
  for (const std::string_view part : {std::string_view("unet"), kTextEncoders[0], kTextEncoders[1]}) {
    absent.push_back(component_name(part, /*of_refiner=*/true));
  }
  return absent;
}

void Sdxl::resolve(Request& request, const DecodedInputs& decoded) const {
  if (!request.references.empty())
    throw InputError("SDXL takes no reference, which is for FLUX.2 klein; try image or ip-adapter");
  if (request.model_type)
    throw InputError("model-type is for FLUX and Z-Image; give a distilled SDXL its steps and guidance");
  check_prompt_syntax(request);
  resolve_control_types(config_, request);
  check_text_encoders(config_.base, request, decoded.embeddings);
  if (config_.refiner) check_text_encoders(*config_.refiner, request, decoded.embeddings);
  if (!decoded.face || decoded.face->embedding.empty()) return;
  const int64_t width = config_.image_prompts.back().projection.embedding_width;
  if (std::ssize(decoded.face->embedding) != width) {
    throw InputError("{}: the embedding has {} numbers, and InstantID takes {}", request.face->name,
                     decoded.face->embedding.size(), width);
  }
}

}  // namespace tandem
