// Matching a LoRA's keys to a model: the spellings, and the files that must be refused.
#include "weights/lora/lora.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "support/float_tensors.h"
#include "support/throws.h"
#include "weights/lora/names.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;

constexpr std::string_view kOut = "unet.mid_block.attentions.0.transformer_blocks.0.attn1.to_out.0";
constexpr std::string_view kKey = "unet.mid_block.attentions.0.transformer_blocks.0.attn2.to_k";
constexpr std::string_view kText = "text_encoder.text_model.encoder.layers.0.self_attn.q_proj";
constexpr std::string_view kText2 = "text_encoder_2.text_model.encoder.layers.0.self_attn.out_proj";

class LoraFile : public ::testing::Test {
 protected:
  LoraFile() {
    for (const std::string_view module : {kOut, kKey, kText, kText2, std::string_view("unet.proj")})
      model[formatted("{}.weight", module)].shape = {8, 6};
  }

  /// A sound LoRA of rank 2 for one module, with `changes` in place of its own tensors.
  static test::FloatTensors pair(std::string_view module, test::FloatTensors changes = {}) {
    changes.insert(
        {{formatted("{}.lora_down.weight", module), {{2, 6}}}, {formatted("{}.lora_up.weight", module), {{8, 2}}}});
    return changes;
  }

  Lora open(const test::FloatTensors& tensors, const std::string& config = "") {
    const std::string metadata = config.empty() ? "{}" : nlohmann::json{{"lora_adapter_metadata", config}}.dump();
    test::write_tensors(file, tensors, DType::F16, metadata);
    return {file, model};
  }

  static double gain(const Lora& lora) { return lora.patches().begin()->second.gain; }

  test::TempFolder folder;
  std::filesystem::path file = folder / "style.safetensors";
  TensorMap model;
};

TEST_F(LoraFile, KnowsEverySpelling) {
  const std::string out(kOut.substr(5));
  const std::string attention = out.substr(0, out.find(".to_out"));
  // In a key, # stands for "down" and "up", and @ for "A" and "B".
  const std::vector<std::pair<std::string_view, std::string>> spellings{
      {kOut, "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn1_to_out_0.lora_#.weight"},
      {kOut, "lora_unet_middle_block_1_transformer_blocks_0_attn1_to_out_0.lora_#.weight"},
      {kOut, "lycoris_mid_block_attentions_0_transformer_blocks_0_attn1_to_out_0.lora_#.weight"},
      {kOut, "diffusion_model.middle_block.1.transformer_blocks.0.attn1.to_out.0.lora_#.weight"},
      {kOut, attention + ".processor.to_out_lora.#.weight"},
      {kOut, "unet." + attention + ".processor.to_out_lora.#.weight"},
      {kOut, "unet." + out + ".lora.#.weight"},
      {kOut, "unet." + out + ".lora_@.weight"},
      {kOut, out + ".lora_@.default.weight"},
      {kOut, "base_model.model." + out + ".lora_@.weight"},
      {kOut, "unet._orig_mod.base_model.model." + out + ".lora_@.alpha_2.weight"},
      {kText, "lora_te_text_model_encoder_layers_0_self_attn_q_proj.lora_#.weight"},
      {kText, "lora_te1_text_model_encoder_layers_0_self_attn_q_proj.lora_#.weight"},
      {kText, "text_encoder.encoder.layers.0.self_attn.q_proj.lora_@.weight"},
      {kText, "text_encoder.text_model.encoder.layers.0.self_attn.to_q_lora.#.weight"},
      {kText, "text_encoders.clip_l.transformer.text_model.encoder.layers.0.self_attn.q_proj.lora_#.weight"},
      {kText2, "lora_te2_text_model_encoder_layers_0_self_attn_out_proj.lora_#.weight"},
      {kText2, std::string(kText2) + ".lora_linear_layer.#.weight"},
      {kText2, "text_encoder_2.text_model.encoder.layers.0.self_attn.to_out_lora.#.weight"}};
  for (const auto& spelling : spellings) {
    const std::string& key = spelling.second;
    const size_t side = key.find_first_of("#@");
    const auto with = [&](const char* word, const char* letter) {
      return std::string(key).replace(side, 1, key[side] == '#' ? word : letter);
    };
    const Lora lora = open({{with("down", "A"), {{2, 6}}}, {with("up", "B"), {{8, 2}}}});
    EXPECT_THAT(lora.patches(), ElementsAre(Key(formatted("{}.weight", spelling.first)))) << key;
    EXPECT_THAT(lora.unmatched(), IsEmpty()) << key;
  }
}

