#include "backend/cuda/libraries/chunked_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/capabilities.h"

namespace tandem::cuda {

namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kTileRows = 128;  // A chunk is a whole number of matmul tiles where it can be.

int64_t whole_tiles(int64_t rows) { return rows > kTileRows ? rows / kTileRows * kTileRows : rows; }

/// Where a head's channels begin in a row of an operand.
std::byte* head_at(const Call& call, const Buffer& buffer, const Rows& x, int64_t batch, int64_t head, int64_t row) {
  const int64_t columns = call.op->output.shape[-1];
  const int64_t first = head / (columns / x.columns) * (columns / call.op->attributes.heads);
  return buffer.data + (batch * x.batch_stride + row * x.row_stride + first) * size_of(call.op->output.dtype);
}

/// With very many keys the workspace holds the scores of too few queries to fill a card. So the keys come in blocks
/// too, with a running softmax as in flash attention.
Launcher by_blocks_of_keys(const Call& call, const Buffer& workspace, Gemm& gemm) {
  const Op& op = *call.op;
  const Rows q(op.inputs[0]);
  const Rows k(op.inputs[1]);
  const Rows v(op.inputs[2]);
  const DType dtype = op.output.dtype;
  const int64_t width = q.columns / op.attributes.heads;
  const Buffer reserve = cublas_workspace(workspace);
  const std::array<int64_t, 4> row_bytes = {kAttentionBlockKeys * size_of(DType::F32),
                                            kAttentionBlockKeys * size_of(dtype), width * size_of(DType::F32),
                                            sizeof(float2)};
  const int64_t chunk = whole_tiles((workspace.bytes - reserve.bytes - std::ssize(row_bytes) * kAlignment) /
                                    std::reduce(row_bytes.begin(), row_bytes.end()));
  int64_t used = reserve.bytes;
  const auto take = [&](int64_t bytes) {
    return workspace.slice(std::exchange(used, used + round_up(chunk * bytes, kAlignment)), chunk * bytes);
  };
  const Buffer scores = take(row_bytes[0]);
  const Buffer probabilities = take(row_bytes[1]);
  const Buffer sums = take(row_bytes[2]);
  const Buffer normalizers = take(row_bytes[3]);

  std::vector<Launcher> launchers;
  const auto add_chunk = [&](int64_t n, int64_t head, int64_t first) {
    const int64_t rows = std::min(chunk, q.rows - first);
    Softmax problem{.scores = scores.as<float>(),
                    .probabilities = probabilities.data,
                    .dtype = dtype,
                    .heads = 1,
                    .queries = static_cast<int>(rows),
                    .stride = kAttentionBlockKeys,
                    .running = {normalizers.as<float2>(), sums.as<float>(), static_cast<int>(width)}};
    for (int64_t key = 0; key < k.rows; key += kAttentionBlockKeys) {
      const int64_t keys = std::min(kAttentionBlockKeys, k.rows - key);
      launchers.push_back(gemm.prepare({.rows = rows,
                                        .columns = keys,
                                        .inner = width,
                                        .a = {dtype, q.row_stride},
                                        .b = {dtype, k.row_stride},
                                        .out = {DType::F32, kAttentionBlockKeys},
                                        .scale = 1 / std::sqrt(static_cast<float>(width))},
                                       {head_at(call, call.inputs[0], q, n, head, first),
                                        head_at(call, call.inputs[1], k, n, head, key), scores.data},
                                       reserve));
      problem.visible = problem.keys = static_cast<int>(keys);
      problem.running.is_first = key == 0;
      launchers.emplace_back([problem](cudaStream_t stream) { softmax(problem, stream); });
      launchers.push_back(gemm.prepare({.rows = rows,
                                        .columns = width,
                                        .inner = keys,
                                        .a = {dtype, kAttentionBlockKeys},
                                        .b = {dtype, v.row_stride},
                                        .out = {DType::F32, width},
                                        .transposed = false},
                                       {.a = probabilities.data,
                                        .b = head_at(call, call.inputs[2], v, n, head, key),
                                        .out = sums.data,
                                        .addend = sums.data},
                                       reserve));
    }
    launchers.emplace_back([problem, stride = q.columns,
                            output = head_at(call, call.output, Rows(op.output), n, head, first)](cudaStream_t stream) {
      finish_softmax(problem, output, stride, stream);
    });
  };
  for (int64_t n = 0; n < q.batch; ++n) {
    for (int64_t head = 0; head < op.attributes.heads; ++head) {
      for (int64_t first = 0; first < q.rows; first += chunk) add_chunk(n, head, first);
    }
  }
  return sequence(std::move(launchers));
}

void point_at_bias(const Call& call, int64_t head, int64_t query, Softmax& problem) {
  const Op& op = *call.op;
  const View& bias = op.inputs[kScoreBias];
  const int64_t row = op.attributes.relative ? op.output.shape[1] - 1 - query : 0;
  problem.bias = call.inputs[kScoreBias].data + (row * bias.strides[0] + head * bias.strides[1]) * size_of(bias.dtype);
  problem.bias_head_step = static_cast<int>(bias.strides[1]);
  problem.bias_key_step = static_cast<int>(bias.strides[0]);
  problem.bias_query_step = op.attributes.relative ? -problem.bias_key_step : 0;
}

}  // namespace

