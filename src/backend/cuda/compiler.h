// Chooses the kernels for each op: cuBLASLt's, cuDNN's or our own.
#pragma once

#include "backend/cuda/card.h"
#include "backend/cuda/cudnn_graphs.h"
#include "backend/cuda/gemm.h"

namespace tandem::cuda {

/// The card must be the current one. Not thread-safe.
class Compiler {
 public:
  Compiler(const Card& card, int sms);

  Launcher prepare(const Call& call, const Buffer& workspace);

 private:
  Launcher linear(const Call& call, const Buffer& workspace);
  Launcher attention(const Call& call, const Buffer& workspace);

  int sms_;
  bool fuses_attention_;
  Gemm gemm_;
  Cudnn cudnn_;
};

}  // namespace tandem::cuda