TEST(LoraNames, KnowEveryKeyOfRealLycorisFiles) {
  const auto keys = test::outside_file("tensors/lycoris-names.json");
  const auto unet = test::outside_file("tensors/sdxl-diffusers-unet.yaml");
  if (!keys || !unet) GTEST_SKIP() << "TANDEM_TEST_DATA is not set";
  TensorMap model;
  std::istringstream lines(test::read_file(*unet));
  for (std::string line; std::getline(lines, line);) model[formatted("unet.{}", trim(line.substr(0, line.find(':'))))];
  for (const auto& [encoder, layers] : {std::pair("text_encoder", 12), std::pair("text_encoder_2", 32)}) {
    for (int layer = 0; layer < layers; ++layer) {
      for (const char* module :
           {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj", "mlp.fc1", "mlp.fc2"})
        model[formatted("{}.text_model.encoder.layers.{}.{}.weight", encoder, layer, module)];
    }
  }
  const LoraTargets targets(model);
  std::map<std::string, std::string> spellings;
  for (const std::string key : nlohmann::json::parse(test::read_file(*keys))) {
    if (key.ends_with(".oft_diag")) {
      ASSERT_EQ(unsupported_algorithm(key), "OFT");
      continue;
    }
    const auto split = split_lora_key(key);
    ASSERT_TRUE(split) << key;
    // Only the LoHa and the LoKr are for SDXL.
    if (!split->part.starts_with("hada_") && !split->part.starts_with("lokr_")) continue;
    const auto match = targets.find(split->module);
    ASSERT_TRUE(match) << key;
    ASSERT_EQ(spellings.try_emplace(match->target.modules.at(0), split->module).first->second, split->module);
  }
  EXPECT_EQ(spellings.size(), 1052);
}

TEST_F(LoraFile, WarnsOfOtherKeysWithoutEffect) {
  const Lora lora = open(pair("lora_unet_proj", pair("lora_te1_gone", {{"step", {{1}}}})));
  EXPECT_THAT(lora.patches(), ElementsAre(Key("unet.proj.weight")));
  EXPECT_THAT(lora.warning(), HasSubstr("style.safetensors: 3 of its 5 keys match nothing"));
  EXPECT_THAT(lora.warning(), HasSubstr("'lora_te1_gone.lora_down.weight'"));
}

TEST_F(LoraFile, IsNeverAppliedToAPartOfTheUnet) {
  EXPECT_THROWS(InputError, open(pair("lora_unet_proj", pair("lora_unet_gone"))), "2 of its keys for the UNet");
  EXPECT_THROWS(InputError, open(pair("lora_unet_proj", {{"lora_unet_proj.diff_b", {{8}}}})), "for the UNet");
}

TEST_F(LoraFile, TakesAModuleOnceThatIsUnderBothNamings) {
  const Lora lora = open(pair(kKey, pair("lora_unet_middle_block_1_transformer_blocks_0_attn2_to_k")));
  EXPECT_EQ(lora.patches().size(), 1);
  EXPECT_THAT(lora.unmatched(), ElementsAre(HasSubstr("middle_block"), HasSubstr("middle_block")));
}

TEST_F(LoraFile, ReadsAlphaHoweverItIsKept) {
  EXPECT_EQ(gain(open(pair("proj"))), 1);
  EXPECT_EQ(gain(open(pair("proj", {{"proj.alpha", {{}, {1}}}}))), 0.5);
  EXPECT_EQ(gain(open(pair("proj", {{"proj.lora_down.weight.alpha", {{1}, {8}}}}))), 4);
  EXPECT_EQ(gain(open(pair("proj"), R"({"lora_alpha": 6})")), 3);
  EXPECT_EQ(gain(open(pair("proj"), R"({"text_encoder.lora_alpha": 6})")), 1);
  EXPECT_EQ(gain(open(pair("proj"), R"({"lora_alpha": 6, "alpha_pattern": {"roj": 1, "^pro?j": 4}})")), 2);
  EXPECT_EQ(gain(open({{"proj.lokr_w1", {{2, 2}}}, {"proj.lokr_w2", {{4, 3}}}, {"proj.alpha", {{}, {1e9}}}})), 1);

  std::string data(64, '\0');
  data[0] = 16;
  test::write_file(file,
                   test::safetensors_bytes(R"({"proj.alpha": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]},
      "proj.lora_down.weight": {"dtype": "F16", "shape": [2, 6], "data_offsets": [8, 32]},
      "proj.lora_up.weight": {"dtype": "F16", "shape": [8, 2], "data_offsets": [32, 64]}})",
                                           data));
  EXPECT_EQ(gain(Lora(file, model)), 8);
}

