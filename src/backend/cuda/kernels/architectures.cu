#include <algorithm>

#include "backend/cuda/kernels/kernels.h"

namespace tandem::cuda {

int built_capability(int capability) {
  int newest = 0;
  for (const int target : {__CUDA_ARCH_LIST__}) {
    if (target / 10 <= capability) newest = std::max(newest, target / 10);
  }
  return newest;
}

}  // namespace tandem::cuda
