// Wrappers for the PTX instructions that GeForce cards have: ldmatrix and mma, and from Ampere on cp.async. Where a
// build's target lacks one it is empty, and the kernels that use it are never chosen.
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/kernels/vectors.cuh"

#if __CUDA_ARCH__ >= 800
#define TANDEM_AMPERE_ASM(...) asm volatile(__VA_ARGS__)
#else
#define TANDEM_AMPERE_ASM(...)
#endif

// Turing's kernels run on any card. They are built for Turing, and for Hopper, on which they are tested.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ == 750 || __CUDA_ARCH__ == 900
#define TANDEM_HAS_TURING_KERNELS true
#else
#define TANDEM_HAS_TURING_KERNELS false
#endif
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define TANDEM_HAS_AMPERE_KERNELS true
#else
#define TANDEM_HAS_AMPERE_KERNELS false
#endif

namespace tandem::cuda {

using Fp8 = __nv_fp8_e4m3;

/// Operands of rotated int8, in a product whose result is an `Out`.
template <class Out>
struct Int8 {};

template <class T>
constexpr bool kIsInt8 = std::is_same_v<T, Int8<__half>> || std::is_same_v<T, Int8<__nv_bfloat16>>;

/// Keeps a value in its register. The compiler would otherwise work it out again in every turn of a loop.
__device__ __forceinline__ uint32_t pinned(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Starts a copy of 16 bytes to shared memory, or of zeros where the source is not `valid`.
__device__ inline void cp_async(uint32_t target, const void* source, bool valid) {
  TANDEM_AMPERE_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                    "r"(valid ? 16 : 0) : "memory");
}

/// Prefetches into the L2 cache only, so it is safe before `grid_dependency_wait`.
__device__ inline void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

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
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
  }
  return m;
}

/// Brings `Count` chunks of 16 bytes from global to shared memory: by cp.async, or on Turing through registers.
template <bool Turing, int Count>
class Copier {
 public:
  __device__ __forceinline__ void start(int index, uint32_t target, const std::byte* source, bool valid) {
    if constexpr (Turing) {
      uint4& chunk = staged_[index] = {};
      asm volatile("{ .reg .pred valid; setp.ne.b32 valid, %5, 0; @valid ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                   : "+r"(chunk.x), "+r"(chunk.y), "+r"(chunk.z), "+r"(chunk.w)
                   : "l"(source), "r"(static_cast<int>(valid))
                   : "memory");
    } else {
      cp_async(target, source, valid);
    }
  }

  /// Turing alone has anything left to do, and it is this target that counts there.
  __device__ __forceinline__ void finish(int index, uint32_t target) const {
    if constexpr (Turing) {
      const uint4& chunk = staged_[index];
      asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(target), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z),
                   "r"(chunk.w)
                   : "memory");
    }
  }

 private:
  uint4 staged_[Turing ? Count : 1];
};

#define TANDEM_MMA(instruction, constraint)                                                                    \
  TANDEM_AMPERE_ASM("mma.sync.aligned." instruction                                                            \
                    " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : constraint(acc[0]),   \
                    constraint(acc[1]), constraint(acc[2]), constraint(acc[3]) : "r"(a.x), "r"(a.y), "r"(a.z), \
                    "r"(a.w), "r"(b0), "r"(b1))

/// A 16x8 matmul with a k of 32 bytes, added to four fp32 sums in each lane. FP8 needs Ada.
template <class T, bool Turing>
__device__ __forceinline__ void mma_m16n8(float* acc, const uint4& a, uint32_t b0, uint32_t b1) {
  if constexpr (Turing) {
    const auto half_of_k = [&](uint32_t top, uint32_t bottom, uint32_t b) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
          : "r"(top), "r"(bottom), "r"(b));
    };
    half_of_k(a.x, a.y, b0);
    half_of_k(a.z, a.w, b1);
  } else if constexpr (std::is_same_v<T, __half>) {
    TANDEM_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    TANDEM_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else {
#if __CUDA_ARCH_FAMILY_SPECIFIC__ / 100 == 12
    // RTX 50 runs Ada's instruction at half its rate. This one, with scales of 2^0, gives the same bits.
    constexpr uint32_t kUnitScale = 127;
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, {%10}, {0, 0}, {%10}, {0, 0};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1), "r"(kUnitScale));
#elif __CUDA_ARCH__ >= 890
    TANDEM_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
#endif
  }
}

/// The same of int8, with exact sums.
template <class T, bool Turing>
__device__ __forceinline__ void mma_m16n8(int32_t* acc, const uint4& a, uint32_t b0, uint32_t b1) {
  if constexpr (Turing) {
    const auto quarter = [](int32_t* sums, uint32_t rows, uint32_t b) {
      asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                   : "+r"(sums[0]), "+r"(sums[1])
                   : "r"(rows), "r"(b));
    };
    quarter(acc, a.x, b0);
    quarter(acc + 2, a.y, b0);
    quarter(acc, a.z, b1);
    quarter(acc + 2, a.w, b1);
  } else {
    TANDEM_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  }
}

/// The same of fp16 with fp16 sums, two to a register, which GeForce cards run twice as fast.
template <class T, bool Turing>
__device__ __forceinline__ void mma_m16n8(uint32_t* acc, const uint4& a, uint32_t b0, uint32_t b1) {
  if constexpr (Turing) {
    const auto half_of_k = [&](uint32_t top, uint32_t bottom, uint32_t b) {
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
                   : "+r"(acc[0]), "+r"(acc[1])
                   : "r"(top), "r"(bottom), "r"(b));
    };
    half_of_k(a.x, a.y, b0);
    half_of_k(a.z, a.w, b1);
  } else {
    TANDEM_AMPERE_ASM(
        "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};" : "+r"(
            acc[0]),
        "+r"(acc[1]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
}

/// Two `mma_m16n8` side by side, with eight sums in each lane.
template <class T, bool Turing = false, class Sum>
__device__ __forceinline__ void mma_m16n16(Sum* acc, const uint4& a, const uint4& b) {
  mma_m16n8<T, Turing>(acc, a, b.x, b.y);
  mma_m16n8<T, Turing>(acc + (std::is_same_v<Sum, uint32_t> ? 2 : 4), a, b.z, b.w);
}

/// A matrix in shared memory whose 16-byte chunks are swizzled, so that reading a column has no bank conflicts.
template <int RowBytes>
struct SharedMatrix {
  uint32_t base;

  __device__ uint32_t at(int row, int chunk) const {
    return base + row * RowBytes + (chunk ^ row / (128 / RowBytes) % (RowBytes / 16)) * 16;
  }

  /// Each loads 16 rows of 32 bytes: `left` as operand A, `columns` as B stored [n, k], and `rows` as B stored [k, n].
  __device__ uint4 left(int row, int chunk) const { return ldmatrix(left_address(row, chunk)); }
  __device__ uint4 columns(int row, int chunk) const { return ldmatrix(columns_address(row, chunk)); }
  __device__ uint4 rows(int row, int chunk) const { return ldmatrix<true>(left_address(row, chunk)); }

  __device__ uint32_t left_address(int row, int chunk) const { return at(row + lane() % 16, chunk + lane() / 16); }
  __device__ uint32_t columns_address(int row, int chunk) const {
    return at(row + lane() % 8 + lane() / 16 * 8, chunk + lane() / 8 % 2);
  }

  __device__ static unsigned lane() { return threadIdx.x % kWarp; }
};

}  // namespace tandem::cuda
