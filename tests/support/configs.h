// A checkpoint's pipeline, with no adapters.
#pragma once

#include "pipeline/config.h"
#include "weights/checkpoint.h"

namespace tandem::test {

inline PipelineConfig config_of(const Checkpoint& checkpoint) {
  return PipelineConfig::read([&](std::string_view name) {
    return checkpoint.has(name) ? std::optional(checkpoint.config(name)) : std::nullopt;
  });
}

}  // namespace tandem::test
