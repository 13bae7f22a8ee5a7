// Chooses between kernels for one op by running them.
#pragma once

#include <memory>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/selection/tuning_cache.h"

namespace tandem::cuda {

class Tuner {
 public:
  /// Measures in `stream`, which has these SMs.
  Tuner(std::shared_ptr<TuningCache> tuning, int sms, cudaStream_t stream);

  /// Returns the fastest candidate. An op too small to matter takes the first candidate that can be made. A candidate
  /// that TANDEM_CUDA_KERNEL names is taken without a benchmark. Empty if no candidate can be made.
  Launcher choose(const Op& op, const std::vector<Candidate>& candidates) const;
  cudaStream_t stream() const { return stream_; }

 private:
  std::string fastest(const Op& op, const std::vector<Candidate>& candidates) const;

  std::shared_ptr<TuningCache> cache_;
  int sms_;
  cudaStream_t stream_;
  std::string forced_;
};

}  // namespace tandem::cuda
