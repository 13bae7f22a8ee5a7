// One suite over every device and precision. Each graph runs fused, and is compared with its simple ops in doubles.
#include "graph/ops.h"

#include "backend/host_buffer.h"
#include "base/bytes.h"
#include "graph/passes.h"
#include "support/oracle.h"
#include "support/targets.h"

namespace tandem {
namespace {

class Ops : public test::OnTarget {
 protected:
  Ops() { builder.begin_stage("test"); }

  Value input(const std::string& name, const Shape& shape) { return builder.input(name, s.precision.compute, shape); }

  /// Inputs are exact, so what remains is a few roundings of the result: 2^-11 each in fp16 and 2^-8 in bf16. In fp32
  /// it is the order of long sums.
  double tolerance() const {
    return s.precision.compute == DType::F32 ? 1e-5 : s.precision.compute == DType::F16 ? 1e-3 : 8e-3;
  }

  void expect_right(const Value& result, const std::optional<Banding>& banding = std::nullopt) {
    builder.output("result", result);
    Graph graph = builder.finish();
    const test::Values expected = test::evaluate(graph).at("result");
    fuse(graph, [](int) { return Fusions(); });
    if (banding) band(graph, *banding);
    EXPECT_LT(test::relative_error(run(graph), expected), tolerance());
  }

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
    for (size_t id = 0; id < graph.tensors.size(); ++id) fill(graph.tensors[id], host.buffer().data + offsets[id]);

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
    device->copy(Stream::Compute, host.buffer(), device->arena().slice(0, bytes));
    device->run(*program);
    device->copy(Stream::Compute, device->arena().slice(0, bytes), host.buffer());
    device->synchronize();

    const View output = graph.view(graph.ops.back().output.tensor);
    std::vector<float> result(output.shape.elements());
    convert(host.buffer().data + offsets[output.tensor], output.dtype, result.data(), DType::F32, std::ssize(result));
    return result;
  }

