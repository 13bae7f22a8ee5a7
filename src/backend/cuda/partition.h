// Disjoint sets of one card's SMs, as green contexts. A kernel runs on the SMs of the stream that it is put in.
#pragma once

#include <vector>

#include "backend/cuda/card.h"
#include "backend/cuda/check.h"
#include "base/handle.h"

namespace tandem::cuda {

using StreamHandle = Handle<cudaStream_t, cudaStreamDestroy>;

class Partition {
 public:
  /// Throws an InputError where the card cannot be cut so.
  Partition(const Card& card, const std::vector<int>& slices);

  CUgreenCtx slice(int index) const { return slices_.at(index).get(); }
  /// The SMs that no slice has, or null.
  CUgreenCtx spare() const { return spare_.get(); }

 private:
  using Context = Handle<CUgreenCtx, cuGreenCtxDestroy>;

  std::vector<Context> slices_;
  Context spare_;
};

/// A stream on a set of SMs, or with null on all of the current card.
StreamHandle make_stream(CUgreenCtx context);

}  // namespace tandem::cuda
