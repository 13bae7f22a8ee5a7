#include <algorithm>
#include <map>
#include <utility>

#include "base/quantised.h"
#include "graph/passes.h"
#include "graph/subpixel.h"

namespace tandem {
namespace {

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
      if (kind == OpKind::Copy && fusions.norm_silu) fuse_norm_factor(i);
      if (kind == OpKind::Multiply && fusions.gated_gelu && fuse_gate(i) && fusions.linear_gate) fuse_linear_gate(i);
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
    const int producer = std::max(sole_producer(sum, OpKind::Linear), sole_producer(sum, OpKind::Conv));
    if (!together(producer, add)) return false;
    Op& op = graph_.ops[producer];
    if (op.inputs[kAddend] || op.attributes.gated) return false;
    if (addend.dense()) {
      addend = addend.reshape(op.output.shape);
    } else if (op.kind == OpKind::Linear || addend.shape != op.output.shape) {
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

  void fuse_norm_factor(int copy) {
    const Op& op = graph_.ops[copy];
    const int norm = sole_producer(op.inputs[0], OpKind::GroupNorm);
    if (op.attributes.factor == 1 || op.output.dtype != op.inputs[0].dtype || !together(norm, copy)) return;
    graph_.ops[norm].attributes.factor *= op.attributes.factor;
    absorb(norm, copy);
  }

  bool fuse_gate(int multiply) {
    Op& op = graph_.ops[multiply];
    const int gelu = sole_producer(op.inputs[1], OpKind::Gelu);
    if (!together(gelu, multiply) || graph_.ops[gelu].output.shape != op.output.shape) return false;
    op.kind = OpKind::GatedGelu;
    op.inputs[1] = graph_.ops[gelu].inputs[0];
    removed_[gelu] = true;
    return true;
  }

  void fuse_linear_gate(int gate) {
    const std::vector<View>& halves = graph_.ops[gate].inputs;
    const Uses::Use& use = uses_[halves[0]];
    if (use.writes != 1 || use.reads != 2 || !together(use.writer, gate)) return;
    Op& op = graph_.ops[use.writer];
    const int64_t width = halves[0].shape[-1];
    if (op.kind != OpKind::Linear || op.inputs[kAddend] || op.output.shape[-1] != 2 * width ||
        graph_.tensors[op.output.tensor].kind != TensorKind::Computed || halves[0] != op.output.slice(-1, 0, width) ||
        halves[1] != op.output.slice(-1, width, 2 * width)) {
      return;
    }
    op.attributes.gated = true;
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
    if (graph_.ops[upsample].attributes.phases || op.inputs[kAddend] ||
        op.attributes != Attributes{.side = 3, .padding = {1, 1, 1, 1}} || is_quantised(op.inputs[kWeight].dtype)) {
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
    for (const View& operand : operands) linears.push_back(sole_producer(operand, OpKind::Linear));
    const auto siblings = [&](int a, int b) {
      if (!together(a, b)) return false;
      const std::vector<View>& x = graph_.ops[a].inputs;
      const std::vector<View>& y = graph_.ops[b].inputs;
      return x[kInput] == y[kInput] && x[kWeight].shape == y[kWeight].shape && !x[kBias] == !y[kBias] && !x[kAddend] &&
             !y[kAddend] && graph_.ops[a].output.shape == operands.back().shape;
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
  for (Op& op : std::exchange(graph.ops, {})) {
    if (in_8_bits(op) && !is_quantised(op.inputs[kInput].dtype)) {
      const DType dtype = op.inputs[kWeight].dtype;
      const View x = op.inputs[kInput];
      const View rows = graph.add({.dtype = dtype, .shape = x.shape.with(-1, x.shape[-1] + tail_bytes(dtype))});
      Op* before = graph.ops.empty() ? nullptr : &graph.ops.back();
      if (before != nullptr && before->kind == OpKind::LayerNorm && before->output == x && uses[x].reads == 1 &&
          graph.tensors[x.tensor].kind == TensorKind::Computed && before->site == op.site &&
          allowed(op.site).norm_rounding) {
        before->output = rows;
      } else {
        graph.ops.push_back({OpKind::Quantise, {}, {x}, rows, op.module, op.stage, op.branch, op.site});
      }
      op.inputs[kInput] = rows;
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
