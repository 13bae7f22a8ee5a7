#include "backend/cuda/kernels/matmul/matmul_mma.cuh"

namespace tandem::cuda {

Launcher matmul_mma_turing(const ImplicitGemm& problem, size_t tile, const MmaGrid& grid) {
  return (problem.operands == DType::F16 ? launch_mma<__half, true> : launch_mma<Int8<__half>, true>)(problem, tile,
                                                                                                      grid);
}

}  // namespace tandem::cuda
