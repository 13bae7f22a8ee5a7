// Matrix products through cuBLASLt, in row-major terms and with fp32 accumulation.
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

class Gemm {
 public:
  explicit Gemm(int sms);
  ~Gemm();

  /// `rank` counts down the library's suggestions. Past the last one it is empty, and with none it throws.
  Launcher prepare(const GemmProblem& problem, const GemmOperands& operands, const Buffer& workspace, int rank = 0);

 private:
  struct Choice;
  /// The product, whether it has a bias and an addend, its alignment, its workspace and its rank.
  using Key = std::tuple<GemmProblem, bool, bool, uint32_t, int64_t, int>;

  std::shared_ptr<Choice> choose(const Key& key, const GemmOperands& operands) const;

  int sms_;
  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
  LruCache<Key, std::shared_ptr<Choice>> choices_;
};

}  // namespace tandem::cuda
