// What a device is and can do, as plain data: all that a back end and the planner have in common.
#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/shape.h"

namespace tandem {

/// The queues of a device. Each runs its own work in order, and they run side by side. `Exchange` uploads what the
/// bands of an image send each other, so that it never waits behind weights that are fetched ahead.
enum class Stream : uint8_t { Compute, Upload, Download, Exchange };
constexpr int kStreams = 4;

struct Fusions {
  bool addend = true;         ///< Linear, Conv or LayerNorm, then Add.
  bool norm_silu = true;      ///< GroupNorm, then Silu or a factor.
  bool epilogues = true;      ///< Linear, then its activation, a factor or a gate. LayerNorm, then a factor.
  bool gated = true;          ///< An activation, then Multiply.
  bool projections = true;    ///< Sibling Linears of one input, such as query, key and value.
  bool phases = true;         ///< Upsample, then Conv.
  bool linear_gate = true;    ///< Linear, then Gated.
  bool norm_rounding = true;  ///< LayerNorm, then Quantise.

  auto operator<=>(const Fusions&) const = default;
};

struct Capabilities {
  /// It computes in these besides fp32.
  bool fp16 = false;
  bool bf16 = false;
  /// It multiplies fp8 matrices.
  bool fp8 = false;
  /// It takes the weights of Linear, Conv and Gather in any float type, and unpacks each to fp32 as it uses it.
  /// Every device unpacks int8. That needs workspace beyond the budget: see `workspace_for`.
  bool unpacks_weights = false;
  Fusions fusions;
  /// The scratch memory that its kernels keep within.
  int64_t workspace_bytes = 0;
  /// What it holds apart from its arena: the CUDA context, loaded kernels and instantiated graphs.
  int64_t context_bytes = 0;
  /// An arena grows in steps of this size.
  int64_t page_bytes = 1;

  bool supports(DType dtype) const {
    return dtype == DType::F16 ? fp16 : dtype == DType::BF16 ? bf16 : dtype != DType::F8 || fp8;
  }
  auto operator<=>(const Capabilities&) const = default;
};

/// The scratch memory of the kernels on every NVIDIA card.
constexpr int64_t kNvidiaWorkspaceBytes = 64 * kMiB;
/// There, attention without a fused kernel takes more keys than the first in blocks of the second.
constexpr int64_t kMaxAttentionKeysAtOnce = 16384, kAttentionBlockKeys = 4096;

/// NVIDIA's compute capabilities, as 86 for 8.6.
constexpr int kTuring = 75, kAmpere = 80, kAda = 89, kHopper = 90;

/// Of an NVIDIA card, real or imagined.
Capabilities nvidia_capabilities(int sms, int capability);

struct Op;

/// The budget, or more where the device must unpack this op's weight.
int64_t workspace_for(const Op& op, const Capabilities& device);

}  // namespace tandem
