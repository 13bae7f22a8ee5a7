// A checkpoint's pipeline, with no adapters.
#pragma once

#include "families/sdxl/sdxl.h"
#include "weights/checkpoint/checkpoint.h"

namespace tandem::test {

inline SdxlConfig config_of(const Checkpoint& checkpoint) {
  SdxlConfig config{.base = DenoiserConfig::read([&](std::string_view name) {
                      return checkpoint.has(name) ? std::optional(checkpoint.config(name)) : std::nullopt;
                    })};
  config.set_vae(checkpoint.config("vae"));
  return config;
}

}  // namespace tandem::test
