#include "graph/op.h"

#include <algorithm>
#include <array>

#include "base/quantised.h"

namespace tandem {

std::string_view name_of(OpKind kind) {
  constexpr std::array kNames = {"copy",  "quantise",  "silu",       "gelu",        "tanh_gelu", "quick_gelu", "tanh",
                                 "exp",   "sqrt",      "add",        "subtract",    "multiply",  "divide",     "prelu",
                                 "gated", "concat",    "upsample",   "gather",      "sinusoid",  "rotary",     "linear",
                                 "conv",  "attention", "layer_norm", "group_stats", "group_norm"};
  return kNames.at(static_cast<size_t>(kind));
}

int64_t row_values(const View& weight) { return weight.strides[0] - tail_bytes(weight.dtype); }

double flops(const Op& op) {
  const auto outputs = static_cast<double>(op.output.shape.elements());
  switch (op.kind) {
    case OpKind::Linear:
    case OpKind::Conv:
      return (op.attributes.gated ? 4 : 2) * outputs * static_cast<double>(row_values(op.inputs[kWeight]));
    case OpKind::Attention: return 4 * outputs * static_cast<double>(op.inputs[1].shape[1]);
    default: return 0;
  }
}

int64_t bytes_moved(const Op& op) {
  int64_t bytes = op.output.range().size();
  if (op.kind == OpKind::Gather) return 2 * bytes;
  for (const View& input : op.inputs) {
    if (input) bytes += std::min(input.range().size(), input.shape.elements() * size_of(input.dtype));
  }
  return bytes;
}

}  // namespace tandem
