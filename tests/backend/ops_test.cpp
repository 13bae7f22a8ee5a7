// One suite over every device and precision.
#include "backend/graph_check.h"
#include "base/bytes.h"

namespace tandem {
namespace {

class Ops : public test::GraphCheck {};

TEST_P(Ops, Activations) {
  const Value x = input("x", {2, 5, 48});
  expect_right(concat(concat(silu(x), gelu(x), -1), quick_gelu(x.slice(-1, 3, 10)), -1));
}

TEST_P(Ops, PreluHasOneSlopeOrOneForEachChannel) {
  const Value x = input("x", {1, 3, 5, 16});
  expect_right(concat(prelu(x, input("slopes", {16})), prelu(x, input("slope", {1})), -1));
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
  expect_right(halving_conv(s["b"], conv(s["a"], input("x", {1, 20, 6, 3}), 16), 24), RowTiling{kKiB, kGiB});
}

TEST_P(Ops, PatchConv) { expect_right(patch_conv(s, input("x", {2, 9, 14 * 14 * 3}), 14, 32)); }

TEST_P(Ops, GatedGelu) {
  const Value h = input("h", {2, 33, 160});
  expect_right(h.slice(-1, 0, 80) * gelu(h.slice(-1, 80, 160)));
}

TEST_P(Ops, TanhAndItsGelu) {
  const Value x = input("x", {2, 5, 48});
  expect_right(concat(tanh(x), tanh_gelu(x), -1));
}

TEST_P(Ops, GatedSiluAndTanhGelu) {
  const Value h = input("h", {1, 33, 48});
  expect_right(concat(h * silu(input("a", h.shape())), h * tanh_gelu(input("b", h.shape())), -1));
}

TEST_P(Ops, ModulatedNormOfWideRows) {
  const Value by = input("by", {1, 1, 2 * 3072});
  expect_right(layer_norm(s, input("x", {1, 700, 3072}), {by.slice(-1, 0, 3072), by.slice(-1, 3072, 6144)}, 1e-6F));
}

TEST_P(Ops, RmsNormWithAFactorAndAResidual) {
  const Value x = input("x", {1, 1100, 3840}) + input("mean", {1, 1100, 1});
  expect_right(input("residual", x.shape()) + times(rms_norm(s, x, 1e-5F), 0.5F));
}

TEST_P(Ops, RmsNormOfOddWidth) { expect_right(rms_norm(s, input("x", {2, 9, 301}), 1e-5F)); }

TEST_P(Ops, RotaryOfNeighbours) {
  expect_right(rotary(s, input("x", {1, 37, 30 * 128}), builder.input("table", DType::F32, {1, 37, 256}), 1e-6F));
}

TEST_P(Ops, RotaryOfHalves) {
  const Value table = builder.input("table", DType::F32, {1, 5, 128});
  expect_right(rotary(s, input("x", {1, 5, 3 * 64}), table, 1e-6F, /*halves=*/true));
}

TEST_P(Ops, AttentionWithSharedKeysAndAMask) {
  const ScoreBias mask{input("mask", {50, 1})};
  expect_right(attention(input("q", {1, 50, 6 * 32}), input("k", {1, 50, 64}), input("v", {1, 50, 64}), 6, true, mask));
}

TEST_P(Ops, AttentionWithARelativeBias) {
  const ScoreBias bias{input("bias", {2 * 70 - 1, 3}), /*relative=*/true};
  expect_right(attention(input("q", {1, 70, 192}), input("k", {1, 70, 192}), input("v", {1, 70, 192}), 3, false, bias));
}

TEST_P(Ops, AttentionOverAJoinedSequence) {
  const auto joined = [&](const std::string& name) {
    return builder.concat_sequence(
        std::array{linear(s[name], input("text", {1, 40, 32}), 256), input(name, {1, 1030, 256})});
  };
  const Value query = joined("q");
  const Value key = joined("k");
  expect_right(attention(query, key, joined("v"), 2));
}

TEST_P(Ops, LinearOfOneRowWithAFactorAGateAndAResidual) {
  const Value gated = times(linear(s, input("x", {1, 1, 64}), 48), 0.25F) * input("gate", {1, 1, 48});
  expect_right(input("residual", {1, 1, 48}) + gated);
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

TEST_P(Ops, ConvOfFewChannelsWithAResidual) {
  const Value x = input("x", {1, 6, 5, 4});
  expect_right(x + conv(s, x, 4));
}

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

TEST_P(Ops, CrossAttentionOfHeadsOf64) {
  const Value both = input("both", {2, 77, 384});
  expect_right(attention(input("q", {2, 200, 192}), both.slice(-1, 0, 192), both.slice(-1, 192, 384), 3));
}

TEST_P(Ops, AttentionOfManyQueriesAndKeys) {
  const Value both = input("both", {2, 777, 384});
  expect_right(attention(input("q", {2, 250, 192}), both.slice(-1, 0, 192), both.slice(-1, 192, 384), 3));
}

TEST_P(Ops, AttentionWhoseLastBlockHasOneGroupOfQueries) {
  expect_right(attention(input("q", {1, 384, 64}), input("k", {1, 200, 64}), input("v", {1, 200, 64}), 1));
}

TEST_P(Ops, AttentionWhoseLaterKeysScoreFarHigher) {
  const Value first = input("first", {1, 100, 64});
  const Value half = input("later", {1, 200, 64}) + input("later", {1, 200, 64});
  const Value later = (half + half) + (half + half);
  expect_right(attention(input("q", {1, 400, 64}), concat_tokens(first, later), input("v", {1, 300, 64}), 1));
}

TEST_P(Ops, CrossAttentionToAnImagePrompt) {
  expect_right(attention(input("q", {1, 129, 64}), input("k", {1, 4, 64}), input("v", {1, 4, 64}), 1));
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

TEST_P(Ops, AttentionOverSeveralBlocksOfKeys) {
  const Value half = input("later", {1, 5003, 16}) + input("later", {1, 5003, 16});
  const Value keys = concat_tokens(input("first", {1, 12000, 16}), half + half);
  expect_right(attention(input("q", {1, 2500, 16}), keys, input("v", {1, 17003, 16}), 2));
}

TEST_P(Ops, LayerNormOfEachWidth) {
  Value all = input("x", {1, 5, 4});
  for (const int width : {20, 640, 1280, 2048}) {
    all = concat(all, layer_norm(s[width], input(std::to_string(width), {1, 5, width}), 1e-5F), -1);
  }
  expect_right(all);
}

// Unscaled, the sums between the two norms would pass fp16's range.
TEST_P(Ops, ScaledSumsBetweenGroupNorms) {
  Precision precision = s.precision;
  precision.scale = 0x1p-7F;
  const Scope layers = s.in(precision);
  const Value x = scaled(layers, silu(group_norm(layers["first"], input("x", {1, 9, 7, 32}), 8, 1e-5F)));
  Value large = scaled(layers, input("large", {1, 9, 7, 32}));
  for (int i = 0; i < 18; ++i) large = large + large;
  const Value norms = group_norm(layers["second"], conv(layers["conv"], x, 32), 8, 1e-5F);
  expect_right(norms + group_norm(layers["third"], large + x, 8, 1e-5F));
}

TEST_P(Ops, GroupNormOfWiderSums) {
  expect_right(silu(group_norm(s, cast(input("x", {1, 9, 7, 64}), DType::F32), 8, 1e-6F)));
}

TEST_P(Ops, GroupNormWhoseGroupsStraddlePacks) {
  expect_right(silu(group_norm(s, input("x", {2, 19, 17, 320}) + input("offset", {320}), 32, 1e-5F)));
}

TEST_P(Ops, GroupNormOfManyChannels) { expect_right(group_norm(s, input("x", {2, 3, 3, 2560}), 32, 1e-5F)); }

TEST_P(Ops, GroupNormOfFewChannels) { expect_right(group_norm(s, input("x", {1, 70, 70, 12}), 4, 1e-6F)); }

TEST_P(Ops, BandsOfRows) {
  const Value x = conv(s["up"], upsample(input("x", {1, 11, 5, 16}), 22, 10), 16);
  expect_right(x + conv(s["conv"], silu(group_norm(s["norm"], x, 4, 1e-6F)), 16), RowTiling{1500, kGiB});
}

INSTANTIATE_TEST_SUITE_P(, Ops, ::testing::ValuesIn(test::all_targets()), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
