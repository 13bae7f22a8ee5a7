#include "support/oracle.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "base/error.h"
#include "base/quantised.h"
#include "graph/subpixel.h"

namespace tandem::test {
namespace {

Values draw(const std::string& name, int64_t count, double scale) {
  std::mt19937 random(std::hash<std::string>()(name));
  Values values(count);
  for (double& value : values) value = scale * (static_cast<int>(random() % 255) - 127) / 64;
  return values;
}

/// An op's inputs, each made dense.
struct Operands {
  const Op& op;
  std::vector<Values> in;

  int64_t channels() const { return op.output.shape[-1]; }
};

Values read(const View& view, const Values& tensor) {
  Values values(view.shape.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t at = view.offset;
    for (int64_t axis = view.shape.rank() - 1, rest = i; axis >= 0; rest /= view.shape[axis--]) {
      at += rest % view.shape[axis] * view.strides[axis];
    }
    values[i] = tensor.at(at);
  }
  return values;
}

double conv_at(const Operands& x, int64_t index) {
  const Shape& in = x.op.inputs[0].shape;
  const Shape& out = x.op.output.shape;
  const Attributes& a = x.op.attributes;
  const int64_t pixel = index / out[3];
  double sum = x.in[2][index % out[3]];
  for (int64_t tap = 0; tap < 9; ++tap) {
    const int64_t row = pixel / out[2] % out[1] * a.stride - a.padding.top + tap / 3;
    const int64_t column = pixel % out[2] * a.stride - a.padding.left + tap % 3;
    if (row < 0 || row >= in[1] || column < 0 || column >= in[2]) continue;
    const int64_t source = ((pixel / out[2] / out[1] * in[1] + row) * in[2] + column) * in[3];
    for (int64_t c = 0; c < in[3]; ++c) sum += x.in[0][source + c] * x.in[1][(index % out[3] * 9 + tap) * in[3] + c];
  }
  return sum;
}

Values attention(const Operands& x) {
  const int64_t queries = x.op.output.shape[1];
  const int64_t keys = x.op.inputs[1].shape[1];
  const int64_t width = x.channels() / x.op.attributes.heads;
  const int64_t key_channels = x.op.inputs[1].shape[-1];
  Values out(x.in[0].size());
  for (int64_t query = 0; query < std::ssize(out); query += width) {
    const int64_t token = query / x.channels();
    double total = 0;
    for (int64_t k = 0; k < (x.op.attributes.causal ? token % queries + 1 : keys); ++k) {
      const int64_t head = query % x.channels() / width;
      const int64_t key = (token / queries * keys + k) * key_channels + head * key_channels / x.channels() * width;
      const int64_t place = x.op.attributes.relative ? k - token % queries + queries - 1 : k;
      const double bias = x.op.has_input(kScoreBias) ? x.in[kScoreBias][place * x.op.attributes.heads + head] : 0;
      double score = 0;
      for (int64_t c = 0; c < width; ++c) score += x.in[0][query + c] * x.in[1][key + c];
      const double weight = std::exp(score / std::sqrt(width) + bias);
      total += weight;
      for (int64_t c = 0; c < width; ++c) out[query + c] += weight * x.in[2][key + c];
    }
    for (int64_t c = 0; c < width; ++c) out[query + c] /= total;
  }
  return out;
}

/// The mean, variance and count of each of `sets`, where `set_of` says which one an element is in.
template <class SetOf>
Values statistics(const Values& values, int64_t sets, SetOf set_of) {
  Values stats(sets * kStatsFields);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    double* fields = &stats[set_of(i) * kStatsFields];
    const double gap = values[i] - fields[0];
    fields[0] += gap / ++fields[2];
    fields[1] += (gap * (values[i] - fields[0]) - fields[1]) / fields[2];
  }
  return stats;
}

double group_norm_at(const Operands& x, int64_t i) {
  const Shape& stats = x.op.inputs[1].shape;
  const int64_t image = i / (x.op.output.shape.elements() / stats[0]);
  double count = 0, sum = 0, squares = 0;
  for (int64_t part = 0; part < stats[1]; ++part) {
    const double* f = &x.in[1][((image * stats[1] + part) * stats[2] + i % x.channels() * stats[2] / x.channels()) * 3];
    count += f[2];
    sum += f[2] * f[0];
    squares += f[2] * (f[1] + f[0] * f[0]);
  }
  const double variance = squares / count - sum * sum / count / count;
  return (x.in[0][i] - sum / count) / std::sqrt(variance + x.op.attributes.epsilon) * x.in[2][i % x.channels()] +
         x.in[3][i % x.channels()];
}

double rotary_at(const Operands& x, int64_t i) {
  const int64_t width = x.channels() / x.op.attributes.heads;
  const int64_t c = i % width;
  const double* head = &x.in[0][i - c];
  const double root = std::sqrt(std::inner_product(head, head + width, head, 0.0) / width + x.op.attributes.epsilon);
  const int64_t partner = x.op.attributes.halves ? (c < width / 2 ? c + width / 2 : c - width / 2) : c + 1 - c % 2 * 2;
  const double* table = &x.in[1][i / x.channels() * 2 * width];
  return (head[c] * x.in[2][c] * table[c] + head[partner] * x.in[2][partner] * table[width + c]) / root;
}

double element(const Operands& x, int64_t i) {
  const Op& op = x.op;
  const Shape& in = op.inputs[0].shape;
  const Shape& out = op.output.shape;
  const int64_t row = i / x.channels();
  const int64_t c = i % x.channels();
  switch (op.kind) {
    case OpKind::Copy: return x.in[0][i] * op.attributes.factor;
    case OpKind::Silu: return x.in[0][i] / (1 + std::exp(-x.in[0][i]));
    case OpKind::Gelu: return x.in[0][i] * (1 + std::erf(x.in[0][i] / std::numbers::sqrt2)) / 2;
    case OpKind::QuickGelu: return x.in[0][i] / (1 + std::exp(-1.702 * x.in[0][i]));
    case OpKind::TanhGelu: {
      const double v = x.in[0][i];
      return v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) / 2;
    }
    case OpKind::Tanh: return std::tanh(x.in[0][i]);
    case OpKind::Rotary: return rotary_at(x, i);
    case OpKind::Exp: return std::exp(x.in[0][i]);
    case OpKind::Sqrt: return std::sqrt(x.in[0][i]);
    case OpKind::Add: return x.in[0][i] + x.in[1][i];
    case OpKind::Subtract: return x.in[0][i] - x.in[1][i];
    case OpKind::Multiply: return x.in[0][i] * x.in[1][i];
    case OpKind::Divide: return x.in[0][i] / x.in[1][i];
    case OpKind::Prelu: return std::max(x.in[0][i], 0.0) + x.in[1][i] * std::min(x.in[0][i], 0.0);
    case OpKind::Concat:
      if (op.attributes.axis == 0) return i < in.elements() ? x.in[0][i] : x.in[1][i - in.elements()];
      return c < in[-1] ? x.in[0][row * in[-1] + c] : x.in[1][row * (out[-1] - in[-1]) + c - in[-1]];
    case OpKind::Upsample:
      return x
          .in[0][((row / out[2] / out[1] * in[1] + row / out[2] % out[1] / 2) * in[2] + row % out[2] / 2) * in[3] + c];
    case OpKind::Gather: return x.in[0].at(std::llround(x.in[1][row]) * x.channels() + c);
    case OpKind::Sinusoid: {
      const int64_t half = x.channels() / 2;
      const double angle =
          x.in[0][row] * std::pow(10000.0, -(c % half) / (half - double{op.attributes.frequency_shift}));
      return (c < half) == op.attributes.cosines_first ? std::cos(angle) : std::sin(angle);
    }
    case OpKind::Linear:
      return std::inner_product(&x.in[0][row * in[-1]], &x.in[0][row * in[-1]] + in[-1], &x.in[1][c * in[-1]],
                                op.inputs[kBias] ? x.in[2][c] : 0);
    case OpKind::Conv: return conv_at(x, i);
    case OpKind::GroupNorm: return group_norm_at(x, i);
    default: throw Error("the oracle has no {}", name_of(op.kind));
  }
}

