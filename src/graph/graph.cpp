#include "graph/graph.h"

#include <algorithm>

namespace tandem {

View Graph::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return view(static_cast<TensorId>(tensors.size()) - 1);
}

std::vector<int> Graph::units(std::span<const std::string> types) const {
  std::vector<int> unit(modules->size());
  std::vector<bool> inside(modules->size());
  for (int i = 0; i < std::ssize(unit); ++i) {
    const Module& module = (*modules)[i];
    const bool inherited = module.parent >= 0 && inside[module.parent];
    const bool is_named = !module.type.empty() && std::ranges::find(types, module.type) != types.end();
    inside[i] = inherited || module.is_block || is_named;
    unit[i] = inherited ? unit[module.parent] : i;
  }
  return unit;
}

Uses::Uses(const Graph& graph) : tensors(graph.tensors.size()) {
  for (int i = 0; i < std::ssize(graph.ops); ++i) {
    for (const View& input : graph.ops[i].inputs) {
      if (!input) continue;
      tensors[input.tensor].reader = i;
      ++tensors[input.tensor].reads;
    }
    tensors[graph.ops[i].output.tensor].writer = i;
    ++tensors[graph.ops[i].output.tensor].writes;
  }
}

}  // namespace tandem
