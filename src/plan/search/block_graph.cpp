#include "plan/search/block_graph.h"

#include <algorithm>

#include "plan/lower/weight_groups.h"

namespace tandem {
namespace {

void add_once(std::vector<int>& list, int value) {
  if (std::ranges::find(list, value) == list.end()) list.push_back(value);
}

std::vector<BlockGraph::Block> cut_into_blocks(const Graph& graph) {
  const std::vector<int> unit_of = graph.units();
  std::vector<BlockGraph::Block> blocks;
  for (int index = 0; index < std::ssize(graph.ops); ++index) {
    const Op& op = graph.ops[index];
    const bool continues = !blocks.empty() && unit_of[blocks.back().module] == unit_of[op.module] &&
                           blocks.back().stage == op.stage && blocks.back().branch == op.branch;
    if (!continues) blocks.push_back({.module = op.module, .stage = op.stage, .branch = op.branch, .first_op = index});
    blocks.back().end_op = index + 1;
  }
  return blocks;
}

void add_weights(BlockGraph& result, const Graph& graph) {
  const GroupedWeights grouped = group_weights(graph, {});
  for (size_t i = 0; i < grouped.groups.size(); ++i)
    result.weight_groups.push_back({grouped.groups[i].bytes, grouped.rows[i]});
  for (BlockGraph::Block& block : result.blocks) {
    for (int index = block.first_op; index < block.end_op; ++index) {
      for (const View& input : graph.ops[index].inputs) {
        if (graph.is_weight(input)) add_once(block.weight_groups, grouped.locations[input.tensor].weight_group);
      }
    }
  }
}

void add_edges(BlockGraph& result, const Graph& graph) {
  std::vector<int> first_writer(graph.tensors.size(), -1);
  std::vector<int> edge_of(graph.tensors.size(), -1);
  // A tensor becomes an edge when a block other than its first writer touches it. Returns -1 until then.
  const auto touch = [&](TensorId tensor, int block) {
    const int writer = first_writer[tensor];
    if (writer < 0 || writer == block) return -1;
    if (edge_of[tensor] < 0) {
      edge_of[tensor] = static_cast<int>(result.edges.size());
      result.edges.push_back({.bytes = graph.tensors[tensor].bytes(), .last_writer = writer});
      result.blocks[writer].outputs.push_back(edge_of[tensor]);
    }
    if (result.blocks[writer].stage != result.blocks[block].stage) result.edges[edge_of[tensor]].persistent = true;
    return edge_of[tensor];
  };
  for (int index = 0; index < std::ssize(result.blocks); ++index) {
    BlockGraph::Block& block = result.blocks[index];
    for (const Op& op : std::span(graph.ops).subspan(block.first_op, block.end_op - block.first_op)) {
      for (const View& input : op.inputs) {
        const int edge = input ? touch(input.tensor, index) : -1;
        if (edge < 0) continue;
        add_once(block.inputs, edge);
        add_once(result.edges[edge].readers, index);
      }
      if (first_writer[op.output.tensor] < 0) first_writer[op.output.tensor] = index;
      if (const int edge = touch(op.output.tensor, index); edge >= 0) {
        add_once(block.outputs, edge);
        result.edges[edge].last_writer = index;
      }
    }
  }
}

void add_scratch_bytes(BlockGraph& result, const Graph& graph) {
  const Uses uses(graph);
  // The stage in which a live tensor was first written, or -1.
  std::vector<int> live_since(graph.tensors.size(), -1);
  for (BlockGraph::Block& block : result.blocks) {
    int64_t growth = 0;
    for (int index = block.first_op; index < block.end_op; ++index) {
      const Op& op = graph.ops[index];
      if (live_since[op.output.tensor] < 0) {
        live_since[op.output.tensor] = op.stage;
        growth += graph.tensors[op.output.tensor].bytes();
      }
      block.scratch_bytes = std::max(block.scratch_bytes, growth);
      for (const View& input : op.inputs) {
        if (!input || uses[input].reader != index || live_since[input.tensor] != op.stage) continue;
        live_since[input.tensor] = -1;
        growth -= graph.tensors[input.tensor].bytes();
      }
    }
  }
}

}  // namespace

BlockGraph::BlockGraph(const Graph& fused) : blocks(cut_into_blocks(fused)) {
  for (int stage = 0; stage <= std::ssize(fused.stages); ++stage) {
    const auto first = std::ranges::lower_bound(blocks, stage, {}, &Block::stage);
    stage_starts.push_back(static_cast<int>(first - blocks.begin()));
  }
  add_weights(*this, fused);
  add_edges(*this, fused);
  add_scratch_bytes(*this, fused);
}

}  // namespace tandem
