#include <algorithm>
#include <map>
#include <utility>

#include "base/quantised.h"
#include "graph/passes.h"
#include "graph/subpixel.h"

namespace tandem {
namespace {

/// Whether nothing has been fused into a Linear.
bool is_plain(const Op& linear) {
  return !linear.attributes.has_activation_or_factor() && !linear.inputs[kAddend] && !linear.has_input(kGate);
}

class Fuser {
 public:
  Fuser(Graph& graph, const std::function<Fusions(int)>& allowed)
      : graph_(graph), allowed_(allowed), uses_(graph), removed_(graph.ops.size()) {}

  void run() {
    for (int i = 0; i < std::ssize(graph_.ops); ++i) {
      if (removed_[i]) continue;
      const Fusions fusions = allowed_(graph_.ops[i].site);
      const OpKind kind = graph_.ops[i].kind;
      if (kind == OpKind::Add && fusions.addend && !fuse_addend(i, 0)) fuse_addend(i, 1);
      if (kind == OpKind::Silu && fusions.norm_silu) fuse_norm_silu(i);
      if (kind == OpKind::Copy && fusions.norm_silu) fuse_factor(i, OpKind::GroupNorm);
      if (fusions.epilogues) fuse_epilogue(i);
      if (graph_.ops[i].kind == OpKind::Multiply && fusions.gated && fuse_gated(i) && fusions.linear_gate) {
        fuse_gated_linear(i);
      }
      if (kind == OpKind::Conv && fusions.phases) fuse_phases(i);
      if (kind == OpKind::Attention && fusions.projections) fuse_projections(i);
    }
    std::vector<Op> kept;
    kept.reserve(graph_.ops.size());
    for (size_t i = 0; i < graph_.ops.size(); ++i) {
      if (!removed_[i]) kept.push_back(std::move(graph_.ops[i]));
    }
    graph_.ops = std::move(kept);
  }

 private:
  /// The op of this kind that makes `view`, all of it and for one reader alone; or -1.
  int sole_producer(const View& view, OpKind kind) const {
    const Uses::Use& use = uses_[view];
    const Tensor& tensor = graph_.tensors[view.tensor];
    const bool whole = view.dense() && view.range().size() == tensor.bytes();
    const bool sole = use.writes == 1 && use.reads == 1 && tensor.kind == TensorKind::Computed;
    return whole && sole && graph_.ops[use.writer].kind == kind ? use.writer : -1;
  }

  bool together(int a, int b) const {
    if (a < 0 || b < 0) return false;
    const Op& x = graph_.ops[a];
    const Op& y = graph_.ops[b];
    return x.site == y.site && x.stage == y.stage && x.branch == y.branch;
  }

  /// Makes `producer` write what `consumer` wrote, in the consumer's place.
  void absorb(int producer, int consumer) {
    Op& op = graph_.ops[producer];
    op.output = graph_.ops[consumer].output.reshape(op.output.shape);
    graph_.ops[consumer] = std::move(op);
    removed_[producer] = true;
  }

  bool fuse_addend(int add, int side) {
    const View& sum = graph_.ops[add].inputs[side];
    View addend = graph_.ops[add].inputs[1 - side];
    const int producer = std::max(
        {sole_producer(sum, OpKind::Linear), sole_producer(sum, OpKind::Conv), sole_producer(sum, OpKind::LayerNorm)});
    if (!together(producer, add)) return false;
    Op& op = graph_.ops[producer];
    if (op.inputs[kAddend] || op.attributes.gated) return false;
    if (addend.dense()) {
      addend = addend.reshape(op.output.shape);
    } else if (op.kind != OpKind::Conv || addend.shape != op.output.shape) {
      return false;  // A GEMM adds only a whole matrix.
    }
    op.inputs[kAddend] = addend;
    absorb(producer, add);
    return true;
  }

  void fuse_norm_silu(int silu) {
    const int norm = sole_producer(graph_.ops[silu].inputs[0], OpKind::GroupNorm);
    if (!together(norm, silu) || graph_.ops[norm].attributes.silu || graph_.ops[norm].attributes.factor != 1) return;
    graph_.ops[norm].attributes.silu = true;
    absorb(norm, silu);
  }

