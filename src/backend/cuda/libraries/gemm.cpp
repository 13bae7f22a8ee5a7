// cuBLASLt is column-major, where a row-major matrix reads as its transpose. So this asks it for out' = b' * a'.
#include "backend/cuda/libraries/gemm.h"

#include <bit>

#include "backend/no_kernel.h"

namespace tandem::cuda {
namespace {

constexpr size_t kMaxChoices = 1024;

using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

template <class Object, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Object, Attribute, const void*, size_t), Object object, Attribute attribute,
         const Value& value) {
  check(setter(object, attribute, static_cast<const void*>(&value), sizeof(value)), "setting a cuBLASLt attribute");
}

Layout make_layout(const Matrix& matrix, int64_t batch, int64_t rows, int64_t columns) {
  const cudaDataType type = matrix.dtype == DType::F32   ? CUDA_R_32F
                            : matrix.dtype == DType::F16 ? CUDA_R_16F
                                                         : CUDA_R_16BF;
  Layout layout;
  TANDEM_CHECK(cublasLtMatrixLayoutCreate(layout.out(), type, columns, rows, matrix.row_stride));
  if (batch > 1) {
    set(cublasLtMatrixLayoutSetAttribute, layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(batch));
    set(cublasLtMatrixLayoutSetAttribute, layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrix.batch_stride);
  }
  return layout;
}

/// The largest power of two, up to the 16 bytes that kernels care about, that divides every address and stride.
uint32_t alignment_of(const GemmProblem& problem, const GemmOperands& operands) {
  uintptr_t bits = 16;
  for (const void* address : {operands.a, operands.b, static_cast<const std::byte*>(operands.out), operands.addend}) {
    bits |= reinterpret_cast<uintptr_t>(address);
  }
  for (const Matrix& matrix : {problem.a, problem.b, problem.out}) bits |= matrix.batch_stride * size_of(matrix.dtype);
  return 1U << std::countr_zero(bits);
}

}  // namespace

struct Gemm::Choice {
  Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> description;
  Layout a, b, out;
  cublasLtMatmulAlgo_t algorithm{};
};

Gemm::Gemm(int sms) : sms_(sms), choices_(kMaxChoices) { TANDEM_CHECK(cublasLtCreate(handle_.out())); }

Gemm::~Gemm() = default;

std::shared_ptr<Gemm::Choice> Gemm::choose(const Key& key, const GemmOperands& operands) const {
  const auto& [p, has_bias, has_addend, alignment, workspace_bytes, rank] = key;
  auto choice = std::make_shared<Choice>();
  TANDEM_CHECK(cublasLtMatmulDescCreate(choice->description.out(), CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const auto describe = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    set(cublasLtMatmulDescSetAttribute, choice->description.get(), attribute, value);
  };
  describe(CUBLASLT_MATMUL_DESC_TRANSA, p.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  describe(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, sms_);
  if (has_bias) {
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
  }
  choice->a = make_layout(p.a, p.batch, p.rows, p.inner);
  choice->b =
      p.transposed ? make_layout(p.b, p.batch, p.columns, p.inner) : make_layout(p.b, p.batch, p.inner, p.columns);
  choice->out = make_layout(p.out, p.batch, p.rows, p.columns);

  Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
  TANDEM_CHECK(cublasLtMatmulPreferenceCreate(preference.out()));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, preference.get(), attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_bytes));
  // The other reduction schemes add up the parts of a split-K matmul in fp16.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(attribute, alignment);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> best(rank + 1);
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), choice->description.get(), choice->b.get(), choice->a.get(), choice->out.get(), choice->out.get(),
      preference.get(), rank + 1, best.data(), &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) {
    throw NoKernel("cuBLASLt has no kernel for {} {}x{}x{}: {}", name_of(p.a.dtype), p.rows, p.columns, p.inner,
                   cublasLtGetStatusString(status));
  }
  if (found <= rank) return nullptr;
  choice->algorithm = best.back().algo;
  return choice;
}

Launcher Gemm::prepare(const GemmProblem& problem, const GemmOperands& operands, const Buffer& workspace, int rank) {
  const Key key{
      problem, operands.bias != nullptr, operands.addend != nullptr, alignment_of(problem, operands), workspace.bytes,
      rank};
  const std::shared_ptr<Choice> choice = choices_.get(key, [&] { return choose(key, operands); });
  if (!choice) return {};
  return [=, handle = handle_.get()](cudaStream_t stream) {
    const float beta = operands.addend != nullptr ? 1 : 0;
    set(cublasLtMatmulDescSetAttribute, choice->description.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    TANDEM_CHECK(cublasLtMatmul(
        handle, choice->description.get(), &problem.scale, operands.b, choice->b.get(), operands.a, choice->a.get(),
        &beta, operands.addend != nullptr ? operands.addend : operands.out, choice->out.get(), operands.out,
        choice->out.get(), &choice->algorithm, workspace.data, workspace.bytes, stream));
  };
}

}  // namespace tandem::cuda
