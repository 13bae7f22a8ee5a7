// Tandem's own CUDA kernels, but for those of matmul/implicit_gemm.h. All of them compute in fp32.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>

#include "backend/device.h"

namespace tandem::cuda {

/// Puts an op's kernels in a stream. It runs once, while a graph is captured.
using Launcher = std::function<void(cudaStream_t)>;

inline Launcher sequence(std::vector<Launcher> launchers) {
  return [launchers = std::move(launchers)](cudaStream_t stream) {
    for (const Launcher& launch : launchers) launch(stream);
  };
}

/// One way to run an op.
struct Candidate {
  std::string name;
  /// Empty where it turns out not to suit the op.
  std::function<Launcher()> make;
  /// Whether it is worth measuring.
  bool benchmark = true;
  /// What its measured time is multiplied by, for costs in a step that it does not have when it runs alone.
  double time_penalty = 1;
};

/// Copy, the activations and the arithmetic ops.
Launcher elementwise(const Call& call);
Launcher concat(const Call& call);
/// Adds a Conv's bias and addend to its output, in place.
Launcher conv_epilogue(const Call& call);

Launcher upsample(const Call& call);
Launcher gather(const Call& call);
Launcher sinusoid(const Call& call);

Launcher quantise(const Call& call);
Launcher unpack_int8(const View& weight, const Buffer& source, DType dtype, const Buffer& target);

/// Both need heads of 64. The first is empty unless the keys are few, and the second unless the queries are many.
Launcher cross_attention(const Call& call);
Launcher attention_sm90(const Call& call);

Launcher layer_norm(const Call& call);
Launcher group_stats(const Call& call, const Buffer& workspace, int sms);
Launcher group_norm(const Call& call, int sms);

/// Rows of fp32 scores, [heads, queries, stride], into probabilities of the same layout.
struct Softmax {
  const float* scores = nullptr;
  void* probabilities = nullptr;
  DType dtype = DType::F32;
  int heads = 0, queries = 0, keys = 0, stride = 0;
  /// How many keys the first query sees. Each later one sees one more.
  int visible = 0;
};
void softmax(const Softmax& problem, cudaStream_t stream);

/// These two hold a stream until some time has passed since a point in it.
void start_clock(uint64_t* clock, cudaStream_t stream);
void await_clock(const uint64_t* clock, double seconds, cudaStream_t stream);

}  // namespace tandem::cuda
