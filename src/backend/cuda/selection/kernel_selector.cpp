#include "backend/cuda/selection/kernel_selector.h"

#include <ranges>

#include "backend/cuda/kernels/matmul/implicit_gemm.h"
#include "backend/cuda/libraries/chunked_attention.h"
#include "base/error.h"
#include "base/format.h"

namespace tandem::cuda {

KernelSelector::KernelSelector(const Card& card, int sms, Tuner tuner)
    : sms_(sms),
      capability_(switched_off("tensor-kernels") ? kTuring : card.capability),
      fuses_attention_(card.capability >= kAmpere && !switched_off("fused-attention")),
      tuner_(std::move(tuner)),
      gemm_(sms),
      cudnn_(sms < card.sms ? sms : 0, tuner_.stream()) {}

Launcher KernelSelector::prepare(const Call& call, const Buffer& workspace) {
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
    case OpKind::Quantise: return quantise(call);
    case OpKind::Concat: return concat(call);
    case OpKind::Upsample: return upsample(call);
    case OpKind::Gather: return gather(call);
    case OpKind::Sinusoid: return sinusoid(call);
    case OpKind::Linear:
    case OpKind::Conv: return matmul(call, workspace);
    case OpKind::Attention: return attention(call, workspace);
    case OpKind::LayerNorm: return layer_norm(call);
    case OpKind::GroupStats: return group_stats(call, workspace, sms_);
    case OpKind::GroupNorm: return group_norm(call, sms_);
  }
  throw Error("CUDA has no kernel for op {}", static_cast<int>(call.op->kind));
}

Launcher KernelSelector::matmul(const Call& call, const Buffer& workspace) {
  constexpr int kCublasCandidates = 2;
  constexpr int kMinRows = 16;  // One tensor-core fragment. Smaller problems are left to the libraries.
  // On Hopper our kernels overlap with their neighbours in a step. A library's do not, which a benchmark cannot see.
  constexpr double kLibraryPenalty = 1.06;
  const Op& op = *call.op;
  const DType dtype = op.inputs[kWeight].dtype;
  if (dtype == DType::I8) return matmul_int8(call, workspace);

  std::vector<Candidate> candidates;
  const auto problem = capability_ >= kAmpere ? ImplicitGemm::of(call) : std::nullopt;
  if (problem && (problem->rows >= kMinRows || dtype == DType::F8)) {
    if (capability_ == kHopper) candidates = matmul_sm90_candidates(*problem, sms_);
    for (Candidate& each : matmul_sm80_candidates(*problem)) {
      each.benchmark = candidates.empty();
      candidates.push_back(std::move(each));
    }
  }
  const auto ours = std::ssize(candidates);
  if (op.kind == OpKind::Conv) {
    candidates.push_back({"cudnn", [&] {
                            Launcher conv = cudnn_.conv(call, workspace);
                            return conv ? sequence({conv, conv_epilogue(call)}) : conv;
                          }});
  }
  for (int rank = 0; op.kind == OpKind::Linear && dtype != DType::F8 && rank < kCublasCandidates; ++rank) {
    candidates.push_back({formatted("cublas-{}", rank + 1), [&, rank] {
                            return op.attributes.gated ? gated_linear(call, workspace, rank)
                                                       : linear(call, workspace, rank);
                          }});
  }
  for (Candidate& each : candidates | std::views::drop(ours))
    each.time_penalty = capability_ >= kHopper ? kLibraryPenalty : 1;
  if (Launcher launcher = tuner_.choose(op, candidates)) return launcher;
  throw Error("no kernel can run a {} of {} {} with {}; {}", name_of(op.kind), name_of(dtype),
              to_string(op.inputs[kInput].shape), to_string(op.inputs[kWeight].shape),
              dtype == DType::F8 ? "fp8 needs a build for this card" : "TANDEM_LOG=debug says why");
}

