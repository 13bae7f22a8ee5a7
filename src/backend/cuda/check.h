// One check for every CUDA library's status, which quotes the call that failed.
#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>

namespace tandem::cuda {

void check(cudaError_t status, const char* call);
void check(CUresult status, const char* call);
void check(cublasStatus_t status, const char* call);

}  // namespace tandem::cuda

#define TANDEM_CHECK(call) ::tandem::cuda::check((call), #call)