Values compute(const Operands& x) {
  if (x.op.kind == OpKind::Attention) return attention(x);
  if (x.op.kind == OpKind::GroupStats) {
    const Shape& in = x.op.inputs[0].shape;
    const int64_t groups = x.op.output.shape[2];
    return statistics(x.in[0], in[0] * groups,
                      [&](int64_t i) { return i / (in.elements() / in[0]) * groups + i % in[-1] * groups / in[-1]; });
  }
  Values out(x.op.output.shape.elements());
  if (x.op.kind == OpKind::LayerNorm) {
    const Values stats =
        statistics(x.in[0], std::ssize(out) / x.channels(), [&](int64_t i) { return i / x.channels(); });
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      const double* f = &stats[i / x.channels() * kStatsFields];
      const double mean = x.op.attributes.rms ? 0 : f[0];
      const double variance = x.op.attributes.rms ? f[1] + f[0] * f[0] : f[1];
      out[i] = (x.in[0][i] - mean) / std::sqrt(variance + x.op.attributes.epsilon) * x.in[1][i % x.channels()] +
               (x.op.inputs[kBias] ? x.in[2][i % x.channels()] : 0);
    }
    return out;
  }
  for (int64_t i = 0; i < std::ssize(out); ++i) out[i] = element(x, i);
  return out;
}

