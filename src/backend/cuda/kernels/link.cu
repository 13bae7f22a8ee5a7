#include "backend/cuda/check.h"
#include "backend/cuda/kernels/kernels.h"

namespace tandem::cuda {
namespace {

__device__ uint64_t nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void reserve(uint64_t* link, uint64_t* deadline, uint64_t duration) {
  auto* free_at = reinterpret_cast<unsigned long long*>(link);
  atomicMax(free_at, nanoseconds());
  *deadline = atomicAdd(free_at, duration) + duration;
}

__global__ void sleep_until(const uint64_t* deadline) {
  while (nanoseconds() < *deadline) __nanosleep(500);
}

}  // namespace

void reserve_link(uint64_t* link, uint64_t* deadline, double seconds, cudaStream_t stream) {
  reserve<<<1, 1, 0, stream>>>(link, deadline, static_cast<uint64_t>(seconds * 1e9));
  TANDEM_CHECK(cudaGetLastError());
}

void await_deadline(const uint64_t* deadline, cudaStream_t stream) {
  sleep_until<<<1, 1, 0, stream>>>(deadline);
  TANDEM_CHECK(cudaGetLastError());
}

}  // namespace tandem::cuda
