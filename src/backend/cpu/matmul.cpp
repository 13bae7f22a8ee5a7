// The three ops that hold nearly all of the work: Linear, Conv and Attention.
#include <cmath>
#include <limits>

#include "backend/cpu/onednn.h"
#include "base/error.h"
#include "base/quantised.h"

namespace tandem::cpu {
namespace {

/// The output starts as the addend, and the primitive then adds to it.
Kernel seed_with_addend(const Call& call, dnnl::primitive_attr& attributes) {
  if (!call.op->inputs[kAddend]) return {};
  dnnl::post_ops post;
  post.append_sum();
  attributes.set_post_ops(post);
  return copy(call.op->inputs[kAddend], call.inputs[kAddend], call.op->output, call.output);
}

/// Brings the weight to fp32 in the layout that the primitive wants, through the workspace. That costs a pass or two
/// over it at each use, against thousands of multiplications for each element, and lets it stay as small as the
/// checkpoint has it. oneDNN's own reorder could widen too, but on most processors only element by element.
Kernel unpack(const Call& call, const Layout& wanted, Tag stored, const Buffer& workspace, dnnl::memory& unpacked) {
  const View& weight = call.op->inputs[kWeight];
  const Layout plain(wanted.get_dims(), kFloat, stored);
  const auto plain_bytes = static_cast<int64_t>(plain.get_size());
  const bool widens = weight.dtype != DType::F32;
  const Buffer wide = widens ? workspace.slice(workspace.bytes - plain_bytes, plain_bytes) : call.inputs[kWeight];
  Kernel first = widens ? widen(weight, call.inputs[kWeight], wide) : Kernel();
  unpacked = wrap(plain, wide);
  if (wanted == plain) return first;

  const dnnl::memory source = unpacked;
  const Buffer rest = workspace.slice(0, workspace.bytes - plain_bytes);
  unpacked = wrap(wanted, rest.slice(0, static_cast<int64_t>(wanted.get_size())));
  return sequence({first, kernel_of(dnnl::reorder::primitive_desc(source, unpacked, with_user_scratchpad()),
                                    {{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, unpacked}})});
}

Kernel run_with_weight(const Call& call, const dnnl::primitive_desc& description, Tag stored, const Buffer& workspace,
                       Kernel seed) {
  dnnl::memory weight;
  Kernel prepare = unpack(call, description.weights_desc(0), stored, workspace, weight);
  std::unordered_map<int, dnnl::memory> arguments = {{DNNL_ARG_SRC, wrap(description.src_desc(0), call.inputs[kInput])},
                                                     {DNNL_ARG_WEIGHTS, weight},
                                                     {DNNL_ARG_DST, wrap(description.dst_desc(0), call.output)}};
  if (call.op->inputs[kBias]) arguments[DNNL_ARG_BIAS] = wrap(description.weights_desc(1), call.inputs[kBias]);
  return sequence({std::move(seed), std::move(prepare), kernel_of(description, std::move(arguments))});
}

void sgemm(bool transposed, int64_t rows, int64_t columns, int64_t inner, float scale, const float* a, int64_t a_stride,
           const float* b, int64_t b_stride, float* out, int64_t out_stride) {
  const dnnl::status status = dnnl::sgemm('N', transposed ? 'T' : 'N', rows, columns, inner, scale, a, a_stride, b,
                                          b_stride, 0, out, out_stride);
  if (status != dnnl::status::success) throw Error("dnnl::sgemm failed with status {}", static_cast<int>(status));
}

Kernel softmax(int64_t rows, int64_t columns, const Buffer& scores) {
  const Layout layout({rows, columns}, kFloat, Tag::ab);
  const dnnl::softmax_forward::primitive_desc description(engine(), kInference, dnnl::algorithm::softmax_accurate,
                                                          layout, layout, 1, with_user_scratchpad());
  return kernel_of(description, {{DNNL_ARG_SRC, wrap(layout, scores)}, {DNNL_ARG_DST, wrap(layout, scores)}});
}

}  // namespace

Kernel linear(const Call& call, const Buffer& workspace) {
  const Op& op = *call.op;
  if (is_quantised(op.inputs[kInput].dtype)) {
    Op wide = op;
    wide.inputs[kInput] = View::whole(0, DType::F32, op.inputs[kInput].shape.with(-1, row_values(op.inputs[kWeight])));
    Call rest{&wide, call.inputs, call.output};
    const Buffer input = rest.inputs[kInput] = workspace.slice(0, wide.inputs[kInput].range().size());
    return sequence({widen(op.inputs[kInput], call.inputs[kInput], input),
                     linear(rest, workspace.slice(input.bytes, workspace.bytes - input.bytes))});
  }
  const Rows x(op.inputs[kInput]);
  const int64_t rows = x.batch * x.rows;
  const int64_t channels = op.output.shape[-1];
  dnnl::primitive_attr attributes = with_user_scratchpad();
  const bool only_adds = !op.attributes.activation && op.attributes.factor == 1 && !op.has_input(kGate);
  Kernel seed = only_adds ? seed_with_addend(call, attributes) : Kernel();
  const dnnl::matmul::primitive_desc description(engine(), Layout({rows, x.columns}, kFloat, {x.row_stride, 1}),
                                                 Layout({x.columns, channels}, kFloat, Tag::ba),
                                                 op.inputs[kBias] ? Layout({1, channels}, kFloat, Tag::ab) : Layout(),
                                                 Layout({rows, channels}, kFloat, Tag::ab), attributes);
  return sequence(
      {run_with_weight(call, description, Tag::ba, workspace, std::move(seed)), only_adds ? Kernel() : epilogue(call)});
}

Kernel conv(const Call& call, const Buffer& workspace) {
  const Op& op = *call.op;
  const auto layout = [](const View& view) {
    return Layout({view.shape[0], view.shape[3], view.shape[1], view.shape[2]}, kFloat, Tag::nhwc);
  };
  const Layout filters({op.output.shape[3], op.inputs[kInput].shape[3], op.attributes.side, op.attributes.side}, kFloat,
                       Tag::any);
  const Padding& padding = op.attributes.padding;
  dnnl::primitive_attr attributes = with_user_scratchpad();
  Kernel seed = seed_with_addend(call, attributes);
  const dnnl::convolution_forward::primitive_desc description(
      engine(), kInference, dnnl::algorithm::convolution_direct, layout(op.inputs[kInput]), filters,
      Layout({op.output.shape[-1]}, kFloat, Tag::a), layout(op.output), {op.attributes.stride, op.attributes.stride},
      {padding.top, padding.left}, {padding.bottom, padding.right}, attributes);
  return run_with_weight(call, description, Tag::ohwi, workspace, std::move(seed));
}

// The scores of a few queries of one head at a time, as many as stay in the cache.
Kernel attention(const Call& call, const Buffer& workspace) {
  const Op& op = *call.op;
  const Rows q(op.inputs[0]);
  const Rows k(op.inputs[1]);
  const Rows v(op.inputs[2]);
  const int64_t width = q.columns / op.attributes.heads;
  const int64_t budget = workspace.device->info().capabilities.workspace_bytes;
  const int64_t chunk = std::clamp<int64_t>(budget / size_of(DType::F32) / k.rows, 1, q.rows);
  const Buffer scratch = workspace.slice(0, chunk * k.rows * size_of(DType::F32));
  const Kernel full = softmax(chunk, k.rows, scratch);
  const Kernel last = softmax((q.rows - 1) % chunk + 1, k.rows, scratch);

  const View bias = op.has_input(kScoreBias) ? op.inputs[kScoreBias] : View();

  return [=, causal = op.attributes.causal, relative = op.attributes.relative] {
    auto* scores = scratch.as<float>();
    for (int64_t n = 0; n < q.batch; ++n) {
      for (int64_t head = 0; head < q.columns; head += width) {
        const int64_t key_head = head / width / (q.columns / k.columns) * width;
        for (int64_t first = 0; first < q.rows; first += chunk) {
          const int64_t rows = std::min(chunk, q.rows - first);
          sgemm(true, rows, k.rows, width, 1 / std::sqrt(static_cast<float>(width)),
                call.inputs[0].as<float>() + n * q.batch_stride + first * q.row_stride + head, q.row_stride,
                call.inputs[1].as<float>() + n * k.batch_stride + key_head, k.row_stride, scores, k.rows);
          for (int64_t row = 0; bias && row < rows; ++row) {
            const float* offsets = call.inputs[kScoreBias].as<float>() + head / width * bias.strides[1] +
                                   (relative ? q.rows - 1 - first - row : 0) * bias.strides[0];
            for (int64_t key = 0; key < k.rows; ++key) scores[row * k.rows + key] += offsets[key * bias.strides[0]];
          }
          for (int64_t row = 0; causal && row < rows; ++row) {
            std::fill(scores + row * k.rows + std::min(first + row + 1, k.rows), scores + (row + 1) * k.rows,
                      std::numeric_limits<float>::lowest());
          }
          (rows == chunk ? full : last)();
          sgemm(false, rows, width, k.rows, 1, scores, k.rows,
                call.inputs[2].as<float>() + n * v.batch_stride + key_head, v.row_stride,
                call.output.as<float>() + (n * q.rows + first) * q.columns + head, q.columns);
        }
      }
    }
  };
}

}  // namespace tandem::cpu
