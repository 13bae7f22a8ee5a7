#include "backend/cuda/kernels/matmul/implicit_gemm.h"

#include <limits>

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

}  // namespace tandem::cuda
