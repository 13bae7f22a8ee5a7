// Lists the kernels that could run each op (cuBLASLt's, cuDNN's and our own), and has the tuner choose among them.
#pragma once

#include "backend/cuda/card.h"
#include "backend/cuda/libraries/cudnn_graphs.h"
#include "backend/cuda/libraries/gemm.h"
#include "backend/cuda/selection/kernel_check.h"
#include "backend/cuda/selection/tuner.h"

namespace tandem::cuda {

/// The card must be the current one. Not thread-safe.
class KernelSelector {
 public:
  KernelSelector(const Card& card, int sms, Tuner tuner);

  /// May run the call, to benchmark its candidates. The kernel named `forced` is taken if it applies.
  Selection prepare(const Call& call, const Buffer& workspace, const std::string& forced);

 private:
  /// For a Linear, a Conv or an Attention, in the order in which they are taken without a benchmark.
  std::vector<Candidate> candidates(const Call& call, const Buffer& workspace);
  std::vector<Candidate> matmul_candidates(const Call& call, const Buffer& workspace);
  std::vector<Candidate> attention_candidates(const Call& call, const Buffer& workspace);
  /// With `ours_first`, a library's kernel is taken only if it is forced, or none of ours will do.
  Selection choose(const Call& call, const Buffer& workspace, const std::string& forced, bool ours_first = false);
  Selection widen_and_choose(const Call& call, const Buffer& workspace, const std::string& forced);
  /// `rank` is an index into cuBLASLt's suggested algorithms, with 0 for the best.
  Launcher linear(const Call& call, const Buffer& workspace, int rank);
  Launcher fused_linear(const Call& call, const Buffer& workspace, int rank);

  int sms_;
  int capability_;
  bool imitates_;
  Tuner tuner_;
  KernelCheck check_;
  Gemm gemm_;
  Cudnn cudnn_;
};

}  // namespace tandem::cuda
