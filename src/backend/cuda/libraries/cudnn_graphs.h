// Convolutions and attention through cuDNN's graph API, whose heavy headers stay in one source file.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/cuda/kernels/kernels.h"

namespace tandem::cuda {

class Cudnn {
 public:
  using CanLaunch = std::function<bool(const Launcher&)>;

  /// `sms` is a slice's, or zero for the whole card.
  Cudnn(int sms, CanLaunch can_launch);
  ~Cudnn();

  /// Empty if cuDNN has no kernel. It leaves out the bias and the addend, which `conv_epilogue` adds.
  Launcher conv(const Call& call, const Buffer& workspace);
  Launcher attention(const Call& call, const Buffer& workspace);

  /// The name of the engine that `conv` would try first, on a card that is described in cuDNN's JSON. It needs no GPU.
  static std::string first_engine(const Op& op, int64_t workspace_bytes, const std::string& card);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tandem::cuda
