// Kernels that use the link to the host, or simulate a slower one.
#include "backend/cuda/kernels/vectors.cuh"

namespace tandem::cuda {
namespace {

__device__ uint64_t nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/// Returns when the booking runs out.
__device__ uint64_t book(uint64_t* link, uint64_t duration) {
  auto* free_at = reinterpret_cast<unsigned long long*>(link);
  atomicMax(free_at, nanoseconds());
  return atomicAdd(free_at, duration) + duration;
}

__device__ void sleep_until(uint64_t deadline) {
  while (nanoseconds() < deadline) __nanosleep(500);
}

__global__ void reserve(uint64_t* link, uint64_t* deadline, uint64_t duration) { *deadline = book(link, duration); }
__global__ void await(const uint64_t* deadline) { sleep_until(*deadline); }

struct Piece {
  const std::byte* from;
  std::byte* to;
  int64_t bytes;
};
using Pieces = std::array<Piece, 8>;

/// A read of the host's memory takes microseconds, so each thread has several under way.
constexpr int kInFlight = 4;
constexpr int kBytesInBlock = kBlock * kInFlight * sizeof(uint4);

template <class T>
__device__ void copy_block(const Piece& piece) {
  const int64_t end = min(piece.bytes, int64_t{blockIdx.x + 1} * kBytesInBlock) / sizeof(T);
  for (int64_t first = int64_t{blockIdx.x} * kBytesInBlock / sizeof(T) + threadIdx.x; first < end;
       first += kBlock * kInFlight) {
    T values[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kBlock < end) values[i] = __ldcv(reinterpret_cast<const T*>(piece.from) + first + i * kBlock);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kBlock < end) reinterpret_cast<T*>(piece.to)[first + i * kBlock] = values[i];
    }
  }
}

/// The grid's y is the piece.
__global__ void copy_pieces(const __grid_constant__ Pieces pieces, uint64_t* link, uint64_t duration) {
  const bool keeps_time = link != nullptr && (blockIdx.x | blockIdx.y | threadIdx.x) == 0;
  const uint64_t deadline = keeps_time ? book(link, duration) : 0;
  const Piece& piece = pieces[blockIdx.y];
  const uintptr_t bits = reinterpret_cast<uintptr_t>(piece.from) | reinterpret_cast<uintptr_t>(piece.to) | piece.bytes;
  if (bits % sizeof(uint4) == 0) {
    copy_block<uint4>(piece);
  } else {
    copy_block<unsigned char>(piece);
  }
  if (keeps_time) sleep_until(deadline);
}

}  // namespace

void copy_by_kernel(std::span<const BufferCopy> copies, uint64_t* link, double bytes_per_second, cudaStream_t stream) {
  while (!copies.empty()) {
    Pieces pieces{};
    const size_t count = std::min(copies.size(), pieces.size());
    int64_t largest = 0;
    double bytes = 0;
    for (size_t i = 0; i < count; ++i) {
      pieces.at(i) = {copies[i].from.data, copies[i].to.data, copies[i].from.bytes};
      largest = std::max(largest, copies[i].from.bytes);
      bytes += static_cast<double>(copies[i].from.bytes);
    }
    const auto duration = static_cast<uint64_t>(link != nullptr ? 1e9 * bytes / bytes_per_second : 0);
    copy_pieces<<<dim3(ceil_div(largest, kBytesInBlock), count), kBlock, 0, stream>>>(pieces, link, duration);
    TANDEM_CHECK(cudaGetLastError());
    copies = copies.subspan(count);
  }
}

void reserve_link(uint64_t* link, uint64_t* deadline, double seconds, cudaStream_t stream) {
  reserve<<<1, 1, 0, stream>>>(link, deadline, static_cast<uint64_t>(seconds * 1e9));
  TANDEM_CHECK(cudaGetLastError());
}

void await_deadline(const uint64_t* deadline, cudaStream_t stream) {
  await<<<1, 1, 0, stream>>>(deadline);
  TANDEM_CHECK(cudaGetLastError());
}

}  // namespace tandem::cuda
