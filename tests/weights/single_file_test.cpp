#include "base/error.h"
#include "support/throws.h"
#include "weights/adapters/component.h"
#include "weights/checkpoint/checkpoint.h"
#include "weights/checkpoint/names.h"
#include "weights/hollow_files.h"

namespace tandem {
namespace {
using nlohmann::json;
using test::moved;
using test::Shapes;
using test::with;
using test::without;
using testing::ElementsAre;

const std::string ldm = "model.diffusion_model.";

class SingleFiles : public testing::Test {
 protected:
  Checkpoint open(const Shapes& shapes, const std::map<std::string, std::string>& metadata = {}) const {
    return Checkpoint::open({.model = test::write_hollow(file, shapes, metadata)});
  }

  test::TempFolder temp;
  const std::filesystem::path file = temp / "my model v1.5.safetensors";
  const Shapes small = test::listed_shapes("checkpoint.txt");
};

TEST_F(SingleFiles, IsNamedAfterItsFile) {
  const Checkpoint checkpoint = open(small);
  EXPECT_EQ(checkpoint.name(), "my model v1.5");
  EXPECT_EQ(checkpoint.defaults_file(), temp / "my model v1.5.tandem.json");
  EXPECT_EQ(checkpoint.config("unet").source(), file);
  EXPECT_EQ(checkpoint.text("tokenizer/vocab.json"), std::nullopt);
  EXPECT_EQ(stored_types(checkpoint.tensors()).at("text_encoder_2"), DType::F16);
}

TEST_F(SingleFiles, MarkersAndMetadataSetTheScheduler) {
  const auto settings = [&](const Shapes& markers, const std::string& declared) {
    const json config =
        json::parse(open(with(small, markers), {{"modelspec.prediction_type", declared}}).config_text("scheduler"));
    return json{config["prediction_type"], config["rescale_betas_zero_snr"], config["timestep_spacing"]}.dump();
  };
  EXPECT_EQ(settings({}, "epsilon"), R"(["epsilon",false,"leading"])");
  EXPECT_EQ(settings({}, "v"), R"(["v_prediction",false,"leading"])");
  EXPECT_EQ(settings({{"v_pred", {0}}}, "epsilon"), R"(["v_prediction",false,"leading"])");
  EXPECT_EQ(settings({{"v_pred", {0}}, {"ztsnr", {0}}}, ""), R"(["v_prediction",true,"trailing"])");
}

TEST_F(SingleFiles, MayBeForInpaintingOrLackItsVae) {
  const Checkpoint checkpoint =
      open(with(without(small, "first_stage_model."), {{ldm + "input_blocks.0.0.weight", {32, 9, 3, 3}}}));
  EXPECT_EQ(checkpoint.config("unet").integer("in_channels", 0), 9);
  EXPECT_FALSE(checkpoint.has("vae"));
  EXPECT_THROWS(InputError, open_vae({.model = file}), "is a checkpoint without a VAE");
}

TEST_F(SingleFiles, TheRefinerHasTheSecondEncoderAlone) {
  const Shapes second = moved(test::shapes_of(open(small).tensors()), "text_encoder_2.");
  const Checkpoint refiner =
      open(with(without(small, "conditioner."), moved(small, "conditioner.embedders.1.", "conditioner.embedders.0.")));
  EXPECT_FALSE(refiner.has("text_encoder"));
  EXPECT_EQ(moved(test::shapes_of(refiner.tensors()), "text_encoder_2."), second);
  EXPECT_TRUE(refiner.config("model_index").flag("requires_aesthetics_score", false));
  EXPECT_FALSE(refiner.config("model_index").flag("force_zeros_for_empty_prompt", true));
}

TEST_F(SingleFiles, AProjectionIsTransposedUnlessItIsALayersWeight) {
  const std::string name = "conditioner.embedders.1.model.text_projection";
  const auto shape = [&](const Shapes& projection) {
    return open(with(without(small, name), projection)).tensors().at("text_encoder_2.text_projection.weight").shape;
  };
  EXPECT_THAT(shape({{name, {128, 40}}}), ElementsAre(40, 128));
  EXPECT_THAT(shape({{name + ".weight", {40, 128}}}), ElementsAre(40, 128));
}

TEST_F(SingleFiles, AnythingElseIsNamed) {
  const Shapes older = without(without(small, "label_emb"), "conditioner.");
  const std::string key = ldm + "input_blocks.1.1.transformer_blocks.0.attn2.to_k.weight";
  for (const auto& [shapes, text] : std::vector<std::pair<Shapes, std::string>>{
           {with(older, {{key, {32, 768}}}), "is a model of Stable Diffusion 1.x, and Tandem needs a model of SDXL, "},
           {with(older, {{key, {32, 1024}}}), "Stable Diffusion 2.x"},
           {{{ldm + "joint_blocks.0.x_block.attn.qkv.weight", {1}}}, "Stable Diffusion 3"},
           {{{"double_blocks.0.img_attn.qkv.weight", {1}}}, "Flux"},
           {with(small, {{"edm_mean", {4}}}), "Playground"},
           {with(small, {{"edm_vpred.sigma_max", {}}}), "CosXL"},
           {with(small, {{ldm + "gone.scale_weight", {}}}), "quantised with scales"},
           {without(small, "input_blocks.8.1.transformer_blocks.1."), "its down_blocks.2 lacks layers"},
           {without(small, "output_blocks.1.1.transformer_blocks.1."), "its up_blocks.0 lacks layers"},
           {without(small, "middle_block.1.transformer_blocks.1."), "SSD-1B"},
           {without(small, "conditioner."), "a bare UNet"},
           {without(small, "text_projection"), "has no tensor for 'text_projection.weight'"},
           {with(small, {{ldm + "out.2.weight", {}}}), "'conv_out.weight' cannot be []"},
           {with(small, {{ldm + "input_blocks.4.0.in_layers.2.weight", {96, 32, 3, 3}}}), "heads to be 64 wide"},
           {moved(small, "first_stage_model."), "give it with --vae"},
           {test::listed_shapes("controlnet.txt"), "give it with --controlnet"},
           {{{"lora_unet_input_blocks_4_1_proj_in.lora_down.weight", {1}}}, "give it with --lora"},
           {{}, "a file with no tensors"}}) {
    EXPECT_THROWS(InputError, open(shapes), text);
  }
}

TEST(LdmNames, NumberLayersInOneRun) {
  EXPECT_EQ(unet_name_from_ldm("input_blocks.10.0.in_layers.2.weight", 2), "down_blocks.3.resnets.0.conv1.weight");
  EXPECT_EQ(unet_name_from_ldm("output_blocks.2.1.conv.bias", 2), "up_blocks.0.upsamplers.0.conv.bias");
  EXPECT_EQ(unet_name_from_ldm("output_blocks_5_2_conv", 2, '_'), "up_blocks_1_upsamplers_0_conv");
  EXPECT_EQ(unet_name_from_ldm("input_blocks_4_1_proj_in", 1, '_'), "down_blocks_1_attentions_1_proj_in");
  for (const char* name :
       {"", "down_blocks.0.resnets.0.conv1", "out.20", "input_blocks.0.1.x", "input_blocks.99999.1"}) {
    EXPECT_EQ(unet_name_from_ldm(name, 2), std::nullopt) << name;
  }
}

/// The tensors of SDXL base's own file, against other programs' lists.
class RealSingleFile : public SingleFiles {
 protected:
  void SetUp() override {
    if (!test::outside_file("tensors")) GTEST_SKIP() << "TANDEM_TEST_DATA is not set";
    real = without(shapes_in("sdxl-single-file.yaml"), "edm_vpred");
    real.erase("v_pred");
    real.erase("ztsnr");
  }

