// Checks a kernel's result before it is chosen, since most kernels ship to cards on which they have never been run.
#pragma once

#include <map>

#include "backend/cuda/kernels/kernels.h"

namespace tandem::cuda {

class KernelCheck {
 public:
  using ListCandidates = std::function<std::vector<Candidate>(const Call&)>;

  explicit KernelCheck(cudaStream_t stream) : stream_(stream) {}

  /// Whether the kernel is right on a small op of the same kind and types, which it runs in the workspace. The answer
  /// is kept, and a wrong result is logged.
  bool is_right(const std::string& kernel, const Op& op, const Buffer& workspace, const ListCandidates& list);

 private:
  double error_of(const std::string& kernel, const Op& sample, const Buffer& workspace,
                  const ListCandidates& list) const;

  cudaStream_t stream_;
  std::map<std::tuple<std::string, Attributes, std::vector<View>, View>, bool> answers_;
};

}  // namespace tandem::cuda
