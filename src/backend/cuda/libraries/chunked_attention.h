// Attention from plain matmuls, for what the fused kernels do not cover: Turing, fp32, and the VAE's one wide head.
#pragma once

#include "backend/cuda/libraries/gemm.h"

namespace tandem::cuda {

/// Processes the queries in chunks, each as large as lets its fp32 scores fit in the workspace.
Launcher chunked_attention(const Call& call, const Buffer& workspace, Gemm& gemm);

}  // namespace tandem::cuda
