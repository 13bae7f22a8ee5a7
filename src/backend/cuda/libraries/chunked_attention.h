// Attention from plain matrix products, for what fused kernels do not cover: Turing, fp32, and the VAE's one wide head.
#pragma once

#include "backend/cuda/libraries/gemm.h"

namespace tandem::cuda {

/// Takes as many queries at a time as have their fp32 scores fit in the workspace.
Launcher chunked_attention(const Call& call, const Buffer& workspace, Gemm& gemm);

}  // namespace tandem::cuda
