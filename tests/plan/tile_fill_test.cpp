// The matmul's tiles against the sizes of the cards that people own.
#include <gtest/gtest.h>

#include <algorithm>

#include "backend/cuda/kernels/matmul/mma_tiles.h"
#include "plan/known_cards.h"
#include "plan/lower/lower.h"
#include "support/sdxl.h"

namespace tandem {
namespace {

/// The part of a card's time that goes into one CFG branch's products, with the tile that fills it best for each.
double fill(const Graph& graph, int sms, int64_t bands) {
  double useful = 0;
  double all = 0;
  for (const Op& op : graph.ops) {
    if (!graph.stages[op.stage].loops || (op.kind != OpKind::Linear && op.kind != OpKind::Conv)) continue;
    const int64_t rows = ceil_div(op.output.shape.elements() / op.output.shape[-1], bands);
    const int64_t columns = op.inputs[kWeight].shape[0];
    if (rows == 1 || columns < 16) continue;  // No tile suits these, and they take no time.
    double best = 0;
    for (const cuda::MmaTile& tile : cuda::kMmaTiles) best = std::max(best, tile.fill(rows, columns, sms));
    useful += flops(op);
    all += flops(op) / best;
  }
  return useful / all;
}

TEST(MmaTiles, FillEveryKnownCardToNineTenths) {
  const Graph graph = fused_for(test::sdxl_graph({1024, 1024}, true), parse_hardware("3060"), {});
  for (const int sms : known_sm_counts()) {
    EXPECT_GT(fill(graph, sms, 1), 0.9) << sms;
    EXPECT_GT(fill(graph, sms, 2), 0.9) << sms;
  }
}

}  // namespace
}  // namespace tandem
