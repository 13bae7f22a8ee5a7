// Runs a small graph fused on a device, and compares it with its simple ops in doubles.
#pragma once

#include "backend/host_buffer.h"
#include "graph/ops.h"
#include "graph/passes.h"
#include "support/oracle.h"
#include "support/targets.h"

namespace tandem::test {

class GraphCheck : public OnTarget {
 protected:
  GraphCheck() { builder.begin_stage("test"); }

  Value input(const std::string& name, const Shape& shape) { return builder.input(name, s.precision.compute, shape); }

  /// Inputs are exact, so what remains is a few roundings of the result: 2^-11 each in fp16 and 2^-8 in bf16. In fp32
  /// it is the order of long sums. The oracle rounds to 8 bits too, but a value near a tie may go the other way, and
  /// Hopper keeps only 13 bits of the sums.
  double tolerance() const {
    if (s.precision.quantised == DType::F8) return 8e-3;
    if (s.precision.quantised == DType::R8) return s.precision.compute == DType::BF16 ? 1.2e-2 : 5e-3;
    return s.precision.compute == DType::F32 ? 1e-5 : s.precision.compute == DType::F16 ? 1e-3 : 8e-3;
  }

  void expect_right(const Value& result, const std::optional<RowTiling>& tiling = std::nullopt) {
    builder.output("result", result);
    Graph graph = builder.finish();
    const Values expected = evaluate(graph).at("result");
    fuse(graph, [fusions = backend->devices().front().capabilities.fusions](int) { return fusions; });
    split_rows(graph, {tiling});
    EXPECT_LT(relative_error(run(graph), expected), tolerance());
  }

  /// Of the latest check.
  std::set<std::string> kernels_used;
  Builder builder;
  Scope s = builder.component("m", GetParam().precision);

 private:
  /// Gives every tensor memory of its own, filled with NaNs where nothing is given.
  std::vector<float> run(const Graph& graph) {
    const auto device = backend->open(0);
    std::vector<int64_t> offsets;
    int64_t bytes = 0;
    for (const Tensor& tensor : graph.tensors)
      offsets.push_back(std::exchange(bytes, round_up(bytes + tensor.bytes(), 256)));
    const HostBuffer host(*backend, bytes);
    std::fill_n(host.buffer().data, bytes, std::byte{0xff});
    for (size_t id = 0; id < graph.tensors.size(); ++id) {
      const Tensor& tensor = graph.tensors[id];
      if (tensor.is_input() || tensor.kind == TensorKind::Weight)
        write_content(tensor, host.buffer().data + offsets[id]);
    }

    int64_t workspace = 0;
    for (const Op& op : graph.ops) workspace = std::max(workspace, workspace_for(op, device->info().capabilities));
    device->resize_arena(bytes + workspace);
    const auto buffer = [&](const View& view) {
      return view ? device->arena().slice(offsets[view.tensor] + view.range().begin, view.range().size()) : Buffer();
    };
    std::vector<Call> calls;
    for (const Op& op : graph.ops) {
      calls.push_back({.op = &op, .output = buffer(op.output)});
      for (const View& view : op.inputs) calls.back().inputs.push_back(buffer(view));
    }
    const auto program = device->compile(calls, device->arena().slice(bytes, workspace));
    kernels_used = program->kernels_used;
    device->copy(Stream::Compute, host.buffer(), device->arena().slice(0, bytes));
    device->run(*program);
    device->copy(Stream::Compute, device->arena().slice(0, bytes), host.buffer());
    device->synchronize();

    const View output = graph.view(graph.ops.back().output.tensor);
    std::vector<float> result(output.shape.elements());
    convert(host.buffer().data + offsets[output.tensor], output.dtype, result.data(), DType::F32, std::ssize(result));
    return result;
  }
};

}  // namespace tandem::test
