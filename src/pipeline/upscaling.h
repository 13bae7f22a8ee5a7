// One pass of an upscaler over a picture: its graph, its input and its result.
#pragma once

#include <span>

#include "formats/image/image.h"
#include "models/upscaler.h"
#include "request/request.h"

namespace tandem {

constexpr std::string_view kUpscaler = "upscaler";

/// One stage, with one input that is not constant, and the output `kImageOutput`.
Graph build_upscaling(const UpscalerConfig& config, Precision precision, Size size);

void write_upscaling_input(const UpscalerConfig& config, const Image& picture, std::span<std::byte> target);

/// A value that is not finite is an Error.
Image read_upscaled(const UpscalerConfig& config, const Image& picture, const Tensor& output,
                    std::span<const std::byte> data);

}  // namespace tandem
