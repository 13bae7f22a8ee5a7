#include <algorithm>

#include "graph/passes.h"

namespace tandem {

void hoist(Graph& graph) {
  const Uses uses(graph);
  for (int stage = 1; stage < std::ssize(graph.stages); ++stage) {
    if (!graph.stages[stage].loops || graph.stages[stage - 1].loops) continue;

    const auto varies = [&](const View& view) {
      if (!view) return false;
      const Uses::Use& use = uses[view];
      return graph.tensors[view.tensor].kind == TensorKind::StepInput || use.writes > 1 ||
             (use.writes == 1 && graph.ops[use.writer].stage == stage);
    };
    for (Op& op : graph.ops) {
      if (op.stage == stage && uses[op.output].writes == 1 && std::ranges::none_of(op.inputs, varies)) --op.stage;
    }
  }
  std::ranges::stable_sort(graph.ops, {}, &Op::stage);
}

}  // namespace tandem
