#include "backend/cuda/kernels/matmul/matmul_mma.cuh"

namespace tandem::cuda {

Launcher matmul_mma_8(const ImplicitGemm& problem, size_t tile, const MmaGrid& grid) {
  if (problem.operands == DType::F8) return launch_mma<Fp8, false>(problem, tile, grid);
  if (problem.result == DType::F16) return launch_mma<Int8<__half>, false>(problem, tile, grid);
  return launch_mma<Int8<__nv_bfloat16>, false>(problem, tile, grid);
}

}  // namespace tandem::cuda
