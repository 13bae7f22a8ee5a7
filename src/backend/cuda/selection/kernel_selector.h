// Finds the kernels that could run each op: cuBLASLt's, cuDNN's and our own.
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

  /// It may run the call.
  Launcher prepare(const Call& call, const Buffer& workspace);

 private:
  Launcher matmul(const Call& call, const Buffer& workspace);
  Launcher matmul_int8(const Call& call, const Buffer& workspace);
  /// `rank` counts down cuBLASLt's suggestions.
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
