#include "plan/device_map.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "plan/known_cards.h"
#include "support/sdxl.h"
#include "support/throws.h"

namespace tandem {
namespace {

constexpr std::array kGroup = {0, 1, 2};

class DeviceMaps : public ::testing::Test {
 protected:
  Site site(std::string_view map, std::string_view path) const {
    const auto module = std::ranges::find(*graph.modules, path, &Module::path) - graph.modules->begin();
    return DeviceMap::parse(map, "map").place(graph, kGroup).modules.at(module);
  }

  const Graph graph = test::sdxl_graph({256, 256}, false);
};

TEST_F(DeviceMaps, TheLongestDottedPrefixWins) {
  constexpr std::string_view kMap =
      R"({"": 0, "up_blocks": 1, "unet.up_blocks.1": "cuda:2", "unet.conv_in.weight": 2})";
  EXPECT_EQ(site(kMap, "unet.conv_out").device, 0);
  EXPECT_EQ(site(kMap, "unet.conv_in").device, 2);
  EXPECT_EQ(site(kMap, "unet.up_blocks.0.resnets.0.conv1").device, 1);
  EXPECT_EQ(site(kMap, "unet.up_blocks.1.resnets.0.conv1").device, 2);
  EXPECT_EQ(site(kMap, "vae.decoder.up_blocks.0.resnets.0.conv1").device, 0);
}

TEST_F(DeviceMaps, APrefixEndsAtADot) {
  constexpr std::string_view kMap = R"({"": 0, "text_model.encoder.layers.1": 1, "text_encoder": 2})";
  EXPECT_EQ(site(kMap, "text_encoder.text_model.encoder.layers.1.mlp.fc1").device, 1);
  EXPECT_EQ(site(kMap, "text_encoder.text_model.encoder.layers.10.mlp.fc1").device, 2);
  EXPECT_EQ(site(kMap, "text_encoder_2.text_model.encoder.layers.10.mlp.fc1").device, 0);
}

TEST_F(DeviceMaps, WhatIsLeftOutGoesBesideItsNeighbours) {
  constexpr std::string_view kMap = R"({"down_blocks": 1, "up_blocks": 2, "mid_block": "cpu", "text_encoder": 0})";
  EXPECT_EQ(site(kMap, "unet.conv_in").device, 1);
  EXPECT_EQ(site(kMap, "unet.conv_out").device, 2);
  EXPECT_EQ(site(kMap, "unet.mid_block.resnets.0.conv1"), (Site{1, WeightTier::Host}));
  EXPECT_EQ(site(kMap, "vae.decoder.conv_in").device, 2);
}

TEST_F(DeviceMaps, ReadPythonAsPeopleWriteIt) {
  EXPECT_EQ(site("\xef\xbb\xbf"
                 "device_map = {\r\n 'unet': 'CUDA:1',  # it's large\r\n 'vae': 0,\r\n}\r\n",
                 "unet.conv_in")
                .device,
            1);
}

TEST_F(DeviceMaps, NameWhatIsWrong) {
  const std::vector<std::string> names = {"unet.mid_block.resnets.0.conv1.weight", "vae.encoder.conv_in.weight"};
  EXPECT_NO_THROW(DeviceMap::parse(R"({"encoder": 0})", "map").check_keys(names));
  EXPECT_THROWS(InputError, DeviceMap::parse(R"({"mid_blocks": 0})", "map").check_keys(names),
                "did you mean 'mid_block'?");
  EXPECT_THROWS(InputError, DeviceMap::parse(R"({"unet": "gpu"})", "map"), "'unet' goes to 'gpu'");
  EXPECT_THROWS(InputError, DeviceMap::parse(R"({"unet": 1.5})", "map"), "'1.5'");
  EXPECT_THROWS(InputError, DeviceMap::parse(R"({"unet": 3})", "map").devices(kGroup), "device 3");
}

TEST_F(DeviceMaps, MayNameTheWeightlessModulesThatAccelerateLists) {
  std::vector<std::string> names;
  for (const Module& module : *graph.modules) names.push_back(module.path);
  constexpr std::string_view kMap = R"({"conv_act": 0, "unet.time_proj": 0, "add_time_proj": 0})";
  EXPECT_NO_THROW(DeviceMap::parse(kMap, "map").check_keys(names));
}

TEST_F(DeviceMaps, ADescriptionGivesTheSamePlacementAgain) {
  const Placement placement = interleave(graph, parse_hardware("8GiB")[0].rates, {{1, 2, 1}, 5});
  std::string text;
  for (const auto& [path, target] : DeviceMap::describe(graph, placement, kGroup))
    text += formatted("'{}': {},", path, target.id);
  const Placement again = DeviceMap::parse("{" + text + "}", "map").place(graph, kGroup);
  for (const Op& op : graph.ops) ASSERT_EQ(again.site_of(op), placement.site_of(op)) << graph.path(op);
}

}  // namespace
}  // namespace tandem
