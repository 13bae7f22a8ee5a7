#include "backend/cuda/kernels/matmul/matmul_mma.cuh"

namespace tandem::cuda {

Launcher matmul_mma_16(const ImplicitGemm& problem, size_t tile, const MmaGrid& grid) {
  return (problem.operands == DType::F16 ? launch_mma<__half, false> : launch_mma<__nv_bfloat16, false>)(problem, tile,
                                                                                                         grid);
}

}  // namespace tandem::cuda