Launcher chunked_attention(const Call& call, const Buffer& workspace, Gemm& gemm) {
  const Op& op = *call.op;
  if (op.inputs[1].shape[1] > kMaxAttentionKeysAtOnce && !op.attributes.causal && !op.has_input(kScoreBias))
    return by_blocks_of_keys(call, workspace, gemm);
  const Rows q(op.inputs[0]);
  const Rows k(op.inputs[1]);
  const Rows v(op.inputs[2]);
  const DType dtype = op.output.dtype;
  const int64_t size = size_of(dtype);
  const int64_t all_heads = op.attributes.heads;
  const int64_t width = q.columns / all_heads;
  const int64_t stride = round_up(k.rows, 8);

  // With few queries, cuBLASLt splits the sum over the keys, which needs workspace.
  const Buffer reserve = cublas_workspace(workspace);
  const int64_t rows_that_fit =
      (workspace.bytes - reserve.bytes - kAlignment) / (stride * (size_of(DType::F32) + size));
  const int64_t chunk = std::clamp<int64_t>(whole_tiles(rows_that_fit), 1, q.rows);
  // Heads that share their keys go together, with a stride of zero.
  const int64_t sharing = q.columns / k.columns;
  const int64_t run = sharing > 1 ? sharing : all_heads;
  const int64_t key_stride = sharing > 1 ? 0 : width;
  const int64_t max_heads = std::clamp<int64_t>(rows_that_fit / chunk, 1, run);
  const int64_t cells = max_heads * chunk * stride;
  const Buffer scores = workspace.slice(reserve.bytes, round_up(cells * size_of(DType::F32), kAlignment));
  const Buffer probabilities = workspace.slice(reserve.bytes + scores.bytes, cells * size);

  std::vector<Launcher> launchers;
  for (int64_t n = 0; n < q.batch; ++n) {
    for (int64_t head = 0, heads = 0; head < all_heads; head += heads) {
      heads = std::min(max_heads, run - head % run);
      for (int64_t first = 0; first < q.rows; first += chunk) {
        const int64_t rows = std::min(chunk, q.rows - first);
        const auto at = [&](const Buffer& buffer, const Rows& x, int64_t row) {
          return head_at(call, buffer, x, n, head, row);
        };
        launchers.push_back(gemm.prepare({heads,
                                          rows,
                                          k.rows,
                                          width,
                                          {dtype, q.row_stride, width},
                                          {dtype, k.row_stride, key_stride},
                                          {DType::F32, stride, rows * stride},
                                          /*transposed=*/true,
                                          1 / std::sqrt(static_cast<float>(width))},
                                         {at(call.inputs[0], q, first), at(call.inputs[1], k, 0), scores.data},
                                         reserve));
        Softmax problem{.scores = scores.as<float>(),
                        .probabilities = probabilities.data,
                        .dtype = dtype,
                        .heads = static_cast<int>(heads),
                        .queries = static_cast<int>(rows),
                        .keys = static_cast<int>(k.rows),
                        .stride = static_cast<int>(stride),
                        .visible = static_cast<int>(op.attributes.causal ? first + 1 : k.rows)};
        if (op.has_input(kScoreBias)) point_at_bias(call, head, first, problem);
        launchers.emplace_back([problem](cudaStream_t stream) { softmax(problem, stream); });
        launchers.push_back(gemm.prepare(
            {heads,
             rows,
             width,
             k.rows,
             {dtype, stride, rows * stride},
             {dtype, v.row_stride, key_stride},
             {dtype, q.columns, width},
             /*transposed=*/false},
            {probabilities.data, at(call.inputs[2], v, 0), at(call.output, Rows(op.output), first)}, reserve));
      }
    }
  }
  return sequence(std::move(launchers));
}

}  // namespace tandem::cuda