  void fuse_epilogue(int index) {
    const Op& op = graph_.ops[index];
    if (op.kind == OpKind::TanhGelu) return fuse_activation(index);
    if (op.kind == OpKind::Multiply) return fuse_gate(index);
    if (op.kind != OpKind::Copy) return;
    if (op.attributes.axis == kRowAxis) return write_in_place(index);
    fuse_factor(index, sole_producer(op.inputs[0], OpKind::Linear) >= 0 ? OpKind::Linear : OpKind::LayerNorm);
  }

  void write_in_place(int copy) {
    const View& part = graph_.ops[copy].inputs[0];
    const int writer = uses_[part].writer;
    if (writer < 0 || !together(sole_producer(part, graph_.ops[writer].kind), copy)) return;
    // It keeps its place, so that what it sends to other bands leaves as early as the model meant.
    graph_.ops[writer].output = graph_.ops[copy].output.reshape(graph_.ops[writer].output.shape);
    removed_[copy] = true;
  }

  void fuse_activation(int activation) {
    const int linear = sole_producer(graph_.ops[activation].inputs[0], OpKind::Linear);
    if (!together(linear, activation) || !is_plain(graph_.ops[linear])) return;
    graph_.ops[linear].attributes.activation = graph_.ops[activation].kind;
    absorb(linear, activation);
  }

  void fuse_factor(int copy, OpKind kind) {
    const Op& op = graph_.ops[copy];
    const int producer = sole_producer(op.inputs[0], kind);
    if (op.attributes.factor == 1 || op.output.dtype != op.inputs[0].dtype || !together(producer, copy)) return;
    if (kind != OpKind::GroupNorm && graph_.ops[producer].inputs[kAddend]) return;
    if (const Attributes& fused = graph_.ops[producer].attributes; fused.activation && !fused.gated) return;
    graph_.ops[producer].attributes.factor *= op.attributes.factor;
    absorb(producer, copy);
  }

  /// A Linear, times one value for each of its channels.
  void fuse_gate(int multiply) {
    const int linear = sole_producer(graph_.ops[multiply].inputs[0], OpKind::Linear);
    View gate = graph_.ops[multiply].inputs[1];
    const int64_t channels = gate.shape[-1];
    if (!together(linear, multiply) || gate.strides[-1] != 1 || gate.range().size() != channels * size_of(gate.dtype)) {
      return;
    }
    Op& op = graph_.ops[linear];
    if (op.inputs[kAddend] || op.has_input(kGate) || op.attributes.activation || op.output.shape[-1] != channels)
      return;
    gate.shape = {channels};
    gate.strides = {1};
    op.inputs.push_back(gate);
    absorb(linear, multiply);
  }

  bool fuse_gated(int multiply) {
    Op& op = graph_.ops[multiply];
    const View& gate = op.inputs[1];
    const int activation = std::max(
        {sole_producer(gate, OpKind::Gelu), sole_producer(gate, OpKind::TanhGelu), sole_producer(gate, OpKind::Silu)});
    if (!together(activation, multiply) || graph_.ops[activation].output.shape != op.output.shape) return false;
    op.kind = OpKind::Gated;
    op.attributes.activation = graph_.ops[activation].kind;
    op.inputs[1] = graph_.ops[activation].inputs[0];
    removed_[activation] = true;
    return true;
  }

  void fuse_gated_linear(int gate) {
    const std::vector<View>& halves = graph_.ops[gate].inputs;
    const Uses::Use& use = uses_[halves[0]];
    if (use.writes != 1 || use.reads != 2 || !together(use.writer, gate)) return;
    Op& op = graph_.ops[use.writer];
    const int64_t width = halves[0].shape[-1];
    if (op.kind != OpKind::Linear || !is_plain(op) || op.output.shape[-1] != 2 * width ||
        graph_.tensors[op.output.tensor].kind != TensorKind::Computed || halves[0] != op.output.slice(-1, 0, width) ||
        halves[1] != op.output.slice(-1, width, 2 * width)) {
      return;
    }
    op.attributes.gated = true;
    op.attributes.activation = graph_.ops[gate].attributes.activation;
    op.output.shape = halves[0].shape;
    absorb(use.writer, gate);
  }

