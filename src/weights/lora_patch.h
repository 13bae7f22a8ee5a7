// What one LoRA does to one tensor of a model, as tensors in the LoRA's file. It holds no data, and computes nothing.
#pragma once

#include <optional>

#include "formats/stored_tensor.h"

namespace tandem {

/// A matrix or a filter: `up` alone, `up` times `down`, or with `core` a Tucker product, whose core holds the taps.
struct LoraFactors {
  StoredTensor up;
  std::optional<StoredTensor> down;
  std::optional<StoredTensor> core;
  /// `up` is stored as [rank, rows], as in LyCORIS's Tucker products.
  bool up_transposed = false;
};

struct LoraPatch {
  /// How the change is made of `first` and `second`.
  enum class Kind { Single, Hadamard, Kronecker };

  Kind kind = Kind::Single;
  LoraFactors first;
  std::optional<LoraFactors> second;
  /// Of the change: alpha over the rank.
  double gain = 1;
  /// DoRA: the length that each output channel is then given, or each input channel.
  std::optional<StoredTensor> magnitude;
  bool magnitude_by_input = false;
};

}  // namespace tandem
