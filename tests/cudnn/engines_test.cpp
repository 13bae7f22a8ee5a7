// Asks cuDNN which engines it has for SDXL's convolutions on GeForce cards, without any card.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <set>

#include "backend/cuda/libraries/cudnn_graphs.h"
#include "graph/passes.h"
#include "plan/known_cards.h"
#include "plan/lower/lower.h"
#include "support/sdxl.h"

namespace tandem {
namespace {

struct Card {
  std::string name;
  int capability, sms, threads_on_sm, shared_kib;

  std::string description() const {
    const nlohmann::json card = {{"deviceName", name},
                                 {"deviceVer", 10 * capability},
                                 {"multiProcessorCount", sms},
                                 {"maxThreadsPerSM", threads_on_sm},
                                 {"maxSharedMemoryPerBlockOptin", shared_kib * 1024},
                                 {"reservedSharedMemoryPerBlock", capability >= kAmpere ? 1024 : 0},
                                 {"maxSharedMemoryPerBlock", 48 * 1024},
                                 {"warpSize", 32},
                                 {"maxRegistersPerSM", 65536},
                                 {"regsPerBlock", 65536},
                                 {"maxCtasPerSM", 16},
                                 {"maxThreadsPerBlock", 1024},
                                 {"maxGridSize", {INT32_MAX, 65535, 65535}},
                                 {"maxBlockSize", {1024, 1024, 64}},
                                 {"l2CacheSize", 3 * kMiB},
                                 {"smClockRateKHz", 1'700'000},
                                 {"memClockRateKHz", 7'000'000},
                                 {"supportCoopLaunch", 1},
                                 {"isTccDriver", 0},
                                 {"pciDeviceId", 0},
                                 {"cudaDeviceId", 0},
                                 {"totalGlobalMem", 8 * kGiB},
                                 {"driverVer", 13000}};
    return card.dump();
  }

  friend std::ostream& operator<<(std::ostream& out, const Card& card) { return out << card.name; }
};

class CudnnEngines : public ::testing::TestWithParam<Card> {};

TEST_P(CudnnEngines, NoConvolutionFallsBackWholeOrInBands) {
  const std::vector<DeviceProfile> card = parse_hardware(GetParam().name);
  const Precisions precisions{{DType::F16, DType::F16}, {DType::F16, DType::F16}, {{"vae", kScaledFp16}}};
  const Graph whole =
      fused_for(build_pipeline(Sdxl(test::sdxl_config()), precisions, {.size = {1024, 1024}}, false), card, {});
  Graph in_bands = whole;
  const Bands three{{0, 1, 2}, {1, 1, 1}};
  split_rows(in_bands, {RowTiling{16 * kMiB, 4 * kGiB}, [&](const Op&) { return &three; }});

  std::set<std::tuple<Attributes, Shape, Shape>> seen;
  for (const Graph* graph : {&whole, &std::as_const(in_bands)}) {
    for (const Op& op : graph->ops) {
      if (op.kind != OpKind::Conv) continue;
      if (!seen.emplace(op.attributes, op.inputs[kInput].shape, op.inputs[kWeight].shape).second) continue;
      const std::string engine =
          cuda::Cudnn::first_engine(op, workspace_for(op, card[0].capabilities), GetParam().description());
      // Engine 0 takes any convolution, and uses no tensor cores.
      EXPECT_THAT(engine, ::testing::MatchesRegex("eng[1-9].*"))
          << to_string(op.inputs[kInput].shape) << " by " << to_string(op.inputs[kWeight].shape);
    }
  }
  EXPECT_GT(seen.size(), 100);
}

INSTANTIATE_TEST_SUITE_P(, CudnnEngines,
                         ::testing::Values(Card{"2080ti", 75, 68, 1024, 64}, Card{"3060", 86, 28, 1536, 99},
                                           Card{"4090", 89, 128, 1536, 99}, Card{"5090", 120, 170, 1536, 99}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
