// From pictures to the latents that a denoiser takes, and back.
#pragma once

#include "pipeline/pipeline_builder.h"

namespace tandem {

/// `pixels` gives the picture from -1 to 1, and `noise` the draw that samples its latents. `name` is for the inputs.
Value encode(PipelineBuilder& builder, const std::string& name, Size size,
             const std::function<std::vector<float>(ImageInputs&)>& pixels,
             const std::function<NoiseIndex(ImageInputs&)>& noise);

Value decode(PipelineBuilder& builder, const Value& latents);

/// Those that `encode` and `decode` read.
std::vector<HostTensor> host_tensors_of(const VaeConfig& vae);

}  // namespace tandem
