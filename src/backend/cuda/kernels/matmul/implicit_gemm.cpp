#include "backend/cuda/kernels/matmul/implicit_gemm.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <numeric>

#include "backend/cuda/kernels/matmul/mma_tiles.h"
#include "base/quantised.h"

namespace tandem::cuda {
namespace {

constexpr int kAlignment = 16;

/// Zero where the addend is neither whole, nor one row for each image.
int64_t run_of_addend(const Op& op) {
  const View& addend = op.inputs[kAddend];
  if (!addend || addend.dense()) return 1;
  const Rows rows(addend);
  const bool by_image = rows.row_stride == 0 && (rows.batch == 1 || rows.batch_stride == rows.columns);
  return by_image && rows.column_stride == 1 ? rows.rows : 0;
}

std::optional<SigmoidUnit> sigmoid_unit(std::optional<OpKind> activation) {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  constexpr float kGeluSlope = -2 * 0.7978845608F * kLog2E;
  if (activation == OpKind::Silu) return SigmoidUnit{-kLog2E, 0};
  if (activation == OpKind::TanhGelu) return SigmoidUnit{kGeluSlope, 0.044715F * kGeluSlope};
  return std::nullopt;
}

}  // namespace

std::optional<ImplicitGemm> ImplicitGemm::of(const Call& call) {
  const Op& op = *call.op;
  const View& input = op.inputs[kInput];
  const Rows x(input);
  const int64_t size = size_of(input.dtype);
  const int64_t rows = op.output.shape.elements() / op.output.shape[-1];
  const int64_t addend_run = run_of_addend(op);
  if (addend_run == 0 || rows > std::numeric_limits<int>::max() / 2) return std::nullopt;
  const auto narrow = [](int64_t number) { return static_cast<int>(number); };
  ImplicitGemm c{.operands = input.dtype,
                 .result = op.output.dtype,
                 .rows = narrow(rows),
                 .columns = narrow(op.output.shape[-1]),
                 .gated = op.attributes.gated,
                 .activation = sigmoid_unit(op.attributes.activation),
                 .factor = op.attributes.factor,
                 .allows_fp16_sums = input.dtype == DType::F16 && !op.attributes.fp32_sums,
                 .k_bytes = narrow(x.columns * size - tail_bytes(input.dtype)),
                 .input_stride = narrow((op.kind == OpKind::Conv ? x.columns : x.row_stride) * size),
                 .weight_stride = narrow(op.inputs[kWeight].strides[0] * size),
                 .width = narrow(rows),
                 .output_width = rows,
                 .side = op.attributes.side,
                 .stride = op.attributes.stride,
                 .padding = op.attributes.padding,
                 .input = call.inputs[kInput].data,
                 .weight = call.inputs[kWeight].data,
                 .bias = call.inputs[kBias].data,
                 .addend = call.inputs[kAddend].data,
                 .addend_run = addend_run,
                 .gate = op.has_input(kGate) ? call.inputs[kGate].data : nullptr,
                 .output = call.output.data,
                 .rows_first = call.inputs[kInput].bytes < call.inputs[kWeight].bytes};
  if (op.kind == OpKind::Conv) {
    c.images = narrow(x.batch);
    c.height = narrow(input.shape[1]);
    c.width = narrow(input.shape[2]);
    c.output_height = op.output.shape[1];
    c.output_width = op.output.shape[2];
  }

  uintptr_t bits = c.k_bytes | c.input_stride | c.columns * size_of(c.result);
  for (const std::byte* address : {c.input, c.weight, c.addend, static_cast<const std::byte*>(c.output)}) {
    bits |= reinterpret_cast<uintptr_t>(address);
  }
  const bool typed = c.operands == DType::F8 ? c.result == DType::F16 : c.result != DType::F32;
  return typed && c.input_stride >= c.k_bytes && bits % kAlignment == 0 ? std::optional(c) : std::nullopt;
}

std::vector<Candidate> matmul_mma_candidates(const ImplicitGemm& c, int sms, int capability) {
  /// A tile is measured unless it is expected to be this much less efficient than the best.
  constexpr double kLeastShareOfBest = 0.8;
  /// What fp16 sums may gain on a GeForce card.
  constexpr double kFp16SumsGain = 1.5;
  // Its threads keep offsets of 32 bits.
  constexpr int64_t kMaxBytes = std::numeric_limits<uint32_t>::max();
  const int64_t weight_rows = int64_t{c.columns} * (c.gated ? 2 : 1);
  const int64_t pixels = (int64_t{c.images} * c.height + c.padding.top) * c.width + c.padding.left;
  const int least_capability = c.operands == DType::F8 ? kAda : c.result == DType::BF16 ? kAmpere : kTuring;
  if (capability < least_capability || pixels * c.input_stride > kMaxBytes ||
      weight_rows * c.weight_stride > kMaxBytes) {
    return {};
  }
  const auto launcher = capability < kAmpere       ? matmul_mma_turing
                        : is_quantised(c.operands) ? matmul_mma_8
                                                   : matmul_mma_16;
  const auto efficiency = [&](size_t index) { return kMmaTiles.at(index).efficiency(c.rows, weight_rows, sms); };
  std::vector<size_t> order(kMmaTiles.size());
  std::iota(order.begin(), order.end(), 0);
  // Only a measurement may choose fp16 sums.
  std::ranges::stable_sort(order, {},
                           [&](size_t index) { return std::pair(kMmaTiles.at(index).fp16_sums, -efficiency(index)); });

  std::vector<Candidate> candidates;
  for (const size_t index : order) {
    const MmaTile& tile = kMmaTiles.at(index);
    if (tile.fp16_sums && !c.allows_fp16_sums) continue;
    const int64_t row_tiles = ceil_div(c.rows, tile.rows);
    const int64_t column_tiles = ceil_div(weight_rows, tile.columns);
    const MmaGrid grid{static_cast<int>(row_tiles * column_tiles), c.rows_first ? row_tiles : column_tiles};
    candidates.push_back(
        {.name = tile.name(),
         .make = [=] { return launcher(c, index, grid); },
         .benchmark =
             efficiency(index) * (tile.fp16_sums ? kFp16SumsGain : 1) >= kLeastShareOfBest * efficiency(order.front()),
         .make_for_timing = [=] { return launcher(c, index, {grid.tiles, grid.tiles_in_line, false}); }});
  }
  return candidates;
}

}  // namespace tandem::cuda
