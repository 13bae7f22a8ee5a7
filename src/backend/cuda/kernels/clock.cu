#include "backend/cuda/check.h"
#include "backend/cuda/kernels/kernels.h"

namespace tandem::cuda {
namespace {

__device__ uint64_t nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void record_time(uint64_t* clock) { *clock = nanoseconds(); }

__global__ void sleep_until(const uint64_t* clock, uint64_t duration) {
  while (nanoseconds() - *clock < duration) __nanosleep(500);
}

}  // namespace

void start_clock(uint64_t* clock, cudaStream_t stream) {
  record_time<<<1, 1, 0, stream>>>(clock);
  TANDEM_CHECK(cudaGetLastError());
}

void await_clock(const uint64_t* clock, double seconds, cudaStream_t stream) {
  sleep_until<<<1, 1, 0, stream>>>(clock, static_cast<uint64_t>(seconds * 1e9));
  TANDEM_CHECK(cudaGetLastError());
}

}  // namespace tandem::cuda
