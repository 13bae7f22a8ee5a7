#include "graph/capabilities.h"

#include <algorithm>

#include "graph/op.h"

namespace tandem {

// The driver reserves stack for every thread that a card can run, which is why the context grows with the SMs.
Capabilities nvidia_capabilities(int sms, bool bf16) {
  return {.fp16 = true,
          .bf16 = bf16,
          .workspace_bytes = 64 * kMiB,
          .context_bytes = 320 * kMiB + sms * 7 * kMiB / 2,
          .page_bytes = 2 * kMiB};
}

// A matrix is used as it is. A filter is then copied into oneDNN's blocks, which are up to 64 channels wide and not
// always a power of two.
int64_t workspace_for(const Op& op, const Capabilities& device) {
  constexpr int64_t kBlock = 64;
  if (!device.unpacks_weights || (op.kind != OpKind::Linear && op.kind != OpKind::Conv)) return device.workspace_bytes;
  const Shape& weight = op.inputs[kWeight].shape;
  const int64_t blocked =
      op.kind == OpKind::Conv ? weight.with(0, weight[0] + kBlock).with(-1, weight[-1] + kBlock).elements() : 0;
  return std::max(device.workspace_bytes, round_up((weight.elements() + blocked) * size_of(DType::F32), 4 * kKiB));
}

}  // namespace tandem
