// The activations as they are defined, for kernels whose time is not in them.
#pragma once

#include "backend/cuda/kernels/vectors.cuh"

namespace tandem::cuda {

__device__ inline float silu(float x) { return x * sigmoid(x); }
__device__ inline float gelu(float x) { return 0.5F * x * (1.0F + erff(x * 0.70710678F)); }
__device__ inline float tanh_gelu(float x) {
  return 0.5F * x * (1.0F + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
}

/// One of the three.
__device__ inline float activate(OpKind kind, float x) {
  return kind == OpKind::Silu ? silu(x) : kind == OpKind::Gelu ? gelu(x) : tanh_gelu(x);
}

}  // namespace tandem::cuda