// Unpacking costs three bytes of traffic for each weight, against thousands of multiplications.
Launcher KernelSelector::matmul_int8(const Call& call, const Buffer& workspace) {
  const View& packed = call.op->inputs[kWeight];
  Op op = *call.op;
  const int side = op.attributes.side;
  const Shape filters{packed.shape[0], side, side, op.inputs[kInput].shape[-1]};
  op.inputs[kWeight] =
      View::whole(0, op.output.dtype, op.kind == OpKind::Conv ? filters : Shape{filters[0], filters[3]});
  Call wide{&op, call.inputs, call.output};
  const int64_t bytes = op.inputs[kWeight].range().size();
  wide.inputs[kWeight] = workspace.slice(0, bytes);
  return sequence({unpack_int8(packed, call.inputs[kWeight], op.output.dtype, wide.inputs[kWeight]),
                   matmul(wide, workspace.slice(bytes, workspace.bytes - bytes))});
}

// GEGLU with cuBLASLt: the values and the gates go through the workspace, as many rows at a time as it holds.
Launcher KernelSelector::gated_linear(const Call& call, const Buffer& workspace, int rank) {
  const Rows x(call.op->inputs[kInput]);
  const DType dtype = call.op->output.dtype;
  const int64_t width = call.op->output.shape[-1];
  const int64_t rows = x.batch * x.rows;
  const Buffer reserve = cublas_workspace(workspace);
  const int64_t max_rows = (workspace.bytes - reserve.bytes) / (2 * width * size_of(dtype));
  const int64_t chunk = ceil_div(rows, ceil_div(rows, max_rows));
  const auto part = [](const Buffer& buffer, const View& view) {
    return buffer.slice(view.range().begin, view.range().size());
  };
  const View input{.tensor = 0, .dtype = dtype, .shape = {rows, x.columns}, .strides = {x.row_stride, 1}};
  const View output = View::whole(0, dtype, {rows, width});

  std::vector<Launcher> launchers;
  for (int64_t first = 0; first < rows; first += chunk) {
    const int64_t end = std::min(rows, first + chunk);
    Op linear_op = *call.op;
    linear_op.inputs[kInput] = input.slice(0, first, end);
    linear_op.output = View::whole(0, dtype, {1, end - first, 2 * width});
    const Buffer halves = workspace.slice(reserve.bytes, linear_op.output.range().size());
    Call multiply{&linear_op, call.inputs, halves};
    multiply.inputs[kInput] = part(call.inputs[kInput], linear_op.inputs[kInput]);
    if (!launchers.emplace_back(linear(multiply, reserve, rank))) return {};
    const Op gate{.kind = OpKind::GatedGelu,
                  .inputs = {linear_op.output.slice(-1, 0, width), linear_op.output.slice(-1, width, 2 * width)},
                  .output = output.slice(0, first, end).reshape({1, end - first, width})};
    launchers.push_back(elementwise(
        {&gate, {part(halves, gate.inputs[0]), part(halves, gate.inputs[1])}, part(call.output, gate.output)}));
  }
  return sequence(std::move(launchers));
}

Launcher KernelSelector::linear(const Call& call, const Buffer& workspace, int rank) {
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
                       workspace, rank);
}

Launcher KernelSelector::attention(const Call& call, const Buffer& workspace) {
  constexpr int64_t kMaxHead = 128;
  const Op& op = *call.op;
  const int64_t width = op.output.shape[-1] / op.attributes.heads;
  std::vector<Candidate> candidates;
  if (Launcher few_keys = capability_ >= kAmpere ? cross_attention(call) : Launcher())
    candidates.push_back({"ampere", [=] { return few_keys; }});
  if (Launcher many_queries = capability_ == kHopper ? attention_sm90(call) : Launcher())
    candidates.push_back({"hopper", [=] { return many_queries; }});
  // Only the text encoders are causal. They are too small to repay the time that cuDNN takes to build a kernel.
  if (fuses_attention_ && op.output.dtype != DType::F32 && !op.attributes.causal && width % 8 == 0 &&
      width <= kMaxHead) {
    // cuDNN takes a third of a second to compile a kernel for each shape, so it is a fallback and is not benchmarked.
    candidates.push_back({"cudnn", [&] { return cudnn_.attention(call, workspace); }, false});
  }
  candidates.push_back({"chunked", [&] { return chunked_attention(call, workspace, gemm_); }, false});
  return tuner_.choose(op, candidates);
}

}  // namespace tandem::cuda