  /// The small image is convolved once for each phase, and the results interleaved. A cropped image would see
  /// zeros where the folded filters expect a repeat, and folding would undo what int8 saves.
  void fuse_phases(int conv) {
    const int upsample = sole_producer(graph_.ops[conv].inputs[kInput], OpKind::Upsample);
    if (!together(upsample, conv)) return;
    Op op = graph_.ops[conv];
    const View image = graph_.ops[upsample].inputs[0];
    const Shape doubled = op.output.shape;
    if (graph_.ops[upsample].attributes.phases || op.inputs[kAddend] || op.attributes.stride != 1 ||
        op.attributes.padding != Padding{1, 1, 1, 1} || is_quantised(op.inputs[kWeight].dtype)) {
      return;
    }
    if (doubled[1] != 2 * image.shape[1] || doubled[2] != 2 * image.shape[2]) {
      Tensor& filters = graph_.tensors[op.inputs[kWeight].tensor];
      Tensor& bias = graph_.tensors[op.inputs[kBias].tensor];
      filters.reserved_bytes = kPhases * filters.shape.with(1, 2).with(2, 2).elements() * size_of(op.output.dtype);
      bias.reserved_bytes = kPhases * bias.bytes();
      return;
    }
    op.attributes.side = 2;
    op.inputs = {image, fold(op.inputs[kWeight], op.output.dtype), stack(std::vector(kPhases, conv), kBias), {}};
    op.output = graph_.add({.dtype = op.output.dtype,
                            .shape = {doubled[0], image.shape[1] + 1, image.shape[2] + 1, kPhases * doubled[3]}});
    graph_.ops[conv].kind = OpKind::Upsample;
    graph_.ops[conv].attributes = {.phases = true};
    graph_.ops[conv].inputs = {op.output};
    graph_.ops[upsample] = std::move(op);
  }

  /// The sums are held in the type that computes, which may be wider than the checkpoint's.
  View fold(const View& filters, DType dtype) {
    View& folded = stacks_[std::vector(kPhases, filters.tensor)];
    if (folded) return folded;
    const WeightSource& plain = *graph_.tensors[filters.tensor].source;
    WeightSource source{std::vector(kPhases, plain.names.front()), plain.stored, /*phases=*/true};
    folded = graph_.add({.dtype = dtype,
                         .shape = {kPhases * filters.shape[0], 2, 2, filters.shape[3]},
                         .kind = TensorKind::Weight,
                         .source = std::make_shared<WeightSource>(std::move(source))});
    return folded;
  }

  /// Joins the Linears that make query, key and value from one input; or, failing that, key and value.
  void fuse_projections(int attention) {
    std::vector<View>& operands = graph_.ops[attention].inputs;
    std::vector<int> linears;
    if (operands.size() > kScoreBias) return;
    for (const View& operand : operands) linears.push_back(sole_producer(operand, OpKind::Linear));
    const auto siblings = [&](int a, int b) {
      if (!together(a, b)) return false;
      const std::vector<View>& x = graph_.ops[a].inputs;
      const std::vector<View>& y = graph_.ops[b].inputs;
      return x[kInput] == y[kInput] && x[kWeight].shape == y[kWeight].shape && !x[kBias] == !y[kBias] &&
             is_plain(graph_.ops[a]) && is_plain(graph_.ops[b]) &&
             graph_.ops[a].attributes == graph_.ops[b].attributes && x[kWeight].dtype == y[kWeight].dtype &&
             graph_.tensors[x[kWeight].tensor].source->parts.empty() &&
             graph_.ops[a].output.shape == operands.back().shape;
    };
    if (!siblings(linears[1], linears[2])) return;
    if (!siblings(linears[0], linears[1])) linears.erase(linears.begin());

    Op joined = graph_.ops[linears.front()];
    joined.inputs[kWeight] = stack(linears, kWeight);
    if (joined.inputs[kBias]) joined.inputs[kBias] = stack(linears, kBias);
    const int64_t width = joined.output.shape[-1];
    const int64_t count = std::ssize(linears);
    joined.output = graph_.add({.dtype = joined.output.dtype, .shape = joined.output.shape.with(-1, width * count)});
    for (int64_t i = 0; i < count; ++i) {
      operands[operands.size() - count + i] = joined.output.slice(-1, i * width, (i + 1) * width);
      removed_[linears[i]] = true;
    }
    const int first = std::ranges::min(linears);
    graph_.ops[first] = std::move(joined);
    removed_[first] = false;
  }

