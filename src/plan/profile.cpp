#include "plan/profile.h"

#include <algorithm>
#include <cmath>

#include "graph/rows.h"

namespace tandem {

namespace {

/// Wider heads have no fused kernel. Their scores go through memory, for as many queries at a time as the workspace
/// holds.
constexpr int64_t kMaxFusedHead = 128;
/// For each score: the workspace that it and its probability take, and the traffic of writing and reading both.
constexpr double kScoreBytes = 8, kScoreTraffic = 16;

/// Against a product of `kProbedRows`, for each row.
double slowdown(double rows, double least_rows) {
  const auto square = [](double x) { return x * x; };
  return std::max(1.0, std::sqrt((1 + square(least_rows / rows)) / (1 + square(least_rows / kProbedRows))));
}

double attention_rate(const Rates& rates, const Op& op) {
  if (rates.long_attention == 0 || op.kind != OpKind::Attention) return rates.attention;
  const auto keys = static_cast<double>(op.inputs[1].shape[1]);
  const double shortness = std::clamp((kProbedLongKeys / keys - 1) / (kProbedLongKeys / kProbedKeys - 1), 0.0, 1.0);
  return 1 / std::lerp(1 / rates.long_attention, 1 / rates.attention, shortness);
}

double chunked_attention_seconds(const Rates& rates, const Op& op, double queries) {
  const auto keys = static_cast<double>(op.inputs[1].shape[1]);
  const double block = keys > kMaxAttentionKeysAtOnce ? kAttentionBlockKeys : keys;
  const double chunk = std::clamp(kNvidiaWorkspaceBytes / (block * kScoreBytes), 1.0, std::max(1.0, queries));
  const double rate = rates.fp32 > 0 && op.output.dtype == DType::F32 ? rates.fp32 : rates.linear;
  const double products = 4 * queries * keys * static_cast<double>(op.output.shape[-1]) / rate;
  return products * slowdown(chunk, rates.least_rows) +
         queries * keys * op.attributes.heads * kScoreTraffic / rates.memory +
         3 * rates.launch_seconds * queries / chunk * keys / block;
}

}  // namespace

double Rates::seconds(const Op& op, double share) const {
  const double rows =
      share * static_cast<double>(op.output.shape.elements()) / static_cast<double>(op.output.shape[-1]);
  if (op.kind == OpKind::Attention && op.output.shape[-1] > op.attributes.heads * kMaxFusedHead) {
    return chunked_attention_seconds(*this, op, rows);
  }
  double rate = op.kind == OpKind::Linear ? linear : op.kind == OpKind::Conv ? conv : attention_rate(*this, op);
  if (fp32 > 0 && op.output.dtype == DType::F32) rate = fp32;
  double unpacking = 0;
  double weight_bytes = 0;
  if (op.kind == OpKind::Linear || op.kind == OpKind::Conv) {
    const View& weight = op.inputs[kWeight];
    if (bf16 > 0 && op.output.dtype == DType::BF16) rate = bf16;
    if (fp8 > 0 && weight.dtype == DType::F8) rate = fp8;
    if (int8 > 0 && weight.dtype == DType::R8) rate = int8;
    const int64_t bytes = weight.shape.elements() * (1 + size_of(op.output.dtype));
    if (weight.dtype == DType::I8) unpacking = launch_seconds + static_cast<double>(bytes) / memory;
    weight_bytes = static_cast<double>(weight.range().size());
  }
  const double bytes = weight_bytes + share * (static_cast<double>(bytes_moved(op)) - weight_bytes);
  double arithmetic = share * flops(op) / rate * slowdown(rows, least_rows);
  if (least_rows > 0 && weight_bytes > 0 && rows > kMatmulTileRows) {
    arithmetic *= std::ceil(rows / kMatmulTileRows) * kMatmulTileRows / rows;
  }
  return unpacking + launch_seconds + std::max(arithmetic, bytes / memory);
}

int64_t default_limit(int64_t free_bytes, bool drives_display) {
  return std::max<int64_t>(0, free_bytes - (drives_display ? kGiB : 256 * kMiB));
}

}  // namespace tandem
