// The flash attention kernels, each in every form that a generation of cards has.
#include <gmock/gmock.h>

#include "backend/graph_check.h"
#include "base/format.h"

namespace tandem {
namespace {

class FlashAttention : public test::GraphCheck {
 protected:
  void expect_right_by_the_kernel(const Value& query, const Value& key, const Value& value, int64_t heads) {
    expect_right(attention(query, key, value, heads));
    EXPECT_THAT(kernels_used, ::testing::ElementsAre(GetParam().kernel));
  }
};

TEST_P(FlashAttention, HeadsOf64WithPartialTiles) {
  const Value both = input("both", {2, 333, 384});
  expect_right_by_the_kernel(input("q", {2, 250, 192}), both.slice(-1, 0, 192), both.slice(-1, 192, 384), 3);
}

TEST_P(FlashAttention, HeadsOf128WithPartialTiles) {
  const Value both = input("both", {2, 201, 512});
  expect_right_by_the_kernel(input("q", {2, 150, 256}), both.slice(-1, 0, 256), both.slice(-1, 256, 512), 2);
}

TEST_P(FlashAttention, WholeTiles) {
  expect_right_by_the_kernel(input("q", {1, 256, 64}), input("k", {1, 128, 64}), input("v", {1, 128, 64}), 1);
}

TEST_P(FlashAttention, OneQueryAndOneKey) {
  expect_right_by_the_kernel(input("q", {1, 1, 128}), input("k", {1, 1, 128}), input("v", {1, 1, 128}), 1);
}

TEST_P(FlashAttention, LaterKeysScoreFarHigher) {
  const Value twice = input("later", {1, 200, 128}) + input("later", {1, 200, 128});
  const Value keys = concat_tokens(input("first", {1, 100, 128}), (twice + twice) + (twice + twice));
  expect_right_by_the_kernel(input("q", {1, 140, 128}), keys, input("v", {1, 300, 128}), 1);
}

std::vector<test::Target> every_form() {
  std::vector<test::Target> targets;
  for (const int queries : {64, 128}) {
    for (const auto& [generation, dtype] : {std::pair{"75", DType::F16}, {"86", DType::F16}, {"86", DType::BF16}}) {
      targets.push_back({formatted("cuda_as_{}_{}_{}", generation, name_of(dtype), queries),
                         BackendKind::Cuda,
                         {dtype, dtype},
                         generation,
                         formatted("flash-{}", queries)});
    }
  }
  return targets;
}

INSTANTIATE_TEST_SUITE_P(, FlashAttention, ::testing::ValuesIn(every_form()), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
