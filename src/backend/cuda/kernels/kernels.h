// Tandem's own CUDA kernels, except for the matmuls of matmul/implicit_gemm.h. All of them compute in fp32.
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
  /// Returns an empty launcher if the kernel cannot run the op after all.
  std::function<Launcher()> make;
  /// Whether the tuner measures this candidate. If not, it is only a fallback.
  bool benchmark = true;
  /// Multiplies the measured time, for costs that the kernel has within a step but not in a benchmark.
  double time_penalty = 1;
  /// The same, for costs that do not grow with the kernel.
  double added_seconds = 0;
  /// In place of `make`, for a kernel whose time would depend on what its inputs happen to hold.
  std::function<Launcher()> make_for_timing;
  /// It is cuBLASLt's or cuDNN's, which NVIDIA has run on every card.
  bool is_library = false;
};

/// The newest of the build's targets that a card of this compute capability can run, or zero.
int built_capability(int capability);

/// Copy, the activations and the arithmetic ops.
Launcher elementwise(const Call& call);
Launcher concat(const Call& call);
/// Adds a Conv's bias and addend to its output, in place.
Launcher conv_epilogue(const Call& call);
/// Writes some rows of a Linear's output from their fp32 `sums`, with its bias and all that is fused into it.
Launcher linear_epilogue(const Call& call, const Buffer& sums, int64_t first_row, int64_t rows);

/// Copies a dense 16-bit tensor into one whose first and last axes have other lengths. What that adds is zero.
Launcher pad_or_crop(const Shape& from, const Buffer& source, const Shape& to, const Buffer& target);
Launcher upsample(const Call& call);
Launcher gather(const Call& call);
Launcher sinusoid(const Call& call);

Launcher quantise(const Call& call);
Launcher unpack_int8(const View& weight, const Buffer& source, DType dtype, const Buffer& target);

/// Both need heads of 64, and return an empty launcher for a shape that they do not suit: `cross_attention` needs few
/// keys, and `attention_sm90` many queries.
Launcher cross_attention(const Call& call);
Launcher attention_sm90(const Call& call);
/// For heads of 64 and 128, with 64 or 128 queries in a block. Empty for any other head.
Launcher attention_mma(const Call& call, int block_queries, int capability);

Launcher layer_norm(const Call& call);
Launcher rotary(const Call& call);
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
  /// In `dtype`, or null. It is that of the first head, query and key, and these steps lead to the others.
  const void* bias = nullptr;
  int bias_head_step = 0, bias_query_step = 0, bias_key_step = 0;

  /// For one head whose keys come in blocks. The probabilities are then relative to the greatest score so far, and
  /// the sums are scaled to match.
  struct Running {
    /// For each query, the greatest score and the sum of exponentials. Null where the keys come at once.
    float2* normalizers = nullptr;
    /// Of the values, [queries, width].
    float* sums = nullptr;
    int width = 0;
    bool is_first = false;
  } running;
};
void softmax(const Softmax& problem, cudaStream_t stream);
/// After the last block of keys: divides the running sums, into rows of `problem.dtype`.
void finish_softmax(const Softmax& problem, void* output, int64_t row_stride, cudaStream_t stream);

/// Fills a dense view with numbers of about 1, times `size`, which depend on `seed`.
void fill_sample(const View& view, const Buffer& buffer, unsigned seed, float size, cudaStream_t stream);
/// For a Linear, Conv or Attention on dense operands: adds the squares of its output's errors to `sums[0]`, and those
/// of the right values to `sums[1]`. It finds those by the op's definition, with a thread for each.
void compare_with_definition(const Call& call, float* sums, cudaStream_t stream);

/// These simulate a slow link. `reserve_link` books it for `seconds` from when it is next free, which `*link` holds,
/// and `await_deadline` blocks the stream until that booking has run out.
void reserve_link(uint64_t* link, uint64_t* deadline, double seconds, cudaStream_t stream);
void await_deadline(const uint64_t* deadline, cudaStream_t stream);

/// Copies to or from pinned memory, without a copy engine. With a simulated `link`, it keeps to `bytes_per_second`.
void copy_by_kernel(std::span<const BufferCopy> copies, uint64_t* link, double bytes_per_second, cudaStream_t stream);

}  // namespace tandem::cuda
