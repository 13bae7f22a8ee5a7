// SDXL base's shape, for tests of passes and plans that need no weights.
#pragma once

#include "families/sdxl/sdxl.h"
#include "pipeline/pipeline.h"

namespace tandem::test {

inline SdxlConfig sdxl_config() {
  return {.base = {.text = {ClipConfig{49408, 77, 768, 3072, 12, 12, 768, true, 1e-5F},
                            ClipConfig{49408, 77, 1280, 5120, 32, 20, 1280, false, 1e-5F}},
                   .unet = {.levels = {{320, 2, 5, 1, false, false},
                                       {640, 2, 10, 2, true, true},
                                       {1280, 2, 20, 10, true, true}},
                            .sample_size = 128,
                            .in_channels = 4,
                            .out_channels = 4,
                            .context_width = 2048,
                            .size_embedding_width = 256,
                            .conditions_width = 2816,
                            .linear_projection = true}},
          .vae = {.channels = {128, 256, 512, 512}, .resnets = 2, .latent_channels = 4}};
}

/// The hoisted graph of one image, as a GPU runs it.
inline Graph sdxl_graph(Size size, bool cfg_parallel, std::optional<Size> draft = std::nullopt, int cfg_branches = 2) {
  constexpr Precision kHalf{DType::F16, DType::F16};
  return build_pipeline(Sdxl(sdxl_config()), {kHalf, kHalf, {{"vae", {DType::BF16, DType::BF16}}}},
                        {.size = size, .cfg_branches = cfg_branches, .first_pass_size = draft}, cfg_parallel);
}

}  // namespace tandem::test
