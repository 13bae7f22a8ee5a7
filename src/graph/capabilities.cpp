#include "graph/capabilities.h"

#include <algorithm>

#include "base/quantised.h"
#include "graph/op.h"

namespace tandem {

// The driver reserves stack for every thread that a card can run, which is why the context grows with the SMs.
Capabilities nvidia_capabilities(int sms, int capability) {
  return {.fp16 = true,
          .bf16 = capability >= kAmpere,
          .fp8 = capability >= kAda,
          .workspace_bytes = kNvidiaWorkspaceBytes,
          .context_bytes = 320 * kMiB + sms * 7 * kMiB / 2,
          .page_bytes = 2 * kMiB};
}

int64_t workspace_for(const Op& op, const Capabilities& device) {
  if (op.kind != OpKind::Linear && op.kind != OpKind::Conv) return device.workspace_bytes;
  const View& weight = op.inputs[kWeight];
  const int64_t values = weight.shape[0] * row_values(weight);
  int64_t bytes = 0;
  if (device.unpacks_weights) {
    // A matrix is used as it is. A filter is then copied into oneDNN's blocks, which are up to 64 channels wide and
    // not always a power of two. An 8-bit input is unpacked too.
    constexpr int64_t kBlock = 64;
    const int64_t taps = op.attributes.side * op.attributes.side;
    const int64_t blocked =
        op.kind == OpKind::Conv ? (weight.shape[0] + kBlock) * (row_values(weight) + taps * kBlock) : 0;
    const int64_t input = multiplies_in_8_bits(weight.dtype) ? op.inputs[kInput].shape.elements() : 0;
    bytes = (values + blocked + input) * size_of(DType::F32);
  } else if (weight.dtype == DType::I8) {
    bytes = values * size_of(op.output.dtype) + device.workspace_bytes / 4;
  }
  return std::max(device.workspace_bytes, round_up(bytes, 4 * kKiB));
}

}  // namespace tandem
