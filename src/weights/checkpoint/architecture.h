// The families of models that Tandem runs.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace tandem {

enum class Architecture { Sdxl, Flux, Flux2Klein, ZImage };

constexpr std::string_view name_of(Architecture architecture) {
  return std::array{"SDXL", "FLUX.1", "FLUX.2 klein", "Z-Image"}.at(static_cast<size_t>(architecture));
}

/// The component that denoises.
constexpr std::string_view denoiser_of(Architecture architecture) {
  return architecture == Architecture::Sdxl ? "unet" : "transformer";
}

}  // namespace tandem
