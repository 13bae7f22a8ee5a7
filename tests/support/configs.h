// A checkpoint's pipeline, with no adapters.
#pragma once

#include "pipeline/config.h"
#include "weights/checkpoint/checkpoint.h"

namespace tandem::test {

inline PipelineConfig config_of(const Checkpoint& checkpoint) {
  PipelineConfig config{.base = DenoiserConfig::read([&](std::string_view name) {
                          return checkpoint.has(name) ? std::optional(checkpoint.config(name)) : std::nullopt;
                        })};
  config.set_vae(checkpoint.config("vae"));
  return config;
}

}  // namespace tandem::test
