// Matmul and attention as they are defined, for checking the fast kernels on cards that their authors have not run.
#include <cuda_fp8.h>

#include "backend/cuda/kernels/activations.cuh"
#include "base/quantised.h"

namespace tandem::cuda {
namespace {

/// A dense view as rows. An absent one reads as zeros.
struct Matrix {
  Matrix(const View& view, const Buffer& buffer, int64_t row_elements)
      : data(buffer.data), dtype(view.dtype), stride(row_elements), columns(row_elements - tail_bytes(view.dtype)) {}
  Matrix(const View& view, const Buffer& buffer) : Matrix(view, buffer, view ? view.shape[-1] : 0) {}

  template <class T>
  __device__ T& element(int64_t row, int64_t column) const {
    return reinterpret_cast<T*>(data)[row * stride + column];
  }
  __device__ float& scale(int64_t row) const { return *reinterpret_cast<float*>(data + row * stride + columns); }

  /// Rotated rows are left so, which does not change their products.
  __device__ float at(int64_t row, int64_t column) const {
    if (data == nullptr) return 0;
    if (dtype == DType::F16) return element<__half>(row, column);
    if (dtype == DType::BF16) return element<__nv_bfloat16>(row, column);
    if (dtype == DType::F8) return scale(row) * static_cast<float>(element<__nv_fp8_e4m3>(row, column));
    return scale(row) * static_cast<float>(element<int8_t>(row, column));
  }

  std::byte* data;
  DType dtype;
  int64_t stride, columns;
};

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }

__global__ void fill(Matrix matrix, int64_t rows, unsigned seed, float size) {
  const int64_t row = thread_index() / matrix.columns;
  const int64_t column = thread_index() % matrix.columns;
  if (row >= rows) return;
  unsigned hash = (thread_index() + 1) * 0x9e3779b1U + seed * 0x85ebca6bU;
  hash = (hash ^ hash >> 15) * 0x2c1b3c6dU;
  const int code = static_cast<int>((hash ^ hash >> 13) % 255) - 127;
  const float step = size * static_cast<float>(2 + row % 3) / 256;
  const auto value = static_cast<float>(code);
  if (matrix.dtype == DType::F16) matrix.element<__half>(row, column) = value * step;
  if (matrix.dtype == DType::BF16) matrix.element<__nv_bfloat16>(row, column) = value * step;
  if (matrix.dtype == DType::F8) matrix.element<__nv_fp8_e4m3>(row, column) = __nv_fp8_e4m3(value);
  if (matrix.dtype == DType::R8) matrix.element<int8_t>(row, column) = static_cast<int8_t>(code);
  if (is_quantised(matrix.dtype) && column == 0) matrix.scale(row) = step;
}

__device__ void count_error(float found, float right, float* sums) {
  atomicAdd(sums, (found - right) * (found - right));
  atomicAdd(sums + 1, right * right);
}

struct Geometry {
  int64_t rows, height, width, output_height, output_width;
};

__global__ void compare_product(Matrix input, Matrix weight, Matrix bias, Matrix addend, Matrix gate, Matrix output,
                                Geometry g, Attributes a, float* sums) {
  const int64_t row = thread_index() / output.columns;
  const int64_t column = thread_index() % output.columns;
  if (row >= g.rows) return;
  const auto product = [&](int64_t filter) {
    float sum = bias.at(0, filter);
    for (int tap = 0; tap < a.side * a.side; ++tap) {
      const int64_t y = row / g.output_width % g.output_height * a.stride - a.padding.top + tap / a.side;
      const int64_t x = row % g.output_width * a.stride - a.padding.left + tap % a.side;
      if (y < 0 || y >= g.height || x < 0 || x >= g.width) continue;
      const int64_t pixel = (row / g.output_width / g.output_height * g.height + y) * g.width + x;
      for (int64_t c = 0; c < input.columns; ++c)
        sum += input.at(pixel, c) * weight.at(filter, tap * input.columns + c);
    }
    return sum;
  };
  float right = product(column);
  if (a.gated) {
    right *= activate(*a.activation, product(output.columns + column));
  } else if (a.activation) {
    right = activate(*a.activation, right);
  }
  right *= a.factor * (gate.data != nullptr ? gate.at(0, column) : 1);
  count_error(output.at(row, column), right + addend.at(row, column), sums);
}

__global__ void compare_attention(Matrix query, Matrix key, Matrix value, Matrix output, int64_t images,
                                  int64_t queries, int64_t keys, int64_t width, float* sums) {
  const int64_t row = thread_index() / output.columns;
  const int64_t column = thread_index() % output.columns;
  if (row >= images * queries) return;
  const int64_t head = column / width * width;
  float total = 0;
  float sum = 0;
  for (int64_t other = row / queries * keys; other < (row / queries + 1) * keys; ++other) {
    float score = 0;
    for (int64_t c = head; c < head + width; ++c) score += query.at(row, c) * key.at(other, c);
    const float weight = expf(score * rsqrtf(static_cast<float>(width)));
    total += weight;
    sum += weight * value.at(other, column);
  }
  count_error(output.at(row, column), sum / total, sums);
}

}  // namespace

void fill_sample(const View& view, const Buffer& buffer, unsigned seed, float size, cudaStream_t stream) {
  const Matrix matrix(view, buffer);
  const int64_t rows = view.shape.elements() / matrix.stride;
  fill<<<blocks_for(rows * matrix.columns), kBlock, 0, stream>>>(matrix, rows, seed, size);
  TANDEM_CHECK(cudaGetLastError());
}

void compare_with_definition(const Call& call, float* sums, cudaStream_t stream) {
  const Op& op = *call.op;
  const auto operand = [&](int index) {
    return op.has_input(index) ? Matrix(op.inputs[index], call.inputs[index]) : Matrix({}, {});
  };
  const Matrix output(op.output, call.output);
  const Shape& in = op.inputs[0].shape;
  const Shape& out = op.output.shape;
  const unsigned blocks = blocks_for(out.elements());
  if (op.kind == OpKind::Attention) {
    compare_attention<<<blocks, kBlock, 0, stream>>>(operand(0), operand(1), operand(2), output, out[0], out[1],
                                                     op.inputs[1].shape[1], out[2] / op.attributes.heads, sums);
  } else {
    const int64_t rows = out.elements() / out[-1];
    const Geometry geometry =
        op.kind == OpKind::Conv ? Geometry{rows, in[1], in[2], out[1], out[2]} : Geometry{rows, 1, rows, 1, rows};
    const Matrix weight(op.inputs[kWeight], call.inputs[kWeight], op.inputs[kWeight].strides[0]);
    compare_product<<<blocks, kBlock, 0, stream>>>(operand(kInput), weight, operand(kBias), operand(kAddend),
                                                   operand(kGate), output, geometry, op.attributes, sums);
  }
  TANDEM_CHECK(cudaGetLastError());
}

}  // namespace tandem::cuda
