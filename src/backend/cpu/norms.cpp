#include <cmath>
#include <numeric>

#include "backend/cpu/onednn.h"
#include "backend/cpu/openmp.h"

namespace tandem::cpu {
namespace {

constexpr int64_t kPieces = 64;  // Fixed, so that sums do not depend on the number of threads.

struct Moments {
  double count = 0, sum = 0, squares = 0;

  double mean() const { return sum / count; }
  double variance() const { return std::max(0.0, squares / count - mean() * mean()); }
};

/// The moments of each group of one image.
std::vector<Moments> measure(const float* image, const Rows& x, int64_t groups) {
  const int64_t grain = ceil_div(x.rows, kPieces);
  const int64_t width = x.columns / groups;
  std::vector<Moments> pieces(kPieces * groups);
  omp_parallel_for(x.rows, grain, [&](int64_t begin, int64_t end) {
    std::vector<double> sums(x.columns);
    std::vector<double> squares(x.columns);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t c = 0; c < x.columns; ++c) {
        const double value = image[row * x.columns + c];
        sums[c] += value;
        squares[c] += value * value;
      }
    }
    for (int64_t c = 0; c < x.columns; ++c) {
      pieces[begin / grain * groups + c / width].sum += sums[c];
      pieces[begin / grain * groups + c / width].squares += squares[c];
    }
  });
  std::vector<Moments> moments(groups, {.count = static_cast<double>(x.rows * width)});
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    moments[i % groups].sum += pieces[i].sum;
    moments[i % groups].squares += pieces[i].squares;
  }
  return moments;
}

/// One group's moments over a whole image, from the statistics of its parts.
Moments merge(const float* stats, int64_t parts, int64_t groups, int64_t group) {
  Moments total;
  for (int64_t part = 0; part < parts; ++part) {
    const float* fields = stats + (part * groups + group) * kStatsFields;
    const double mean = fields[0];
    total.count += fields[2];
    total.sum += fields[2] * mean;
    total.squares += fields[2] * (fields[1] + mean * mean);
  }
  return total;
}

}  // namespace

Kernel layer_norm(const Call& call) {
  const Rows x(call.op->inputs[0]);
  const Layout matrix({x.batch * x.rows, x.columns}, kFloat, Tag::ab);
  const Layout vector({x.columns}, kFloat, Tag::a);
  using Flags = dnnl::normalization_flags;
  const Op& op = *call.op;
  const Flags flags = Flags::use_scale | (op.inputs[kBias] ? Flags::use_shift : Flags::none) |
                      (op.attributes.rms ? Flags::rms_norm : Flags::none);
  const dnnl::layer_normalization_forward::primitive_desc description(
      engine(), kInference, matrix, matrix, op.attributes.epsilon, flags, with_user_scratchpad());
  std::unordered_map<int, dnnl::memory> arguments = {{DNNL_ARG_SRC, wrap(matrix, call.inputs[kInput])},
                                                     {DNNL_ARG_SCALE, wrap(vector, call.inputs[kWeight])},
                                                     {DNNL_ARG_DST, wrap(matrix, call.output)}};
  if (op.inputs[kBias]) arguments[DNNL_ARG_SHIFT] = wrap(vector, call.inputs[kBias]);
  return sequence({kernel_of(description, std::move(arguments)), epilogue(call)});
}

Kernel rotary(const Call& call) {
  return [call, x = Rows(call.op->inputs[0]), attributes = call.op->attributes] {
    const int64_t width = x.columns / attributes.heads;
    const int64_t heads = x.rows * attributes.heads;
    const float* scale = call.inputs[2].as<float>();
    omp_parallel_for(heads, ceil_div(heads, kPieces), [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head) {
        const float* in = call.inputs[0].as<float>() + head * width;
        const float* table = call.inputs[1].as<float>() + head / attributes.heads * 2 * width;
        float squares = 0;
        for (int64_t c = 0; c < width; ++c) squares += in[c] * in[c];
        const float factor = 1 / std::sqrt(squares / static_cast<float>(width) + attributes.epsilon);
        for (int64_t c = 0; c < width; ++c) {
          const int64_t partner = attributes.halves ? (c + width / 2) % width : c ^ 1;
          call.output.as<float>()[head * width + c] =
              factor * (in[c] * scale[c] * table[c] + in[partner] * scale[partner] * table[width + c]);
        }
      }
    });
  };
}

Kernel group_stats(const Call& call) {
  return [x = Rows(call.op->inputs[0]), in = call.inputs[0].as<float>(), out = call.output.as<float>(),
          groups = call.op->output.shape[2]] {
    float* fields = out;
    for (int64_t n = 0; n < x.batch; ++n) {
      for (const Moments& group : measure(in + n * x.batch_stride, x, groups)) {
        *fields++ = static_cast<float>(group.mean());
        *fields++ = static_cast<float>(group.variance());
        *fields++ = static_cast<float>(group.count);
      }
    }
  };
}

Kernel group_norm(const Call& call) {
  const Op& op = *call.op;
  const Kernel normalize = [x = Rows(op.inputs[0]), stats = op.inputs[1].shape, epsilon = op.attributes.epsilon, call] {
    std::vector<float> mean(x.columns);
    std::vector<float> scale(x.columns);
    const int64_t width = x.columns / stats[2];
    for (int64_t n = 0; n < x.batch; ++n) {
      for (int64_t group = 0; group < stats[2]; ++group) {
        const Moments moments =
            merge(call.inputs[1].as<float>() + n * stats.dense_strides()[0], stats[1], stats[2], group);
        for (int64_t c = group * width; c < (group + 1) * width; ++c) {
          mean[c] = static_cast<float>(moments.mean());
          scale[c] = static_cast<float>(call.inputs[2].as<float>()[c] / std::sqrt(moments.variance() + epsilon));
        }
      }
      omp_parallel_for(x.rows, ceil_div(x.rows, kPieces), [&](int64_t begin, int64_t end) {
        const float* bias = call.inputs[3].as<float>();
        for (int64_t row = n * x.rows + begin; row < n * x.rows + end; ++row) {
          const float* in = call.inputs[0].as<float>() + row * x.columns;
          float* out = call.output.as<float>() + row * x.columns;
          for (int64_t c = 0; c < x.columns; ++c) out[c] = (in[c] - mean[c]) * scale[c] + bias[c];
        }
      });
    }
  };
  return sequence({normalize, op.attributes.silu ? activate(OpKind::Silu, call.output) : Kernel(),
                   multiply(call.output, op.attributes.factor)});
}

}  // namespace tandem::cpu