Values content_of(const Tensor& tensor) {
  if (tensor.kind != TensorKind::Weight) {
    Values values = draw(tensor.name, tensor.shape.elements(), 1);
    for (double& value : values) value = tensor.dtype == DType::I32 ? std::floor(std::abs(value) * 4) : value;
    return values;
  }
  const Shape stored = tensor.source->taken();
  const double scale = std::exp2(-std::round(std::log2(stored.elements() / stored[0]) / 2));
  Values values;
  for (const std::string& name : tensor.source->names) {
    const std::vector<MatrixPart>& parts = tensor.source->parts;
    const int64_t first_row = parts.empty() ? 0 : parts[values.size() / stored.elements()].first_row;
    Values part = draw(first_row == 0 ? name : name + std::to_string(first_row), stored.elements(),
                       scale * tensor.source->factor);
    // Or every row would have the same scale, and a wrong one would pass.
    for (int64_t i = 0; is_quantised(tensor.dtype) && i < std::ssize(part); ++i) {
      part[i] *= std::exp2(i / (stored.elements() / stored[0]) % 3 - 1);
    }
    values.insert(values.end(), part.begin(), part.end());
  }
  return values;
}

/// Rows of `width` values, after a round trip through an 8-bit type.
Values rounded(const Values& values, int64_t width, DType dtype) {
  std::vector<float> all(values.begin(), values.end());
  std::vector<std::byte> row(width + tail_bytes(dtype));
  for (std::span rest(all); !rest.empty(); rest = rest.subspan(width)) {
    quantise_row(rest.first(width), dtype, row.data());
    dequantise_row(row.data(), dtype, rest.first(width));
  }
  return {all.begin(), all.end()};
}

Operands read_operands(const Op& op, const std::vector<Values>& tensors) {
  Operands operands{op, {}};
  for (const View& input : op.inputs) {
    if (input && is_quantised(input.dtype)) {
      operands.in.push_back(rounded(tensors[input.tensor], row_values(input), input.dtype));
      if (multiplies_in_8_bits(input.dtype))
        operands.in[kInput] = rounded(operands.in[kInput], row_values(input), input.dtype);
    } else {
      operands.in.push_back(input ? read(input, tensors[input.tensor]) : Values());
    }
  }
  return operands;
}

}  // namespace

void write_content(const Tensor& tensor, std::byte* target) {
  const Values values = content_of(tensor);
  if (tensor.dtype == DType::I32) {
    std::ranges::copy(values, reinterpret_cast<int32_t*>(target));
    return;
  }
  const std::vector<float> all(values.begin(), values.end());
  const int64_t rows = tensor.shape[0];
  const int64_t width = std::ssize(all) / rows;
  std::vector<float> folded(tensor.shape.elements() / rows);
  for (int64_t row = 0; row < rows; ++row, target += tensor.bytes() / rows) {
    std::span<const float> line = std::span(all).subspan(row * width, width);
    if (tensor.source && tensor.source->phases) {
      fold_filter(line, static_cast<int>(row * kPhases / rows), folded);
      line = folded;
    }
    if (is_quantised(tensor.dtype)) {
      quantise_row(line, tensor.dtype, target);
    } else {
      convert(line.data(), DType::F32, target, tensor.dtype, std::ssize(line));
    }
  }
}

std::map<std::string, Values> evaluate(const Graph& graph) {
  std::vector<Values> tensors;
  for (const Tensor& tensor : graph.tensors) {
    const bool given = tensor.is_input() || tensor.kind == TensorKind::Weight;
    tensors.push_back(given ? content_of(tensor) : Values(tensor.shape.elements(), std::nan("")));
  }
  std::map<std::string, Values> outputs;
  for (const Op& op : graph.ops) {
    const Operands operands = read_operands(op, tensors);
    Values& target = tensors[op.output.tensor];
    std::ranges::copy(compute(operands), target.begin() + op.output.offset);
    if (const Tensor& tensor = graph.tensors[op.output.tensor]; tensor.kind == TensorKind::Output)
      outputs[tensor.name] = target;
  }
  return outputs;
}

double relative_error(std::span<const float> actual, std::span<const double> expected) {
  if (actual.size() != expected.size()) return std::numeric_limits<double>::infinity();
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  return std::sqrt(error / norm);
}

}  // namespace tandem::test
