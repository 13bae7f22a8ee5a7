// Concat as strided copies, which is how every back end runs it.
#pragma once

#include <vector>

#include "backend/device.h"

namespace tandem {

struct ConcatPart {
  View from;
  Buffer source;
  View to;
  Buffer target;
};

inline std::vector<ConcatPart> concat_parts(const Call& call) {
  const Op& op = *call.op;
  std::vector<ConcatPart> parts;
  int64_t begin = 0;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const int64_t end = begin + op.inputs[i].shape[op.attributes.axis];
    const View to = op.output.slice(op.attributes.axis, begin, end);
    const Buffer target = call.output.slice(to.range().begin - op.output.range().begin, to.range().size());
    parts.push_back({op.inputs[i], call.inputs[i], to, target});
    begin = end;
  }
  return parts;
}

}  // namespace tandem
