// Convolutions through cuDNN's graph API, whose heavy headers stay in one source file.
#pragma once

#include <memory>

#include "backend/cuda/kernels/kernels.h"

namespace tandem::cuda {

class Cudnn {
 public:
  /// `sms` is a slice's, or zero for the whole card. Kernels are tried for `stream`, which must be idle.
  Cudnn(int sms, cudaStream_t stream);
  ~Cudnn();

  /// Empty if cuDNN has no kernel. It leaves out the bias and the addend, which `conv_epilogue` adds.
  Launcher conv(const Call& call, const Buffer& workspace);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tandem::cuda
