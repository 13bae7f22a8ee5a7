#include "backend/cuda/check.h"

#include "base/error.h"

namespace tandem::cuda {
namespace {

/// "Not ready" counts as out of memory. No query is checked here, so it can only be WSL2 at its ceiling.
[[noreturn]] void fail(bool out_of_memory, const char* reason, const char* call) {
  if (out_of_memory) throw MemoryError("the GPU is out of memory in {}", call);
  throw Error("{} failed: {}", call, reason);
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would be blamed for it.
  if (status == cudaErrorNoKernelImageForDevice) {
    throw Error("this build has no kernels for this card; build it with ./run on this machine");
  }
  fail(status == cudaErrorMemoryAllocation || status == cudaErrorNotReady, cudaGetErrorString(status), call);
}

void check(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = "unknown error";
  cuGetErrorString(status, &reason);
  fail(status == CUDA_ERROR_OUT_OF_MEMORY || status == CUDA_ERROR_NOT_READY, reason, call);
}

void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(status == CUBLAS_STATUS_ALLOC_FAILED, cublasLtGetStatusString(status), call);
}

}  // namespace tandem::cuda