  static void fill(const Tensor& tensor, std::byte* target) {
    if (!tensor.is_input() && tensor.role != Role::Weight) return;
    const test::Values values = test::content_of(tensor);
    if (tensor.dtype == DType::I32) {
      std::ranges::copy(values, reinterpret_cast<int32_t*>(target));
    } else {
      convert(std::vector<float>(values.begin(), values.end()).data(), DType::F32, target, tensor.dtype,
              std::ssize(values));
    }
  }
};

TEST_P(Ops, Activations) {
  const Value x = input("x", {2, 5, 48});
  expect_right(concat(concat(silu(x), gelu(x), -1), quick_gelu(x.slice(-1, 3, 10)), -1));
}

TEST_P(Ops, ArithmeticBroadcasts) {
  const Value x = input("x", {2, 3, 5, 16});
  expect_right((x + input("each_image", {2, 1, 1, 16})) * input("scalar", {3}).slice(0, 1, 2) -
               input("channels", {16}));
}

TEST_P(Ops, ExponentialRootAndQuotient) { expect_right(input("x", {2, 5, 48}) / sqrt(exp(input("y", {2, 1, 48})))); }

TEST_P(Ops, StatisticsOfEachImage) {
  const Value x = input("x", {2, 7, 5, 4});
  const Statistics of_x = statistics(x);
  expect_right((cast(x, DType::F32) - of_x.mean) / sqrt(of_x.variance));
}

TEST_P(Ops, StatisticsOfWideTokens) {
  const Value x = input("x", {3, 77, 1280});
  expect_right(cast(x, DType::F32) * statistics(x).variance);
}

TEST_P(Ops, HalvingConv) { expect_right(halving_conv(s, input("x", {1, 12, 6, 16}), 24)); }

TEST_P(Ops, HalvingConvInBands) {
  expect_right(halving_conv(s["b"], conv(s["a"], input("x", {1, 20, 6, 3}), 16), 24), Banding{kKiB, kGiB});
}

TEST_P(Ops, PatchConv) { expect_right(patch_conv(s, input("x", {2, 9, 14 * 14 * 3}), 14, 32)); }

TEST_P(Ops, GatedGelu) {
  const Value h = input("h", {2, 33, 160});
  expect_right(h.slice(-1, 0, 80) * gelu(h.slice(-1, 80, 160)));
}

TEST_P(Ops, CastsAndConcatsOnTheBatch) {
  const Value x = builder.input("x", DType::F32, {1, 3, 3, 4});
  expect_right(concat(cast(x, s.precision.compute), input("y", {2, 3, 3, 4}), 0));
}

TEST_P(Ops, UpsampleToOddSides) { expect_right(upsample(input("x", {2, 4, 3, 16}), 7, 6)); }

TEST_P(Ops, UpsampleOfFewChannels) { expect_right(upsample(input("x", {1, 2, 3, 3}), 4, 5)); }

TEST_P(Ops, Embedding) { expect_right(embedding(s, builder.input("ids", DType::I32, {2, 9}), 8, 300)); }

TEST_P(Ops, Sinusoids) {
  const Value positions = builder.input("positions", DType::F32, {6});
  expect_right(concat(sinusoid(s, positions, 320, true, 0), sinusoid(s, positions, 8, false, 1), -1));
}

TEST_P(Ops, LinearWithBiasAndAddend) {
  expect_right(input("residual", {2, 77, 96}) + linear(s, input("x", {2, 77, 64}), 96));
}

TEST_P(Ops, LinearOfOddWidths) { expect_right(linear(s["b"], linear(s["a"], input("x", {1, 4}), 13, false), 3)); }

TEST_P(Ops, ConvWithAnAddendForEachImage) {
  expect_right(conv(s, input("x", {2, 9, 7, 32}), 64) + input("time", {2, 1, 1, 64}));
}

TEST_P(Ops, ConvWithAResidual) {
  const Value x = input("x", {1, 6, 6, 16});
  expect_right(x + conv(s, x, 16));
}

TEST_P(Ops, ConvStridedOnOddSides) { expect_right(conv(s, input("x", {2, 9, 6, 16}), 16, 2)); }

TEST_P(Ops, ConvWhoseChannelsFillNoWholeBlocks) { expect_right(conv(s, input("x", {1, 4, 4, 128}), 1280)); }

TEST_P(Ops, ConvOfFewChannels) { expect_right(conv(s["out"], conv(s["in"], input("x", {1, 5, 5, 4}), 32), 3)); }

TEST_P(Ops, SelfAttentionOnJoinedProjections) {
  const Value x = input("x", {2, 130, 128});
  const Value query = linear(s["q"], x, 128);
  const Value key = linear(s["k"], x, 128);
  expect_right(attention(query, key, linear(s["v"], x, 128), 2));
}

TEST_P(Ops, CrossAttention) {
  expect_right(attention(input("q", {2, 200, 96}), input("k", {2, 77, 96}), input("v", {2, 77, 96}), 3));
}

TEST_P(Ops, CrossAttentionOverTwoChunks) {
  expect_right(attention(input("q", {2, 64, 64}), input("k", {2, 154, 64}), input("v", {2, 154, 64}), 4));
}

TEST_P(Ops, AttentionOfOneQuery) {
  expect_right(attention(input("q", {2, 1, 32}), input("k", {2, 1, 32}), input("v", {2, 1, 32}), 2));
}

TEST_P(Ops, AttentionOfFewerQueriesThanATile) {
  expect_right(attention(input("q", {2, 4, 64}), input("k", {2, 4, 64}), input("v", {2, 4, 64}), 4));
}

TEST_P(Ops, CausalAttention) {
  expect_right(attention(input("q", {2, 77, 16}), input("k", {2, 77, 16}), input("v", {2, 77, 16}), 2, true));
}

TEST_P(Ops, AttentionOfOneWideHead) {
  expect_right(attention(input("q", {1, 99, 512}), input("k", {1, 99, 512}), input("v", {1, 99, 512}), 1));
}

TEST_P(Ops, AttentionWhoseScoresExceedTheWorkspace) {
  expect_right(attention(input("q", {1, 3301, 4}), input("k", {1, 3301, 4}), input("v", {1, 3301, 4}), 1, true));
}

TEST_P(Ops, LayerNormOfEachWidth) {
  Value all = input("x", {1, 5, 4});
  for (const int width : {20, 640, 1280, 2048}) {
    all = concat(all, layer_norm(s[width], input(std::to_string(width), {1, 5, width}), 1e-5F), -1);
  }
  expect_right(all);
}

TEST_P(Ops, GroupNormWhoseGroupsStraddlePacks) {
  expect_right(silu(group_norm(s, input("x", {2, 19, 17, 320}) + input("offset", {320}), 32, 1e-5F)));
}

TEST_P(Ops, GroupNormOfManyChannels) { expect_right(group_norm(s, input("x", {2, 3, 3, 2560}), 32, 1e-5F)); }

TEST_P(Ops, GroupNormOfFewChannels) { expect_right(group_norm(s, input("x", {1, 70, 70, 12}), 4, 1e-6F)); }

TEST_P(Ops, BandsOfRows) {
  const Value x = conv(s["up"], upsample(input("x", {1, 11, 5, 16}), 22, 10), 16);
  expect_right(x + conv(s["conv"], silu(group_norm(s["norm"], x, 4, 1e-6F)), 16), Banding{1500, kGiB});
}

INSTANTIATE_TEST_SUITE_P(, Ops, ::testing::ValuesIn(test::all_targets()), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
