// Matmuls through cuBLASLt, in row-major terms and with fp32 accumulation.
#pragma once

#include <memory>

#include "backend/cuda/check.h"
#include "backend/cuda/kernels/kernels.h"
#include "base/handle.h"
#include "base/lru_cache.h"

namespace tandem::cuda {

struct Matrix {
  DType dtype = DType::F32;
  int64_t row_stride = 0;
  int64_t batch_stride = 0;

  auto operator<=>(const Matrix&) const = default;
};

/// out [rows, columns] = scale * a [rows, inner] * b + bias + addend, for each of `batch`.
struct GemmProblem {
  int64_t batch = 1, rows = 0, columns = 0, inner = 0;
  Matrix a, b, out;
  /// Whether b is stored [columns, inner], as a weight is.
  bool transposed = true;
  float scale = 1;

  auto operator<=>(const GemmProblem&) const = default;
};

struct GemmOperands {
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  std::byte* out = nullptr;
  const std::byte* bias = nullptr;
  const std::byte* addend = nullptr;  ///< Laid out as `out` is.
};

/// The front of `workspace`, for cuBLASLt's own use where the caller needs the rest. cuBLASLt uses it for split-K.
inline Buffer cublas_workspace(const Buffer& workspace) {
  constexpr int64_t kDivisor = 8;
  constexpr int64_t kAlignment = 256;
  return workspace.slice(0, workspace.bytes / kDivisor / kAlignment * kAlignment);
}

class Gemm {
 public:
  explicit Gemm(int sms);
  ~Gemm();

  /// `rank` is an index into cuBLASLt's suggested algorithms. Past the last, the result is empty. Throws NoKernel if
  /// there are none.
  Launcher prepare(const GemmProblem& problem, const GemmOperands& operands, const Buffer& workspace, int rank = 0);

 private:
  struct Choice;
  /// The problem, whether it has a bias and an addend, its alignment, its workspace's size and the rank.
  using Key = std::tuple<GemmProblem, bool, bool, uint32_t, int64_t, int>;

  std::shared_ptr<Choice> choose(const Key& key, const GemmOperands& operands) const;

  int sms_;
  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
  LruCache<Key, std::shared_ptr<Choice>> choices_;
};

}  // namespace tandem::cuda