  /// One weight made of the same operand of each op. Branches share it, as they shared its parts.
  View stack(const std::vector<int>& ops, int operand) {
    std::vector<TensorId> parts;
    for (const int op : ops) parts.push_back(graph_.ops[op].inputs[operand].tensor);
    View& stacked = stacks_[parts];
    if (stacked) return stacked;

    const WeightSource& each = *graph_.tensors[parts.front()].source;
    WeightSource source{.stored = each.stored, .factor = each.factor};
    for (const TensorId part : parts) source.names.push_back(graph_.tensors[part].source->names.front());
    const View first = graph_.ops[ops.front()].inputs[operand];
    stacked = graph_.add({.dtype = first.dtype,
                          .shape = first.shape.with(0, first.shape[0] * std::ssize(parts)),
                          .kind = TensorKind::Weight,
                          .source = std::make_shared<WeightSource>(std::move(source))});
    return stacked;
  }

  Graph& graph_;
  const std::function<Fusions(int)>& allowed_;
  const Uses uses_;
  std::vector<bool> removed_;
  std::map<std::vector<TensorId>, View> stacks_;
};

void quantise_inputs(Graph& graph, const std::function<Fusions(int)>& allowed) {
  const auto in_8_bits = [](const Op& op) {
    return op.kind == OpKind::Linear && multiplies_in_8_bits(op.inputs[kWeight].dtype);
  };
  if (std::ranges::none_of(graph.ops, in_8_bits)) return;
  const Uses uses(graph);
  // By tensor: its reads as the whole input of such a Linear, at its writer's site.
  std::vector<int> rounded_reads(graph.tensors.size());
  for (const Op& op : graph.ops) {
    const int writer = in_8_bits(op) ? uses[op.inputs[kInput]].writer : -1;
    if (writer >= 0 && graph.ops[writer].output == op.inputs[kInput] && graph.ops[writer].site == op.site) {
      ++rounded_reads[op.inputs[kInput].tensor];
    }
  }
  // Siblings, such as the query's and the key's, share one rounding.
  std::map<std::tuple<View, int, int, int>, View> rounded;
  std::vector<int> norm_of(graph.tensors.size(), -1);
  for (Op& op : std::exchange(graph.ops, {})) {
    if (in_8_bits(op) && !is_quantised(op.inputs[kInput].dtype)) {
      const DType dtype = op.inputs[kWeight].dtype;
      const View x = op.inputs[kInput];
      const bool rounds_in_norm = norm_of[x.tensor] >= 0 && rounded_reads[x.tensor] == uses[x].reads;
      View& rows = rounds_in_norm ? rounded[{x, op.site, -1, -1}] : rounded[{x, op.site, op.stage, op.branch}];
      if (!rows) {
        rows = graph.add({.dtype = dtype, .shape = x.shape.with(-1, x.shape[-1] + tail_bytes(dtype))});
        if (rounds_in_norm) {
          graph.ops[norm_of[x.tensor]].output = rows;
        } else {
          graph.ops.push_back({OpKind::Quantise, {}, {x}, rows, op.module, op.stage, op.branch, op.site});
        }
      }
      op.inputs[kInput] = rows;
    }
    if (op.kind == OpKind::LayerNorm && !op.inputs[kAddend] && allowed(op.site).norm_rounding &&
        uses[op.output].writes == 1 && graph.tensors[op.output.tensor].kind == TensorKind::Computed) {
      norm_of[op.output.tensor] = static_cast<int>(graph.ops.size());
    }
    graph.ops.push_back(std::move(op));
  }
}

}  // namespace

void fuse(Graph& graph, const std::function<Fusions(int site)>& allowed) {
  Fuser(graph, allowed).run();
  quantise_inputs(graph, allowed);
}

}  // namespace tandem
