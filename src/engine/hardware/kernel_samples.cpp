#include "engine/hardware/kernel_samples.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "backend/host_buffer.h"
#include "base/format.h"
#include "base/quantised.h"
#include "graph/ops.h"
#include "graph/passes.h"
#include "plan/plan.h"

namespace tandem {
namespace {

Value input(const Scope& s, const char* name, const Shape& shape) {
  return s.builder->input(name, s.precision.compute, shape);
}

Value feed_forward(const Scope& s) {
  constexpr int64_t kWidth = 320;
  const Value x = input(s, "x", {1, 300, kWidth});
  const Value h = linear(s["up"], layer_norm(s["norm"], x, 1e-5F), 2 * kWidth);
  return h.slice(-1, 0, kWidth) * gelu(h.slice(-1, kWidth, 2 * kWidth));
}

Value projection(const Scope& s) { return linear(s, input(s, "x", {2, 150, 512}), 176) + input(s, "y", {2, 150, 176}); }

Value convolution(const Scope& s) {
  return conv(s["conv"], silu(group_norm(s["norm"], input(s, "x", {2, 19, 13, 96}), 8, 1e-5F)), 176);
}

Value few_channels(const Scope& s) { return conv(s["out"], conv(s["in"], input(s, "x", {2, 19, 13, 4}), 48), 3); }

Value resampling(const Scope& s) { return conv(s, upsample(input(s, "x", {2, 10, 7, 96}), 19, 14), 176, /*stride=*/2); }

Value rotation(const Scope& s) {
  return rotary(s, input(s, "x", {1, 300, 256}), s.builder->input("table", DType::F32, {1, 300, 256}), 1e-6F);
}

Value attend(const Scope& s, int64_t keys, int64_t heads) {
  return attention(input(s, "q", {1, 300, 256}), input(s, "k", {1, keys, 256}), input(s, "v", {1, keys, 256}), heads);
}

/// Numbers that are drawn from the tensor's name, and that every float type holds exactly.
void write_content(const Tensor& tensor, std::byte* target) {
  const int64_t rows = tensor.shape[0];
  const int64_t row_bytes = tensor.bytes() / rows;
  std::vector<float> row(tensor.shape.elements() / rows - tail_bytes(tensor.dtype));
  const double size = tensor.source ? std::exp2(-std::round(std::log2(row.size()) / 2)) : 1;
  std::mt19937 random(std::hash<std::string>()(tensor.source ? tensor.source->names.front() : tensor.name));
  for (int64_t i = 0; i < rows; ++i) {
    for (float& value : row) value = static_cast<float>(size * (static_cast<int>(random() % 255) - 127) / 64);
    if (is_quantised(tensor.dtype)) {
      quantise_row(row, tensor.dtype, target + i * row_bytes);
    } else {
      convert(row.data(), DType::F32, target + i * row_bytes, tensor.dtype, std::ssize(row));
    }
  }
}

}  // namespace

std::vector<KernelSample> kernel_samples(const Capabilities& device) {
  std::vector<KernelSample> samples;
  for (const auto& [dtype, tolerance] : {std::pair{DType::F16, 2e-3}, {DType::BF16, 2e-2}, {DType::F32, 1e-4}}) {
    if (!device.supports(dtype)) continue;
    const auto add = [&](const char* name, std::function<Value(const Scope&)> build) {
      samples.push_back({formatted("{} in {}", name, name_of(dtype)), {dtype, dtype}, std::move(build), tolerance});
    };
    add("a projection", projection);
    add("a feed-forward layer", feed_forward);
    add("a convolution", convolution);
    add("convolutions of few channels", few_channels);
    add("upsampling and a strided convolution", resampling);
    add("a rotary embedding", rotation);
    add("self-attention", [](const Scope& s) { return attend(s, 300, 4); });
    add("attention with wide heads", [](const Scope& s) { return attend(s, 300, 2); });
    add("cross-attention", [](const Scope& s) { return attend(s, 77, 4); });
  }
  constexpr double kEightBitTolerance = 3e-2;
  for (const auto& [wide, narrow] :
       {std::pair{DType::F16, DType::R8}, {DType::BF16, DType::R8}, {DType::F16, DType::F8}}) {
    if (!device.fp16 || !device.supports(wide) || !device.supports(narrow)) continue;
    const auto add = [&](const char* name, std::function<Value(const Scope&)> build) {
      samples.push_back({formatted("{} in {} from {}", name, name_of(narrow), name_of(wide)),
                         {wide, wide, narrow},
                         std::move(build),
                         kEightBitTolerance});
    };
    add("a projection", projection);
    add("a feed-forward layer", feed_forward);
  }
  return samples;
}

std::vector<float> run_sample(const KernelSample& sample, Device& device, Backend& backend, const std::string& kernel) {
  const Capabilities& can = device.info().capabilities;
  Builder builder;
  builder.begin_stage("sample");
  const Precision wide{.quantised = sample.precision.quantised};
  builder.output("result", sample.build(builder.component("sample", device.info().is_gpu ? sample.precision : wide)));
  Graph graph = builder.finish();
  fuse(graph, [&](int) { return can.fusions; });

  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  for (const Tensor& tensor : graph.tensors) {
    offsets.push_back(std::exchange(bytes, round_up(bytes + tensor.bytes(), kAlignment)));
  }
  int64_t workspace = 0;
  for (const Op& op : graph.ops) workspace = std::max(workspace, workspace_for(op, can));
  device.resize_arena(std::max(device.arena().bytes, bytes + workspace));
  const auto at = [&](const View& view) {
    return view ? device.arena().slice(offsets[view.tensor] + view.range().begin, view.range().size()) : Buffer();
  };
  std::vector<Call> calls;
  for (const Op& op : graph.ops) {
    calls.push_back({.op = &op, .output = at(op.output)});
    std::ranges::transform(op.inputs, std::back_inserter(calls.back().inputs), at);
  }
  const auto program = device.compile(calls, device.arena().slice(bytes, workspace), kernel);
  if (!kernel.empty() && !program->kernels_used.contains(kernel)) return {};

  // Bytes of all ones are a NaN, which shows any value that is not written.
  const HostBuffer host(backend, bytes);
  std::fill_n(host.buffer().data, bytes, std::byte{0xff});
  for (size_t id = 0; id < graph.tensors.size(); ++id) {
    const Tensor& tensor = graph.tensors[id];
    if (tensor.is_input() || tensor.kind == TensorKind::Weight) write_content(tensor, host.buffer().data + offsets[id]);
  }
  device.copy(Stream::Compute, host.buffer(), device.arena().slice(0, bytes));
  device.run(*program);
  device.copy(Stream::Compute, device.arena().slice(0, bytes), host.buffer());
  device.synchronize();

  const View& output = graph.ops.back().output;
  std::vector<float> result(output.shape.elements());
  convert(host.buffer().data + offsets[output.tensor], output.dtype, result.data(), DType::F32, std::ssize(result));
  return result;
}

}  // namespace tandem
