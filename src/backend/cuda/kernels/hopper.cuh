// Wrappers for the PTX instructions that only Hopper has: mbarrier, TMA (the tensor memory accelerator) and wgmma. In
// code for any other architecture they are empty, and the kernels that use them are never chosen.
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/kernels/vectors.cuh"

#if __CUDA_ARCH__ == 900 && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error "Hopper's kernels need sm_90a: list the architectures by number, with 90 for Hopper, and not as native or all"
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define TANDEM_HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define TANDEM_HOPPER_ASM(...)
#endif

namespace tandem::cuda {

constexpr int kGroupWarps = 4;
constexpr int kWarpGroup = kGroupWarps * kWarp;
/// The rows of a tile in shared memory are this long, and swizzled in groups of eight.
constexpr int kTileRowBytes = 128;

/// An mbarrier, in shared memory. A phase ends when every expected arrival and byte has come.
class MBarrier {
 public:
  __device__ void init(int arrivals) {
    TANDEM_HOPPER_ASM("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void arrive() {
    TANDEM_HOPPER_ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  __device__ void arrive_and_expect(int bytes) {
    TANDEM_HOPPER_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  /// Arrives at the barrier with the same address in block `block` of the cluster.
  __device__ void arrive_remote(int block) {
    TANDEM_HOPPER_ASM(
        "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::"r"(
            address()),
        "r"(block) : "memory");
  }
  /// Waits for the end of the latest phase of this parity.
  __device__ void wait(int parity) const {
    TANDEM_HOPPER_ASM(
        "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }" ::"r"(
            address()),
        "r"(parity) : "memory");
  }
  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

/// A stage of a circular pipeline of buffers, with the phase parity to wait for on its barriers.
template <int Stages>
struct PipelineState {
  int stage = 0;
  int parity = 0;

  __device__ int previous() const { return (stage == 0 ? Stages : stage) - 1; }
  __device__ void next() {
    if (++stage < Stages) return;
    stage = 0;
    parity ^= 1;
  }
  __device__ void skip(int count) {
    parity ^= (stage + count) / Stages & 1;
    stage = (stage + count) % Stages;
  }
};

/// Makes newly initialised barriers visible to TMA and to the cluster.
__device__ inline void fence_barrier_init() { TANDEM_HOPPER_ASM("fence.mbarrier_init.release.cluster;" :: : "memory"); }

__device__ inline void cluster_arrive() { TANDEM_HOPPER_ASM("barrier.cluster.arrive.relaxed;" :: : "memory"); }
__device__ inline void cluster_wait() { TANDEM_HOPPER_ASM("barrier.cluster.wait;" :: : "memory"); }

/// Named barriers, for a subset of the block's threads. Barrier 0 is `__syncthreads`.
__device__ inline void bar_sync(int number, int threads) {
  TANDEM_HOPPER_ASM("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
__device__ inline void bar_arrive(int number, int threads) {
  TANDEM_HOPPER_ASM("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/// True in one lane; every lane must call it. Unlike a test of the lane index, it lets the compiler keep that lane's
/// work, and the loop around it, in uniform registers.
__device__ inline bool elect_one() {
  uint32_t chosen = 0;
  TANDEM_HOPPER_ASM("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen != 0;
}

/// Sets the register count of each thread in a warp group. Registers that one group frees, another may take.
template <int Count>
__device__ void setmaxnreg_dec() {
  TANDEM_HOPPER_ASM("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ void setmaxnreg_inc() {
  TANDEM_HOPPER_ASM("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  TANDEM_HOPPER_ASM("prefetch.tensormap [%0];" ::"l"(&map));
}

/// Prefetches a tile into the L2 cache.
__device__ inline void tma_prefetch(const CUtensorMap& map, int byte, int row) {
  TANDEM_HOPPER_ASM("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(byte), "r"(row));
}

__device__ inline void tma_load(void* target, MBarrier& barrier, const CUtensorMap& map, int byte, int row) {
  TANDEM_HOPPER_ASM(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(
          shared_address(target)),
      "l"(&map), "r"(barrier.address()), "r"(byte), "r"(row) : "memory");
}

__device__ inline void tma_load(void* target, MBarrier& barrier, const CUtensorMap& map, int byte, int row, int image) {
  TANDEM_HOPPER_ASM(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
          "r"(shared_address(target)),
      "l"(&map), "r"(barrier.address()), "r"(byte), "r"(row), "r"(image) : "memory");
}

/// Loads a rectangle of pixels, row by row. `corner` is its top left: x, y and the image.
__device__ inline void tma_load_patch(void* target, MBarrier& barrier, const CUtensorMap& map, int byte, int3 corner) {
  TANDEM_HOPPER_ASM(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(shared_address(target)),
      "l"(&map), "r"(barrier.address()), "r"(byte), "r"(corner.x), "r"(corner.y), "r"(corner.z) : "memory");
}

/// Loads a tile to the same shared address in both blocks of a cluster of two.
__device__ inline void tma_load_multicast(void* target, MBarrier& barrier, const CUtensorMap& map, int byte, int row) {
  TANDEM_HOPPER_ASM(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%3, "
      "%4}], [%2], %5;" ::"r"(shared_address(target)),
      "l"(&map), "r"(barrier.address()), "r"(byte), "r"(row), "h"(uint16_t{3}) : "memory");
}

/// An im2col load: filter tap (dx, dy) for consecutive output pixels. `corner` is the first one's: x, y and the image.
__device__ inline void tma_load_im2col(void* target, MBarrier& barrier, const CUtensorMap& map, int byte, int3 corner,
                                       uint16_t dx, uint16_t dy) {
  TANDEM_HOPPER_ASM(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, "
      "%6}], [%2], {%7, %8};" ::"r"(shared_address(target)),
      "l"(&map), "r"(barrier.address()), "r"(byte), "r"(corner.x), "r"(corner.y), "r"(corner.z), "h"(dx),
      "h"(dy) : "memory");
}

/// wgmma's descriptor of an operand in shared memory, whose groups of eight rows start `GroupRows` rows apart. The
/// swizzle depends on the address, so an operand may start at any row of a tile that TMA wrote.
template <int GroupRows = 8>
struct SharedOperand {
  /// The leading-dimension offset, which matters only for operands wider than one swizzled row.
  static constexpr uint32_t kUnusedStride = 8 * kTileRowBytes / 16 << 16;

  __device__ static SharedOperand at(const void* address) {
    return {kUnusedStride | shared_address(address) % 0x40000 / 16};
  }
  __device__ SharedOperand operator+(unsigned bytes) const { return {low + bytes / 16}; }
  __device__ uint64_t descriptor() const {
    constexpr uint32_t kSwizzled = 1U << 30;
    return uint64_t{kSwizzled | GroupRows * kTileRowBytes / 16} << 32 | low;
  }

  uint32_t low;
};

__device__ inline void wgmma_fence() { TANDEM_HOPPER_ASM("wgmma.fence.sync.aligned;" :: : "memory"); }
__device__ inline void wgmma_commit() { TANDEM_HOPPER_ASM("wgmma.commit_group.sync.aligned;" :: : "memory"); }

template <int Pending>
__device__ void wgmma_wait() {
  TANDEM_HOPPER_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of the accumulators across this point: it cannot see when a wgmma completes.
template <int N>
__device__ __forceinline__ void fence_regs(float (&acc)[N]) {
#pragma unroll
  for (float& sum : acc) TANDEM_HOPPER_ASM("" : "+f"(sum) : : "memory");
}

// wgmma lists every accumulator register as an operand.
// clang-format off
#define TANDEM_NAMES_32 \
  "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, " \
  "%25, %26, %27, %28, %29, %30, %31, %32, %33"
#define TANDEM_NAMES_64 TANDEM_NAMES_32 \
  ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, " \
  "%55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define TANDEM_NAMES_80 TANDEM_NAMES_64 \
  ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81"
#define TANDEM_NAMES_128 TANDEM_NAMES_80 \
  ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, " \
  "%102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, " \
  "%120, %121, %122, %123, %124, %125, %126, %127, %128, %129"
#define TANDEM_ACC_4(i) "+f"(acc[i]), "+f"(acc[(i) + 1]), "+f"(acc[(i) + 2]), "+f"(acc[(i) + 3])
#define TANDEM_ACC_16(i) TANDEM_ACC_4(i), TANDEM_ACC_4((i) + 4), TANDEM_ACC_4((i) + 8), TANDEM_ACC_4((i) + 12)
#define TANDEM_ACC_32 TANDEM_ACC_16(0), TANDEM_ACC_16(16)
#define TANDEM_ACC_64 TANDEM_ACC_32, TANDEM_ACC_16(32), TANDEM_ACC_16(48)
#define TANDEM_ACC_80 TANDEM_ACC_64, TANDEM_ACC_16(64)
#define TANDEM_ACC_128 TANDEM_ACC_80, TANDEM_ACC_16(80), TANDEM_ACC_16(96), TANDEM_ACC_16(112)
#define TANDEM_WGMMA(width, count, types, operands, ...) \
  TANDEM_HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n" #width types " {" TANDEM_NAMES_##count "}, " operands ";" \
                    : "+l"(a), "+l"(b), TANDEM_ACC_##count : __VA_ARGS__)
#define TANDEM_WGMMA_OF_TYPE(types, flags)                                                   \
  if constexpr (N == 32) TANDEM_WGMMA(64, 32, types, "%0, %1, %34, " flags, "n"(int{Adds}));   \
  if constexpr (N == 64) TANDEM_WGMMA(128, 64, types, "%0, %1, %66, " flags, "n"(int{Adds}));  \
  if constexpr (N == 80) TANDEM_WGMMA(160, 80, types, "%0, %1, %82, " flags, "n"(int{Adds}));  \
  if constexpr (N == 128) TANDEM_WGMMA(256, 128, types, "%0, %1, %130, " flags, "n"(int{Adds}))
#define TANDEM_WGMMA_OF_ROWS(types) \
  TANDEM_WGMMA(64, 32, types, "{%34, %35, %36, %37}, %1, 1, 1, 1, 1", "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))
// clang-format on

/// Starts a 64 x 2N matmul with a k of 32 bytes, with both operands in shared memory. Without `Adds` it overwrites
/// `acc`.
template <class T, bool Adds = true, int N, int GroupRows>
__device__ __forceinline__ void wgmma_ss(float (&acc)[N], SharedOperand<GroupRows> left, SharedOperand<> right) {
  [[maybe_unused]] uint64_t a = left.descriptor(), b = right.descriptor();
  static_assert(N == 32 || N == 64 || N == 80 || N == 128);
  if constexpr (std::is_same_v<T, __half>) {
    TANDEM_WGMMA_OF_TYPE("k16.f32.f16.f16", "1, 1, 0, 0");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    TANDEM_WGMMA_OF_TYPE("k16.f32.bf16.bf16", "1, 1, 0, 0");
  } else {
    TANDEM_WGMMA_OF_TYPE("k32.f32.e4m3.e4m3", "1, 1");
  }
}

/// Starts a 64x64 matmul with a k of 16, added to `acc`. A is in four registers of each thread, and B in shared memory.
template <class T>
__device__ __forceinline__ void wgmma_rs(float (&acc)[32], const uint32_t* left, SharedOperand<> right) {
  [[maybe_unused]] uint64_t a = 0, b = right.descriptor();
  if constexpr (std::is_same_v<T, __half>) TANDEM_WGMMA_OF_ROWS("k16.f32.f16.f16");
  if constexpr (std::is_same_v<T, __nv_bfloat16>) TANDEM_WGMMA_OF_ROWS("k16.f32.bf16.bf16");
}

}  // namespace tandem::cuda