  static json outside_json(const std::string& name) { return json::parse(test::read_file(*test::outside_file(name))); }

  /// From lines like "    name: {shape: [3, 4], dtype: float32}".
  static Shapes shapes_in(const std::string& list) {
    std::ifstream lines(*test::outside_file("tensors/" + list));
    Shapes shapes;
    for (std::string line; std::getline(lines, line);) {
      const size_t open = line.find('[');
      if (open == std::string::npos) continue;
      shapes[std::string(split(line, ':')[0])] = test::parse_shape(line.substr(open + 1, line.find(']') - open - 1));
    }
    return shapes;
  }

  static void expect_part_of(const std::string& inferred, const std::string& published) {
    const json ours = json::parse(inferred);
    const json theirs = outside_json(published);
    for (const auto& [key, value] : ours.items()) {
      EXPECT_EQ(value, theirs.value(key, json(false))) << published << ": " << key;
    }
  }

  Shapes real;
};

TEST_F(RealSingleFile, HasThePublishedConfigs) {
  const Checkpoint checkpoint = open(real);
  for (const std::string component : {"unet", "vae", "text_encoder", "text_encoder_2"}) {
    expect_part_of(checkpoint.config_text(component), "sdxl-base/" + component + "/config.json");
  }
  expect_part_of(checkpoint.config_text("scheduler"), "sdxl-base/scheduler/scheduler_config.json");
  expect_part_of(checkpoint.config_text("model_index"), "sdxl-base/model_index.json");
  expect_part_of(open(without(real, "text_model.encoder.layers.11.")).config_text("text_encoder"),
                 "sdxl-base/text_encoder/config.json");
  expect_part_of(open(with(real, {{ldm + "input_blocks.0.0.weight", {320, 9, 3, 3}}})).config_text("unet"),
                 "configs/inpainting-unet.json");
}

TEST_F(RealSingleFile, EveryTensorIsWhereAnotherConverterFindsIt) {
  TensorMap ours = open(real).tensors();
  const TensorMap stored = read_tensor_file(file).tensors;
  EXPECT_EQ(moved(test::shapes_of(ours), "unet."), shapes_in("sdxl-diffusers-unet.yaml"));

  const auto take = [&](const std::string& theirs) {
    const std::map<std::string, std::string> components = {
        {"te0", "text_encoder."}, {"te1", "text_encoder_2."}, {"unet", "unet."}, {"vae", "vae."}};
    const size_t end = theirs.find('_');
    const std::string name = components.at(theirs.substr(0, end)) + theirs.substr(end + 1);
    const int64_t offset = ours.at(name).offset;
    ours.erase(name);
    return offset;
  };
  const json map = outside_json("tensors/single-file-to-diffusers.json");
  for (const auto& [name, theirs] : map["ldm_diffusers_keymap"].items()) {
    EXPECT_EQ(take(theirs), stored.at(name).offset) << name;
  }
  for (const auto& [name, operation] : map["ldm_diffusers_operator_map"].items()) {
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(take(operation["cat"][i]), stored.at(name).offset + i * stored.at(name).bytes / 3) << name;
    }
  }
  EXPECT_THAT(ours, ElementsAre(testing::Key("text_encoder.text_model.embeddings.position_ids"),
                                testing::Key("text_encoder_2.text_projection.weight")));
}

TEST_F(RealSingleFile, ItsIpAdaptersMount) {
  TensorMap model = open(real).tensors();
  Shapes shapes = {{"image_proj.proj.weight", {8192, 1024}}, {"image_proj.norm.weight", {2048}}};
  const json names = outside_json("tensors/ip-adapter-names.json");
  for (const std::string name : names["ip-adapter_sdxl_vit-h"]) {
    // SDXL has 4 narrow cross-attentions, 20 and 30 wide ones, 6 narrow ones, and 10 wide ones in the middle.
    const int64_t place = parse_integer(split(name, '.')[1]).value_or(-2) / 2;
    if (place >= 0) shapes[name + ".weight"] = {place < 4 || (place >= 54 && place < 60) ? 640 : 1280, 2048};
  }
  const Component adapter = open_ip_adapter(test::write_hollow(temp / "adapter", shapes));
  add_ip_adapter(model, 0, adapter);
  EXPECT_EQ(model.at("unet.mid_block.attentions.0.transformer_blocks.9.attn2.processor.to_v_ip.0.weight").offset,
            adapter.tensors.at("ip_adapter.139.to_v_ip.weight").offset);
}

}  // namespace
}  // namespace tandem
