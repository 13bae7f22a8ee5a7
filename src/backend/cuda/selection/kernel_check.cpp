#include "backend/cuda/selection/kernel_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "backend/cuda/check.h"
#include "base/log.h"
#include "base/quantised.h"

namespace tandem::cuda {
namespace {

/// Rounding to bf16 costs a fifth of this, and a misplaced value far more.
constexpr double kMaxError = 0.02;
constexpr int64_t kAlignment = 256;

/// Its shapes leave partial tiles on every side.
Op sample_like(const Op& op) {
  Op sample{.kind = op.kind, .attributes = op.attributes};
  const DType type = op.inputs[0].dtype;
  const DType result = op.output.dtype;
  if (op.kind == OpKind::Attention) {
    constexpr int kHeads = 2;
    constexpr int64_t kOnePrompt = 77;
    sample.attributes.heads = kHeads;
    sample.output = View::whole(0, type, {2, 260, kHeads * op.output.shape[-1] / op.attributes.heads});
    const View keys =
        View::whole(0, type, sample.output.shape.with(1, op.inputs[1].shape[1] > kOnePrompt + 3 ? 150 : kOnePrompt));
    sample.inputs = {sample.output, keys, keys};
    return sample;
  }
  constexpr int64_t kColumns = 176;
  const int64_t filters = op.attributes.gated ? 2 * kColumns : kColumns;
  if (op.kind == OpKind::Linear) {
    const int64_t width = 336 + tail_bytes(type);
    sample.inputs = {View::whole(0, type, {1, 300, width}), View::whole(0, type, {filters, width})};
    sample.output = View::whole(0, result, {1, 300, kColumns});
  } else {
    constexpr int64_t kHeight = 13, kWidth = 11, kChannels = 80;
    const Attributes& a = op.attributes;
    sample.inputs = {View::whole(0, type, {2, kHeight, kWidth, kChannels}),
                     View::whole(0, type, {filters, a.side, a.side, kChannels})};
    sample.output = View::whole(0, result,
                                {2, (kHeight + a.padding.top + a.padding.bottom - a.side) / a.stride + 1,
                                 (kWidth + a.padding.left + a.padding.right - a.side) / a.stride + 1, kColumns});
  }
  sample.inputs.push_back(View::whole(0, result, {filters}));
  sample.inputs.push_back(op.attributes.gated ? View() : sample.output);
  if (op.has_input(kGate)) sample.inputs.push_back(sample.inputs[kBias]);
  // A small one would hide the product behind the addend.
  sample.attributes.factor = op.attributes.factor == 1 ? 1 : 2;
  return sample;
}

}  // namespace

bool KernelCheck::is_right(const std::string& kernel, const Op& op, const Buffer& workspace,
                           const ListCandidates& list) {
  const Op sample = sample_like(op);
  const std::tuple key(kernel, sample.attributes, sample.inputs, sample.output);
  if (const auto known = answers_.find(key); known != answers_.end()) return known->second;
  const double error = error_of(kernel, sample, workspace, list);
  const bool is_right = error < kMaxError;
  if (!is_right) {
    log::warn(
        "the kernel {} is not used, as it gives a wrong {} of {} on this card (error {:.2g}); please report it, "
        "with what `tandem doctor` prints",
        kernel, name_of(op.kind), name_of(op.inputs[0].dtype), error);
  }
  return answers_[key] = is_right;
}

double KernelCheck::error_of(const std::string& kernel, const Op& sample, const Buffer& workspace,
                             const ListCandidates& list) const {
  std::array<float, 2> sums{};
  const Buffer device_sums = workspace.slice(0, sizeof(sums));
  int64_t used = kAlignment;
  const auto take = [&](const View& view) {
    const int64_t bytes = view.range().size();
    return workspace.slice(std::exchange(used, round_up(used + bytes, kAlignment)), bytes);
  };
  Call call{.op = &sample, .output = take(sample.output)};
  for (const View& input : sample.inputs) {
    const bool is_weight = sample.kind != OpKind::Attention && call.inputs.size() == kWeight;
    const float size = is_weight ? 1 / std::sqrt(static_cast<float>(row_values(input))) : 1;
    call.inputs.push_back(input ? take(input) : Buffer());
    if (input) fill_sample(input, call.inputs.back(), call.inputs.size(), size, stream_);
  }
  const std::vector<Candidate> candidates = list(call);
  const auto candidate = std::ranges::find(candidates, kernel, &Candidate::name);
  const Launcher launcher = candidate == candidates.end() ? Launcher() : candidate->make();
  if (!launcher) return NAN;

  // Bytes of all ones are a NaN, which shows any value that is not written.
  TANDEM_CHECK(cudaMemsetAsync(call.output.data, 0xff, call.output.bytes, stream_));
  TANDEM_CHECK(cudaMemsetAsync(device_sums.data, 0, sizeof(sums), stream_));
  // A kernel may read its weights before the one in front of it has ended.
  TANDEM_CHECK(cudaStreamSynchronize(stream_));
  launcher(stream_);
  compare_with_definition(call, device_sums.as<float>(), stream_);
  TANDEM_CHECK(cudaMemcpyAsync(sums.data(), device_sums.data, sizeof(sums), cudaMemcpyDeviceToHost, stream_));
  TANDEM_CHECK(cudaStreamSynchronize(stream_));
  return std::sqrt(sums[0] / sums[1]);
}

}  // namespace tandem::cuda
