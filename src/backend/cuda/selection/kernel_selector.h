// Lists the kernels that could run each op (cuBLASLt's, cuDNN's and our own), and has the tuner choose among them.
#pragma once

#include "backend/cuda/card.h"
#include "backend/cuda/libraries/cudnn_graphs.h"
#include "backend/cuda/libraries/gemm.h"
#include "backend/cuda/selection/tuner.h"

namespace tandem::cuda {

/// The card must be the current one. Not thread-safe.
class KernelSelector {
 public:
  KernelSelector(const Card& card, int sms, Tuner tuner);

  /// May run the call, to benchmark its candidates.
  Launcher prepare(const Call& call, const Buffer& workspace);

 private:
  Launcher matmul(const Call& call, const Buffer& workspace);
  Launcher matmul_int8(const Call& call, const Buffer& workspace);
  /// `rank` is an index into cuBLASLt's suggested algorithms, with 0 for the best.
  Launcher linear(const Call& call, const Buffer& workspace, int rank);
  Launcher gated_linear(const Call& call, const Buffer& workspace, int rank);
  Launcher attention(const Call& call, const Buffer& workspace);

  int sms_;
  int capability_;
  bool fuses_attention_;
  Tuner tuner_;
  Gemm gemm_;
  Cudnn cudnn_;
};

}  // namespace tandem::cuda
