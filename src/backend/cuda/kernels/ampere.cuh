// Wrappers for the PTX instructions of Ampere and later: cp.async, ldmatrix and mma. In a build for Turing they are
// empty, and the kernels that use them are never chosen.
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/kernels/vectors.cuh"

#if __CUDA_ARCH__ >= 800
#define TANDEM_AMPERE_ASM(...) asm volatile(__VA_ARGS__)
#else
#define TANDEM_AMPERE_ASM(...)
#endif

namespace tandem::cuda {

/// Starts a copy of 16 bytes to shared memory, or of zeros where the source is not `valid`.
__device__ inline void cp_async(uint32_t target, const void* source, bool valid) {
  TANDEM_AMPERE_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                    "r"(valid ? 16 : 0) : "memory");
}

/// Prefetches into the L2 cache only, so it is safe before `grid_dependency_wait`.
__device__ inline void prefetch_line(const void* address) {
  TANDEM_AMPERE_ASM("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ inline void cp_async_commit() { TANDEM_AMPERE_ASM("cp.async.commit_group;" :: : "memory"); }

/// Waits until at most `Pending` of this thread's groups of copies are under way.
template <int Pending>
__device__ void cp_async_wait() {
  TANDEM_AMPERE_ASM("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Loads four matrices of 8 rows by 16 bytes. Each lane gives the address of one row.
template <bool Transposed = false>
__device__ uint4 ldmatrix(uint32_t row) {
  uint4 m{};
  if constexpr (Transposed) {
    TANDEM_AMPERE_ASM("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(m.x), "=r"(m.y),
                      "=r"(m.z), "=r"(m.w) : "r"(row) : "memory");
  } else {
    TANDEM_AMPERE_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(m.x), "=r"(m.y),
                      "=r"(m.z), "=r"(m.w) : "r"(row) : "memory");
  }
  return m;
}

#define TANDEM_MMA(shape, type)                                                                                 \
  TANDEM_AMPERE_ASM("mma.sync.aligned." shape ".row.col.f32." type "." type                                     \
                    ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(acc[0]),      \
                    "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), \
                    "r"(b1))

/// A 16x8 matmul with a k of 32 bytes, added to four accumulators in each lane. FP8 needs Ada.
template <class T>
__device__ __forceinline__ void mma_m16n8(float* acc, const uint4& a, uint32_t b0, uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) TANDEM_MMA("m16n8k16", "f16");
  if constexpr (std::is_same_v<T, __nv_bfloat16>) TANDEM_MMA("m16n8k16", "bf16");
#if __CUDA_ARCH__ >= 890
  if constexpr (std::is_same_v<T, __nv_fp8_e4m3>) TANDEM_MMA("m16n8k32", "e4m3");
#endif
}

/// Two `mma_m16n8` side by side, with eight accumulators in each lane.
template <class T>
__device__ __forceinline__ void mma_m16n16(float* acc, const uint4& a, const uint4& b) {
  mma_m16n8<T>(acc, a, b.x, b.y);
  mma_m16n8<T>(acc + 4, a, b.z, b.w);
}

/// A matrix in shared memory whose 16-byte chunks are swizzled, so that reading a column has no bank conflicts.
template <int RowBytes>
struct SharedMatrix {
  uint32_t base;

  __device__ uint32_t at(int row, int chunk) const {
    return base + row * RowBytes + (chunk ^ row / (128 / RowBytes) % (RowBytes / 16)) * 16;
  }

  /// Each loads 16 rows of 32 bytes: `left` as operand A, `columns` as B stored [n, k], and `rows` as B stored [k, n].
  __device__ uint4 left(int row, int chunk) const { return ldmatrix(at(row + lane() % 16, chunk + lane() / 16)); }
  __device__ uint4 columns(int row, int chunk) const {
    return ldmatrix(at(row + lane() % 8 + lane() / 16 * 8, chunk + lane() / 8 % 2));
  }
  __device__ uint4 rows(int row, int chunk) const { return ldmatrix<true>(at(row + lane() % 16, chunk + lane() / 16)); }

  __device__ static unsigned lane() { return threadIdx.x % kWarp; }
};

}  // namespace tandem::cuda
