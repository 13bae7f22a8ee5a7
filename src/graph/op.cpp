#include "graph/op.h"

#include <algorithm>
#include <array>

namespace tandem {

std::string_view name_of(OpKind kind) {
  constexpr std::array kNames = {"copy",       "silu",        "gelu",      "quick_gelu", "exp",        "sqrt",
                                 "add",        "subtract",    "multiply",  "divide",     "gated_gelu", "concat",
                                 "upsample",   "gather",      "sinusoid",  "linear",     "conv",       "attention",
                                 "layer_norm", "group_stats", "group_norm"};
  return kNames.at(static_cast<size_t>(kind));
}

double flops(const Op& op) {
  const auto outputs = static_cast<double>(op.output.shape.elements());
  switch (op.kind) {
    case OpKind::Linear:
    case OpKind::Conv: return 2 * outputs * static_cast<double>(op.inputs[kWeight].strides[0]);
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
