#include "backend/cuda/compiler.h"

#include "backend/cuda/chunked_attention.h"
#include "base/error.h"

namespace tandem::cuda {

Compiler::Compiler(const Card& card, int sms)
    : sms_(sms),
      fuses_attention_(card.capability >= kAmpere && !switched_off("fused-attention")),
      gemm_(sms),
      cudnn_(sms < card.sms ? sms : 0) {}

Launcher Compiler::prepare(const Call& call, const Buffer& workspace) {
  switch (call.op->kind) {
    case OpKind::Copy:
    case OpKind::Silu:
    case OpKind::Gelu:
    case OpKind::Exp:
    case OpKind::Sqrt:
    case OpKind::QuickGelu:
    case OpKind::Add:
    case OpKind::Subtract:
    case OpKind::Multiply:
    case OpKind::Divide:
    case OpKind::GatedGelu: return elementwise(call);
    case OpKind::Concat: return concat(call);
    case OpKind::Upsample: return upsample(call);
    case OpKind::Gather: return gather(call);
    case OpKind::Sinusoid: return sinusoid(call);
    case OpKind::Linear: return linear(call, workspace);
    case OpKind::Conv: return sequence({cudnn_.conv(call, workspace), conv_epilogue(call)});
    case OpKind::Attention: return attention(call, workspace);
    case OpKind::LayerNorm: return layer_norm(call);
    case OpKind::GroupStats: return group_stats(call, workspace, sms_);
    case OpKind::GroupNorm: return group_norm(call, sms_);
  }
  throw Error("CUDA has no kernel for op {}", static_cast<int>(call.op->kind));
}

Launcher Compiler::linear(const Call& call, const Buffer& workspace) {
  const Rows x(call.op->inputs[kInput]);
  const DType dtype = call.op->output.dtype;
  const int64_t channels = call.op->output.shape[-1];
  return gemm_.prepare({.rows = x.batch * x.rows,
                        .columns = channels,
                        .inner = x.columns,
                        .a = {dtype, x.row_stride},
                        .b = {dtype, x.columns},
                        .out = {dtype, channels}},
                       {.a = call.inputs[kInput].data,
                        .b = call.inputs[kWeight].data,
                        .out = call.output.data,
                        .bias = call.inputs[kBias].data,
                        .addend = call.inputs[kAddend].data},
                       workspace);
}

Launcher Compiler::attention(const Call& call, const Buffer& workspace) {
  constexpr int64_t kWidestHead = 128;
  const Op& op = *call.op;
  const int64_t width = op.output.shape[-1] / op.attributes.heads;
  // Only the text encoders are causal. They are too small to repay the time that cuDNN takes to build a kernel.
  if (fuses_attention_ && op.output.dtype != DType::F32 && !op.attributes.causal && width % 8 == 0 &&
      width <= kWidestHead) {
    if (Launcher fused = cudnn_.attention(call, workspace)) return fused;
  }
  return chunked_attention(call, workspace, gemm_);
}

}  // namespace tandem::cuda
