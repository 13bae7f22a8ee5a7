#include "backend/cuda/selection/kernel_selector.h"

#include <limits>
#include <ranges>

#include "backend/cuda/capture.h"
#include "backend/cuda/kernels/matmul/implicit_gemm.h"
#include "backend/cuda/libraries/chunked_attention.h"
#include "backend/cuda/selection/padded_conv.h"
#include "backend/no_kernel.h"
#include "base/format.h"
#include "base/quantised.h"

namespace tandem::cuda {

KernelSelector::KernelSelector(const Card& card, int sms, Tuner tuner)
    : sms_(sms),
      capability_(card.kernel_capability),
      imitates_(imitated_capability().has_value()),
      tuner_(std::move(tuner)),
      check_(tuner_.stream()),
      gemm_(sms),
      cudnn_(sms < card.sms ? sms : 0,
             [stream = tuner_.stream()](const Launcher& each) { return can_launch(each, stream); }) {}

Selection KernelSelector::prepare(const Call& call, const Buffer& workspace, const std::string& forced) {
  // A plan tiles larger images. Past this, kernels would silently index the wrong element.
  for (const View& view : {call.op->output, call.op->inputs.front()}) {
    if (view.shape.elements() > std::numeric_limits<int32_t>::max()) {
      throw Error("{} of {}: the GPU's kernels index a tensor with 32 bits", name_of(call.op->kind),
                  to_string(view.shape));
    }
  }
  switch (call.op->kind) {
    case OpKind::Copy:
    case OpKind::Silu:
    case OpKind::Gelu:
    case OpKind::TanhGelu:
    case OpKind::Tanh:
    case OpKind::Exp:
    case OpKind::Sqrt:
    case OpKind::QuickGelu:
    case OpKind::Add:
    case OpKind::Subtract:
    case OpKind::Multiply:
    case OpKind::Divide:
    case OpKind::Prelu:
    case OpKind::Gated: return {elementwise(call)};
    case OpKind::Quantise: return {quantise(call)};
    case OpKind::Concat: return {concat(call)};
    case OpKind::Upsample: return {upsample(call)};
    case OpKind::Gather: return {gather(call)};
    case OpKind::Sinusoid: return {sinusoid(call)};
    case OpKind::Rotary: return {rotary(call)};
    case OpKind::Linear:
    case OpKind::Conv:
      if (call.op->inputs[kWeight].dtype == DType::I8) return widen_and_choose(call, workspace, forced);
      if (call.op->kind == OpKind::Linear) return choose(call, workspace, forced);
      return with_padded_channels(call, workspace, [&](const Call& conv, const Buffer& rest, bool is_padded) {
        return choose(conv, rest, forced, is_padded);
      });
    case OpKind::Attention: return choose(call, workspace, forced);
    case OpKind::LayerNorm: return {layer_norm(call)};
    case OpKind::GroupStats: return {group_stats(call, workspace, sms_)};
    case OpKind::GroupNorm: return {group_norm(call, sms_)};
  }
  throw Error("CUDA has no kernel for op {}", static_cast<int>(call.op->kind));
}

Selection KernelSelector::choose(const Call& call, const Buffer& workspace, const std::string& forced,
                                 bool ours_first) {
  const Op& op = *call.op;
  std::vector<Candidate> all = candidates(call, workspace);
  for (Candidate& each : all) each.benchmark = each.benchmark && !(ours_first && each.is_library);
  const auto list = [&](const Call& sample) { return candidates(sample, workspace); };
  Selection selection = tuner_.choose(op, all, forced, [&](const Candidate& candidate) {
    return candidate.is_library || check_.is_right(candidate.name, op, workspace, list);
  });
  if (selection.launcher) return selection;
  throw NoKernel("no kernel can run a {} of {} {} with {}; TANDEM_LOG=debug says why", name_of(op.kind),
                 name_of(op.inputs[1].dtype), to_string(op.inputs[0].shape), to_string(op.inputs[1].shape));
}

std::vector<Candidate> KernelSelector::candidates(const Call& call, const Buffer& workspace) {
  return call.op->kind == OpKind::Attention ? attention_candidates(call, workspace)
                                            : matmul_candidates(call, workspace);
}

std::vector<Candidate> KernelSelector::matmul_candidates(const Call& call, const Buffer& workspace) {
  constexpr int kCublasCandidates = 2;
  constexpr int kMinRows = 16;  // One tensor-core fragment. Smaller problems are left to the libraries.
  // On Hopper our kernels overlap with their neighbours in a step. A library's do not, which a benchmark cannot see.
  constexpr double kLibraryPenalty = 1.06, kLibrarySeconds = 5e-6;
  const Op& op = *call.op;
  const bool in_8_bits = is_quantised(op.inputs[kWeight].dtype);

  std::vector<Candidate> all;
  if (const auto problem = ImplicitGemm::of(call); problem && (problem->rows >= kMinRows || in_8_bits)) {
    if (capability_ == kHopper) all = matmul_sm90_candidates(*problem, sms_);
    const bool has_faster = !all.empty();
    for (Candidate& each : matmul_mma_candidates(*problem, sms_, capability_)) {
      each.benchmark = each.benchmark && !has_faster;
      all.push_back(std::move(each));
    }
  }
  const auto ours = std::ssize(all);
  if (op.kind == OpKind::Conv) {
    all.push_back({"cudnn", [=, this] {
                     Launcher conv = cudnn_.conv(call, workspace);
                     return conv ? sequence({conv, conv_epilogue(call)}) : conv;
                   }});
  }
  for (int rank = 0; op.kind == OpKind::Linear && !in_8_bits && rank < kCublasCandidates; ++rank) {
    all.push_back({formatted("cublas-{}", rank + 1), [=, this] {
                     const bool only_adds =
                         !call.op->attributes.has_activation_or_factor() && !call.op->has_input(kGate);
                     return only_adds ? linear(call, workspace, rank) : fused_linear(call, workspace, rank);
                   }});
  }
  for (Candidate& each : all | std::views::drop(ours)) {
    each.is_library = true;
    // A library would bring this card's own kernels into an imitation of another.
    each.benchmark = !imitates_ || ours == 0;
    each.time_penalty = capability_ >= kHopper ? kLibraryPenalty : 1;
    each.added_seconds = capability_ >= kHopper ? kLibrarySeconds : 0;
  }
  return all;
}

// Unpacking costs three bytes of traffic for each weight, against thousands of multiplications.
Selection KernelSelector::widen_and_choose(const Call& call, const Buffer& workspace, const std::string& forced) {
  const View& packed = call.op->inputs[kWeight];
  Op op = *call.op;
  const int side = op.attributes.side;
  const Shape filters{packed.shape[0], side, side, op.inputs[kInput].shape[-1]};
  op.inputs[kWeight] =
      View::whole(0, op.output.dtype, op.kind == OpKind::Conv ? filters : Shape{filters[0], filters[3]});
  Call wide{&op, call.inputs, call.output};
  const int64_t bytes = op.inputs[kWeight].range().size();
  wide.inputs[kWeight] = workspace.slice(0, bytes);
  const Selection product = choose(wide, workspace.slice(bytes, workspace.bytes - bytes), forced);
  return {
      sequence({unpack_int8(packed, call.inputs[kWeight], op.output.dtype, wide.inputs[kWeight]), product.launcher}),
      product.kernel};
}

// The sums go through the workspace in fp32, as many rows at a time as it holds.
Launcher KernelSelector::fused_linear(const Call& call, const Buffer& workspace, int rank) {
  const Rows x(call.op->inputs[kInput]);
  const DType dtype = call.op->output.dtype;
  const int64_t columns = call.op->inputs[kWeight].shape[0];
  const int64_t rows = x.batch * x.rows;
  const Buffer reserve = cublas_workspace(workspace);
  const Buffer sums = workspace.slice(reserve.bytes, workspace.bytes - reserve.bytes);
  const int64_t chunk = ceil_div(rows, ceil_div(rows, sums.bytes / (columns * size_of(DType::F32))));

  std::vector<Launcher> launchers;
  for (int64_t first = 0; first < rows; first += chunk) {
    const GemmProblem problem{.rows = std::min(chunk, rows - first),
                              .columns = columns,
                              .inner = x.columns,
                              .a = {dtype, x.row_stride},
                              .b = {dtype, x.columns},
                              .out = {DType::F32, columns}};
    const GemmOperands operands{call.inputs[kInput].data + first * x.row_stride * size_of(dtype),
                                call.inputs[kWeight].data, sums.data};
    if (!launchers.emplace_back(gemm_.prepare(problem, operands, reserve, rank))) return {};
    launchers.push_back(linear_epilogue(call, sums, first, problem.rows));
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

std::vector<Candidate> KernelSelector::attention_candidates(const Call& call, const Buffer& workspace) {
  std::vector<Candidate> all;
  const auto add = [&](const std::string& name, const Launcher& launcher, bool benchmark) {
    if (launcher) all.push_back({name, [=] { return launcher; }, benchmark});
  };
  if (capability_ >= kAmpere) add("few-keys", cross_attention(call), true);
  const size_t before_hopper = all.size();
  if (capability_ == kHopper) add("hopper-attention", attention_sm90(call), true);
  const bool has_faster = all.size() > before_hopper;
  for (const int queries : {128, 64})
    add(formatted("flash-{}", queries), attention_mma(call, queries, capability_), !has_faster);
  // Only on Hopper, where it has been run. Ours for that card take narrow heads alone.
  constexpr int64_t kLongSequence = 1024;
  if (capability_ == kHopper && !has_faster && !all.empty() && call.op->inputs[1].shape[1] >= kLongSequence) {
    all.push_back({.name = "cudnn-attention",
                   .make = [=, this] { return cudnn_.attention(call, workspace); },
                   .is_library = true});
  }
  all.push_back({.name = "chunked",
                 .make = [=, this] { return chunked_attention(call, workspace, gemm_); },
                 .benchmark = false,
                 .is_library = true});
  return all;
}

}  // namespace tandem::cuda
