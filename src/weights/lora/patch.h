// What one LoRA does to one tensor of a model, as tensors in the LoRA's file. It holds no data, and computes nothing.
#pragma once

#include <optional>
#include <string>

#include "formats/tensor/stored_tensor.h"

namespace tandem {

/// A matrix, or a filter with one row for each output channel. It is `up` alone, or `up` times `down`, or with `core`
/// a Tucker product, in which the core holds the taps.
struct LoraFactors {
  StoredTensor up;
  std::optional<StoredTensor> down;
  std::optional<StoredTensor> core;
  /// `up` is stored as [rank, rows], as in the Tucker products of LoHa and LoKr.
  bool up_transposed = false;

  int64_t rows() const { return up.shape[up_transposed ? 1 : 0]; }
  /// The length of a row of `up`.
  int64_t inner() const { return up.elements() / rows(); }
  int64_t taps() const { return core ? core->elements() / core->shape[0] / core->shape[1] : 1; }
  int64_t columns() const { return down ? down->elements() / down->shape[0] * taps() : inner(); }
};

/// DoRA: after the change, each channel is given a learned length.
struct LoraMagnitude {
  StoredTensor lengths;
  bool of_inputs = false;
  /// PEFT scales the change, and measures lengths on the untouched weight. LyCORIS's files are blended instead: the
  /// scale goes from the weight so far to the whole DoRA of it.
  bool blends = false;
  /// For lengths of inputs that were learned on a fused matrix: that matrix, of which the patched tensor is a part.
  std::optional<StoredTensor> fused;
};

struct LoraPatch {
  /// How the change is made of `first` and `second`.
  enum class Kind : uint8_t { Single, Hadamard, Kronecker };

  Kind kind = Kind::Single;
  LoraFactors first;
  std::optional<LoraFactors> second;
  /// Of the change: alpha over the rank.
  double gain = 1;
  std::optional<LoraMagnitude> magnitude;
  /// Where the tensor's first row is among those of the change, which may be for q, k and v together. A tensor that
  /// runs past the last goes on from the first, as it does where its halves are swapped.
  int64_t first_row = 0;

  int64_t rows() const { return first.rows() * (kind == Kind::Kronecker ? second.value().rows() : 1); }
  int64_t columns() const { return first.columns() * (kind == Kind::Kronecker ? second.value().columns() : 1); }
  /// Equal for patches that do the same with the same bytes of the same file.
  std::string identity() const;
};

}  // namespace tandem