TEST_F(LoraFile, RefusesWhatItCannotApplyWhole) {
  const std::string key(kKey);
  const std::vector<std::pair<test::FloatTensors, std::string>> files{
      {{}, "holds no tensors"},
      {{{"clip_l", {{2, 6}}}}, "none of its 1 keys, such as 'clip_l', matches"},
      {{{"proj.alpha", {{1}}}}, "none of its 1 keys"},
      {pair(kText, pair("lora_unet_down_blocks_0_attentions_0_proj_in")), "for SD 1.5 or SD 2"},
      {pair(kText, pair("lora_unet_double_blocks_0_img_attn_qkv")), "for Flux"},
      {pair("transformer.single_transformer_blocks.0.attn.to_k"), "for FLUX.1"},
      {pair(kKey, {{key + ".lora_down.weight", {{2, 768}}}}), "made for SD 1.5"},
      {pair("proj", {{"lora_unet_proj.oft_blocks", {{2, 4, 4}}}}), "it uses OFT"},
      {{{"lora_unet_proj.on_input", {{1}}}}, "it uses IA3"},
      {pair("proj", {{"proj.lora_up.weight", {{9, 2}}}}),
       "unet.proj.weight is [9, 6], but the model's tensor is [8, 6]"},
      {pair("proj", {{"proj.lora_up.weight", {{8, 3}}}}), "cannot be multiplied"},
      {pair("proj", {{"proj.lora_mid.weight", {{2}}}}), "around a lora_mid of [2]"},
      {pair("proj", {{"proj.lora_up.weight", {{8, 0}}}}), "has the shape [8, 0]"},
      {{{"proj.lora_up.weight", {{8, 4097}}}, {"proj.lora_down.weight", {{4097, 6}}}}, "has rank 4097"},
      {{{"proj.lora_up.weight", {{8, 2}}}}, "unet.proj has no lora_down"},
      {{{"proj.hada_w1_a", {{8, 2}}}, {"proj.hada_w1_b", {{2, 6}}}}, "has no hada_w2_a"},
      {{{"proj.lokr_w1", {{2, 2}}}, {"proj.lokr_w2", {{4, 4}}}}, "is [8, 8]"},
      {pair("proj", {{"proj.dora_scale", {{7, 1}}}}), "fits neither axis"},
      {pair("proj", {{"proj.alpha", {{}, {1e9}}}}), "must be one finite number"},
      {pair("proj", {{"proj.lora_A.other.weight", {{2, 6}}}}), "save each adapter to a file of its own"}};
  for (const auto& each : files) EXPECT_THROWS(InputError, open(each.first), each.second);

  EXPECT_THROWS(InputError, open(pair("proj"), "{"), "lora_adapter_metadata");
  EXPECT_THROWS(InputError, open(pair("proj"), R"({"unet.lora_alpha": "8"})"), "must be a number");
  EXPECT_THROWS(InputError, open(pair("proj"), R"({"lora_alpha": 1, "alpha_pattern": {"[": 1}})"),
                "regular expression");
}

}  // namespace
}  // namespace tandem
