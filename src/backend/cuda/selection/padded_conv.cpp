#include "backend/cuda/selection/padded_conv.h"

#include <array>
#include <utility>

namespace tandem::cuda {
namespace {

constexpr int64_t kChannels = 8, kAlignment = 256;
constexpr std::array kOperands = {kInput, kWeight, kBias};

Op padded(Op op) {
  // These are the first and last layers of a network, where fp16 sums would cost most accuracy and save least time.
  op.attributes.fp32_sums = true;
  const int64_t in = round_up(op.inputs[kInput].shape[-1], kChannels);
  const int64_t out = round_up(op.output.shape[-1], kChannels);
  const auto resize = [](View& view, const Shape& shape) {
    if (view && view.shape != shape) view = View::whole(0, view.dtype, shape);
  };
  resize(op.inputs[kInput], op.inputs[kInput].shape.with(-1, in));
  resize(op.inputs[kWeight], op.inputs[kWeight].shape.with(0, out).with(-1, in));
  resize(op.inputs[kBias], {out});
  resize(op.output, op.output.shape.with(-1, out));
  return op;
}

int64_t copy_bytes(const View& from, const View& to) {
  return from.shape == to.shape ? 0 : round_up(to.range().size(), kAlignment);
}

}  // namespace

Selection with_padded_channels(const Call& conv, const Buffer& workspace, const ChooseKernel& choose) {
  const Op& plain = *conv.op;
  const Op op = padded(plain);
  const bool crops = op.output.shape != plain.output.shape;
  int64_t bytes = copy_bytes(plain.output, op.output);
  for (const int i : kOperands) bytes += copy_bytes(plain.inputs[i], op.inputs[i]);
  // The kernel keeps a quarter of the workspace.
  const bool fits = bytes <= workspace.bytes - workspace.bytes / 4;
  if (bytes == 0 || !fits || op.output.dtype == DType::F32 || (crops && op.inputs[kAddend]))
    return choose(conv, workspace, false);

  int64_t used = 0;
  const auto take = [&](const View& from, const View& to) {
    return workspace.slice(std::exchange(used, used + copy_bytes(from, to)), to.range().size());
  };
  Call call{&op, conv.inputs, crops ? take(plain.output, op.output) : conv.output};
  std::vector<Launcher> launchers;
  for (const int i : kOperands) {
    if (op.inputs[i].shape == plain.inputs[i].shape) continue;
    call.inputs[i] = take(plain.inputs[i], op.inputs[i]);
    launchers.push_back(pad_or_crop(plain.inputs[i].shape, conv.inputs[i], op.inputs[i].shape, call.inputs[i]));
  }
  const Selection product = choose(call, workspace.slice(bytes, workspace.bytes - bytes), true);
  launchers.push_back(product.launcher);
  if (crops) launchers.push_back(pad_or_crop(op.output.shape, call.output, plain.output.shape, conv.output));
  return {sequence(std::move(launchers)), product.kernel};
}

}  // namespace tandem::cuda
