#include <algorithm>
#include <map>

#include "graph/passes.h"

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
      if (kind == OpKind::Multiply && fusions.gated_gelu) fuse_gate(i);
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
    const bool sole = use.writes == 1 && use.reads == 1 && tensor.role == Role::Computed;
    return whole && sole && graph_.ops[use.writer].kind == kind ? use.writer : -1;
  }

  bool together(int a, int b) const {
    if (a < 0 || b < 0) return false;
    const Op& x = graph_.ops[a];
    const Op& y = graph_.ops[b];
    return x.site == y.site && x.stage == y.stage && x.lane == y.lane;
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
    if (!together(producer, add) || graph_.ops[producer].inputs[kAddend]) return false;

    Op& op = graph_.ops[producer];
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
    if (!together(norm, silu) || graph_.ops[norm].attributes.silu) return;
    graph_.ops[norm].attributes.silu = true;
    absorb(norm, silu);
  }

  void fuse_gate(int multiply) {
    Op& op = graph_.ops[multiply];
    const int gelu = sole_producer(op.inputs[1], OpKind::Gelu);
    if (!together(gelu, multiply) || graph_.ops[gelu].output.shape != op.output.shape) return;
    op.kind = OpKind::GatedGelu;
    op.inputs[1] = graph_.ops[gelu].inputs[0];
    removed_[gelu] = true;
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

  /// One weight made of the same operand of each op. Lanes share it, as they shared its parts.
  View stack(const std::vector<int>& ops, int operand) {
    std::vector<TensorId> parts;
    for (const int op : ops) parts.push_back(graph_.ops[op].inputs[operand].tensor);
    View& stacked = stacks_[parts];
    if (stacked) return stacked;

    WeightSource source{.stored = graph_.tensors[parts.front()].source->stored};
    for (const TensorId part : parts) source.names.push_back(graph_.tensors[part].source->names.front());
    const View first = graph_.ops[ops.front()].inputs[operand];
    stacked = graph_.add({.dtype = first.dtype,
                          .shape = first.shape.with(0, first.shape[0] * std::ssize(parts)),
                          .role = Role::Weight,
                          .source = std::make_shared<WeightSource>(std::move(source))});
    return stacked;
  }

  Graph& graph_;
  const std::function<Fusions(int)>& allowed_;
  const Uses uses_;
  std::vector<bool> removed_;
  std::map<std::vector<TensorId>, View> stacks_;
};

}  // namespace

void fuse(Graph& graph, const std::function<Fusions(int site)>& allowed) { Fuser(graph, allowed).run(); }

}  // namespace tandem
