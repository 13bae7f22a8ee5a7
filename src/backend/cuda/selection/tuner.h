// Chooses between kernels for one op by running them.
#pragma once

#include <memory>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/selection/tuning_cache.h"

namespace tandem::cuda {

struct Selection {
  Launcher launcher;
  /// Empty for an op that has only one kernel.
  std::string kernel;
};

class Tuner {
 public:
  /// Measures in `stream`, which has these SMs.
  Tuner(std::shared_ptr<TuningCache> tuning, int sms, cudaStream_t stream);

  using IsRight = std::function<bool(const Candidate&)>;

  /// Returns the fastest candidate that is right. An op too small to matter takes the first that can be made and is
  /// right. The one named `forced` is taken unseen. Empty if no candidate will do.
  Selection choose(const Op& op, const std::vector<Candidate>& candidates, const std::string& forced,
                   const IsRight& is_right) const;
  cudaStream_t stream() const { return stream_; }

 private:
  std::string fastest(const Op& op, const std::vector<Candidate>& candidates, const IsRight& is_right) const;

  std::shared_ptr<TuningCache> cache_;
  int sms_;
  cudaStream_t stream_;
};

}  // namespace tandem::cuda
