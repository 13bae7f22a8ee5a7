#include "graph/passes.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "graph/ops.h"
#include "support/oracle.h"
#include "support/sdxl.h"
#include "support/throws.h"

namespace tandem {
namespace {

int64_t weight_bytes(const Graph& graph, std::string_view stage) {
  std::set<TensorId> weights;
  for (const Op& op : graph.ops) {
    for (const View& input : op.inputs) {
      if (graph.stages[op.stage].name == stage && graph.is_weight(input)) weights.insert(input.tensor);
    }
  }
  int64_t bytes = 0;
  for (const TensorId id : weights) bytes += graph.tensors[id].bytes();
  return bytes;
}

int64_t count(const Graph& graph, OpKind kind) { return std::ranges::count(graph.ops, kind, &Op::kind); }

int64_t count(const Graph& graph, bool Attributes::* flag) {
  return std::ranges::count_if(graph.ops, [&](const Op& op) { return op.attributes.*flag; });
}

TEST(Views, SliceAndBroadcastWithSixtyFourBitOffsets) {
  const View image = View::whole(0, DType::F16, {1, 4096, 4096, 256});
  EXPECT_EQ(image.slice(1, 4095, 4096).range(), (ByteRange{8 * kGiB - 2 * kMiB, 8 * kGiB}));
  EXPECT_FALSE(image.slice(-1, 0, 128).dense());
  EXPECT_EQ(View::whole(0, DType::F32, {2, 1, 8}).broadcast({2, 5, 8}).strides, (Shape{8, 0, 1}));
  EXPECT_THROWS(Error, image.slice(-1, 0, 128).reshape({1 << 24, 128}), "cannot reshape");
  EXPECT_THROWS(Error, image.broadcast({1, 4096, 4096, 128}), "cannot broadcast");
}

TEST(Ops, NameTheOperandsThatDoNotFit) {
  Builder builder;
  builder.begin_stage("test");
  const Value a = builder.input("a", DType::F32, {2, 3});
  EXPECT_THROWS(Error, concat(a, builder.input("b", DType::F32, {4, 5}), -1), "concat of fp32 [2, 3] and fp32 [4, 5]");
}

TEST(Hoist, TakesTheKeyAndValueWeightsOutOfTheLoop) {
  const Graph graph = test::sdxl_graph({1024, 1024}, false);
  // The 650 MiB of cross-attention's keys and values, and the 10 MiB that embed the pooled text and the sizes.
  EXPECT_EQ(weight_bytes(graph, "prepare") / kMiB, 660);
  // diffusers counts 2,567,463,684 parameters.
  EXPECT_EQ(weight_bytes(graph, "prepare") + weight_bytes(graph, "denoise"), 2 * int64_t{2'567'463'684});
}

TEST(Fuse, JoinsProjectionsOnlyOnOneSite) {
  for (const bool cut : {false, true}) {
    Builder builder;
    builder.begin_stage("test");
    const Value x = builder.input("x", DType::F32, {1, 4, 8});
    builder.output("y", x + attend(builder.component("m", {}), x, {x}, 2, false));
    Graph graph = builder.finish();
    for (Op& op : graph.ops) op.site = cut && graph.path(op) == "m.to_k" ? 1 : 0;
    fuse(graph, [](int) { return Fusions(); });
    EXPECT_EQ(count(graph, OpKind::Linear), cut ? 4 : 2);
    EXPECT_EQ(count(graph, OpKind::Add), 0);
  }
}

TEST(Fuse, KeepsToWhatADeviceAllows) {
  Graph graph = test::sdxl_graph({512, 512}, false);
  const size_t before = graph.ops.size();
  fuse(graph, [](int) { return Fusions{false, false, false, false, false, false, false}; });
  EXPECT_EQ(graph.ops.size(), before);
  fuse(graph, [](int) { return Fusions(); });
  EXPECT_EQ(count(graph, &Attributes::gated), 70);
  // Two upsamplers in the UNet, and three in the decoder.
  EXPECT_EQ(count(graph, &Attributes::phases), 5);
}

TEST(Fuse, QuantisesEachInputOfFp8OnceAndInItsNormWhereItCan) {
  Builder builder;
  builder.begin_stage("test");
  const Scope s = builder.component("m", {DType::F16, DType::F16, DType::F8});
  const Value h = layer_norm(s["norm"], builder.input("x", DType::F16, {1, 4, 32}), 1e-5F);
  builder.output("y", attend(s, h, {h}, 2, false));
  Graph graph = builder.finish();
  fuse(graph, [](int) { return Fusions(); });
  std::vector<OpKind> kinds;
  for (const Op& op : graph.ops) kinds.push_back(op.kind);
  using enum OpKind;
  EXPECT_EQ(kinds, (std::vector{LayerNorm, Linear, Attention, Quantise, Linear}));
  EXPECT_EQ(graph.ops.front().output.dtype, DType::F8);
}

/// A decoder, and then an encoder's strided convolution, on odd sides.
Graph small_autoencoder(const Precision& precision = {}) {
  Builder builder;
  builder.begin_stage("decode");
  const VaeConfig config{.channels = {4, 8, 8}, .resnets = 1, .latent_channels = 2, .norm = {2, 1e-6F}};
  const Scope s = builder.component("vae", precision);
  const Value image = vae_decode(s, config, builder.input("z", DType::F32, {1, 7, 3, 2}), {});
  builder.output("y", resnet(s["encoder"].in({}), conv(s["down"], image, 4, 2), 6, config.norm));
  return builder.finish();
}

TEST(Fuse, KeepsFp32SumsInTheAutoencodersEncoderAlone) {
  constexpr Precision kHalf{DType::F16, DType::F16};
  Builder builder;
  builder.begin_stage("both ways");
  const Scope s = builder.component("vae", kHalf);
  const VaeConfig config = test::sdxl_config().vae;
  const Value moments = vae_moments(s, config, builder.input("image", DType::F16, {1, 64, 64, 3}), kHalf);
  builder.output("image", vae_decode(s, config, cast(moments.slice(-1, 0, 4), DType::F16), kHalf));
  Graph graph = builder.finish();
  fuse(graph, [](int) { return Fusions(); });
  for (const Op& op : graph.ops) {
    if (op.kind != OpKind::Conv && op.kind != OpKind::Linear) continue;
    const std::string& weight = graph.tensors[op.inputs[kWeight].tensor].source->names.front();
    EXPECT_EQ(op.attributes.fp32_sums, weight.starts_with("vae.encoder.") || weight.starts_with("vae.quant_conv."))
        << weight;
  }
  EXPECT_GT(count(graph, &Attributes::fp32_sums), 20);
}

TEST(Tiles, LeaveNoSeamAtAnyHeight) {
  const test::Values expected = test::evaluate(small_autoencoder()).at("y");
  for (const int64_t tile_bytes : {1, 700, 1500, 4000}) {
    Graph graph = small_autoencoder();
    const size_t before = graph.ops.size();
    split_rows(graph, {RowTiling{tile_bytes, 2000}});
    EXPECT_GT(graph.ops.size(), before);
    EXPECT_GT(std::ranges::count(graph.tensors, TensorKind::Spilled, &Tensor::kind), 0);
    // Both are in doubles, and differ only in the order of the norms' sums.
    EXPECT_THAT(test::evaluate(graph).at("y"), ::testing::Pointwise(::testing::DoubleNear(1e-9), expected))
        << tile_bytes;
  }
}

TEST(Scale, ChangesNothingButTheRangeOfTheAutoencodersSums) {
  const Graph graph = small_autoencoder({.scale = 0x1p-7F});
  EXPECT_GT(std::ranges::count_if(graph.ops, [](const Op& op) { return op.attributes.factor != 1; }), 8);
  EXPECT_THAT(test::evaluate(graph).at("y"),
              ::testing::Pointwise(::testing::DoubleNear(1e-9), test::evaluate(small_autoencoder()).at("y")));
}

// Seven rows at the smallest, so the last of these leaves some sites without any.
TEST(Bands, LeaveNoSeamWithAnySharesAndTiles) {
  const test::Values expected = test::evaluate(small_autoencoder()).at("y");
  for (const std::vector<double>& shares : {std::vector{1.0, 1.0}, {5, 1, 2}, std::vector(9, 1.0)}) {
    for (const Gathering gathering : {Gathering::Keys, Gathering::Inputs}) {
      for (const std::optional<RowTiling>& tiling : {std::optional<RowTiling>(), {{700, 2000}}}) {
        Bands bands{.sites = std::vector<int>(shares.size()), .speeds = shares, .gathering = gathering};
        std::iota(bands.sites.begin(), bands.sites.end(), 0);
        Graph graph = small_autoencoder();
        split_rows(graph, {tiling, [&](const Op&) { return &bands; }});
        for (const int site : bands.sites) EXPECT_GT(std::ranges::count(graph.ops, site, &Op::site), 0);
        EXPECT_THAT(test::evaluate(graph).at("y"), ::testing::Pointwise(::testing::DoubleNear(1e-9), expected))
            << shares.size();
      }
    }
  }
}

}  // namespace
}  // namespace tandem
