// Launchers as one CUDA graph.
#pragma once

#include <span>

#include "backend/cuda/kernels/kernels.h"
#include "base/handle.h"

namespace tandem::cuda {

using GraphHandle = Handle<cudaGraphExec_t, cudaGraphExecDestroy>;

/// The launchers must outlive it: they own the library plans whose kernels it refers to.
GraphHandle capture(std::span<const Launcher> launchers, cudaStream_t stream);

/// What one launch takes among `repeats` in a row. The stream is idle afterwards.
double measure_seconds(const Launcher& launcher, int repeats, cudaStream_t stream);

}  // namespace tandem::cuda
