// Launches Tandem's own kernels. A step has a thousand short kernels, so from Hopper on each starts while the previous
// one is finishing (programmatic dependent launch). Every kernel launched here must call `grid_dependency_wait`.
#pragma once

#include <array>

#include "backend/cuda/card.h"
#include "backend/cuda/check.h"

namespace tandem::cuda {

/// Until this returns, a kernel may read weights and nothing else. No other input may be `__restrict__`, which would
/// let the compiler move its loads above the call.
__device__ inline void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The compute capability that the kernel's code was built for. In a build for older cards it is below the device's.
template <class Kernel>
int built_for(Kernel kernel) {
  cudaFuncAttributes attributes{};
  TANDEM_CHECK(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.ptxVersion;
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;
  unsigned cluster = 1;
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream, const Arguments&... arguments) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (built_for(kernel) >= kHopper && imitated_capability().value_or(kHopper) >= kHopper) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {grid.cluster, 1, 1};
  }
  const cudaLaunchConfig_t config{grid.blocks, grid.threads, grid.shared_bytes, stream, attributes.data(), count};
  TANDEM_CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace tandem::cuda
