#include "plan/profile.h"

#include <algorithm>

namespace tandem {

double Rates::seconds(const Op& op) const {
  double rate = op.kind == OpKind::Linear ? linear : op.kind == OpKind::Conv ? conv : attention;
  if (fp32 > 0 && op.output.dtype == DType::F32) rate = fp32;
  double unpacking = 0;
  if (op.kind == OpKind::Linear || op.kind == OpKind::Conv) {
    const View& weight = op.inputs[kWeight];
    if (fp8 > 0 && weight.dtype == DType::F8) rate = fp8;
    const int64_t bytes = weight.shape.elements() * (1 + size_of(op.output.dtype));
    if (weight.dtype == DType::I8) unpacking = launch_seconds + static_cast<double>(bytes) / memory;
  }
  return unpacking + launch_seconds + std::max(flops(op) / rate, static_cast<double>(bytes_moved(op)) / memory);
}

int64_t default_limit(int64_t free_bytes, bool drives_display) {
  return std::max<int64_t>(0, free_bytes - (drives_display ? kGiB : 256 * kMiB));
}

}  // namespace tandem
