// Linear and Conv on every kernel that can run them, and in the 8-bit types. The shapes leave partial tiles on every
// side, and the long ones make a block take several tiles and its ring wrap.
#include <algorithm>

#include "backend/graph_check.h"
#include "base/bytes.h"
#include "base/format.h"

namespace tandem {
namespace {

class Products : public test::GraphCheck {
 protected:
  /// Its rows differ in size, as fp8 has a scale for each.
  Value tokens(const Shape& shape) { return input("x", shape) * input("sizes", shape.with(-1, 1)); }

  Value gated(const Value& x, int64_t width) {
    const Value h = linear(s, x, 2 * width);
    return h.slice(-1, 0, width) * gelu(h.slice(-1, width, 2 * width));
  }
};

TEST_P(Products, LinearWithAResidual) {
  expect_right(input("residual", {2, 203, 336}) + linear(s, tokens({2, 203, 464}), 336));
}

TEST_P(Products, LinearOfManyTiles) { expect_right(linear(s, tokens({1, 54001, 144}), 16, false)); }

TEST_P(Products, LinearOfASlice) { expect_right(linear(s, tokens({1, 40, 96}).slice(-1, 32, 64), 48)); }

TEST_P(Products, LinearOfALongRow) { expect_right(linear(s, tokens({1, 17, 5120}), 32)); }

TEST_P(Products, LinearAfterANorm) {
  expect_right(linear(s, layer_norm(s["norm"], input("x", {2, 77, 640}), 1e-5F), 64));
}

TEST_P(Products, Gated) { expect_right(gated(tokens({2, 150, 208}), 264)); }

TEST_P(Products, GatedOfManyTiles) { expect_right(gated(tokens({1, 36001, 48}), 16)); }

TEST_P(Products, ConvWithAnAddendForEachImage) {
  expect_right(conv(s, input("x", {2, 13, 11, 80}), 176) + input("time", {2, 1, 1, 176}));
}

TEST_P(Products, ConvWithAResidual) {
  expect_right(conv(s, input("x", {2, 35, 11, 16}), 176) + input("residual", {2, 35, 11, 176}));
}

// Flat images have many patches for little work. Each patch comes in an even number of parts, and then an odd one.
TEST_P(Products, ConvOfManyTiles) {
  expect_right(conv(s, input("x", {2, 3, 1650, 80}), 8) + input("residual", {2, 3, 1650, 8}));
}

TEST_P(Products, ConvOfManyDeepTiles) { expect_right(conv(s, input("x", {1, 2, 3300, 144}), 8)); }

TEST_P(Products, ConvStrided) { expect_right(conv(s, input("x", {2, 25, 22, 32}), 16, 2)); }

TEST_P(Products, ConvPaddedOnTwoSides) { expect_right(halving_conv(s, input("x", {1, 24, 26, 16}), 32)); }

TEST_P(Products, ConvOfADoubledImage) { expect_right(conv(s, upsample(input("x", {2, 9, 7, 48}), 18, 14), 32)); }

TEST_P(Products, ConvOfADoubledImageThatIsCropped) {
  expect_right(conv(s, upsample(input("x", {1, 5, 4, 16}), 9, 8), 16));
}

TEST_P(Products, ConvOfADoubledImageInBands) {
  const Value x = conv(s["up"], upsample(input("x", {1, 13, 10, 16}), 26, 20), 16);
  expect_right(conv(s["next"], x, 16), RowTiling{4 * kKiB, kGiB});
}

std::vector<test::Target> every_kernel() {
  using enum DType;
  std::vector<test::Target> targets = test::all_targets();
  const auto add = [&](const std::string& kernel, Precision precision) {
    std::string name = formatted("cuda_{}_{}", name_of(precision.quantised.value_or(precision.compute)), kernel);
    std::ranges::replace(name, '-', '_');
    targets.push_back({name, BackendKind::Cuda, precision, "", kernel});
  };
  for (const char* kernel : {"ampere", "hopper-128x160", "hopper-128x160-turns", "hopper-256x160", "hopper-128x256",
                             "hopper-128x128-turns", "hopper-256x128"}) {
    for (const Precision& precision : {Precision{F16, F16}, {BF16, BF16}, {F16, F16, F8}}) add(kernel, precision);
  }
  for (const char* kernel : {"hopper-128x160-turns-patch", "hopper-256x160-patch", "hopper-128x128-turns-patch"}) {
    for (const Precision& precision : {Precision{F16, F16}, {BF16, BF16}}) add(kernel, precision);
  }
  for (const char* kernel : {"ampere", "cublas-1", "cudnn"}) add(kernel, {F16, F16, I8});
  targets.push_back({"cpu_int8", BackendKind::Cpu, {F32, F16, I8}});
  targets.push_back({"cpu_fp8", BackendKind::Cpu, {F32, F16, F8}});
  return targets;
}

INSTANTIATE_TEST_SUITE_P(, Products, ::testing::ValuesIn(every_kernel()), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
