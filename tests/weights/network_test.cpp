#include "weights/adapters/component.h"

#include "base/error.h"
#include "formats/mock_hub.h"
#include "support/throws.h"
#include "weights/hollow_files.h"

namespace tandem {
namespace {
namespace fs = std::filesystem;
using nlohmann::json;
using test::moved;
using test::Shapes;
using test::shapes_of;
using test::with;
using test::without;
using testing::ElementsAre;
using testing::IsEmpty;

class Networks : public testing::Test {
 protected:
  CheckpointOptions lone(const Shapes& shapes) const {
    return {.model = test::write_hollow(temp / "lone.safetensors", shapes)};
  }

  /// Some keys of a network's config, as a list.
  static std::string values(const Component& network, std::initializer_list<const char*> keys) {
    json config = json::parse(network.config_json);
    json list = json::array();
    for (const char* key : keys) list.push_back(config[key]);
    return list.dump();
  }

  test::MockHub hub;
  test::TempFolder temp;
  const Shapes checkpoint = test::listed_shapes("checkpoint.txt");
  const Shapes control = test::listed_shapes("controlnet.txt", /*renamed=*/true);
  const Shapes vision = {{"vision_model.embeddings.class_embedding", {1280}},
                         {"vision_model.embeddings.patch_embedding.weight", {1280, 3, 14, 14}},
                         {"vision_model.embeddings.position_embedding.weight", {257, 1280}},
                         {"vision_model.encoder.layers.0.mlp.fc1.weight", {5120, 1280}},
                         {"vision_model.encoder.layers.1.mlp.fc1.weight", {5120, 1280}},
                         {"visual_projection.weight", {1024, 1280}}};
};

TEST_F(Networks, AVaeIsTheSameInEveryNaming) {
  const Checkpoint whole = Checkpoint::open(lone(checkpoint));
  const Shapes expected = moved(shapes_of(whole.tensors()), "vae.");
  EXPECT_THAT(expected.at("encoder.mid_block.attentions.0.to_q.weight"), ElementsAre(96, 96));
  for (const Shapes& shapes :
       {checkpoint, with(moved(checkpoint, "first_stage_model."), {{"loss.logvar", {}}}), expected}) {
    const Component vae = open_vae(lone(shapes));
    EXPECT_EQ(shapes_of(vae.tensors), expected);
    EXPECT_EQ(values(vae, {"block_out_channels", "layers_per_block", "scaling_factor"}), "[[32,32,64,96],1,0.13025]");
  }
  EXPECT_THROWS(InputError, open_vae(lone(with(expected, {{"decoder.conv_in.weight", {96, 16, 3, 3}}}))),
                "a VAE with 16 latent channels");
  EXPECT_THROWS(InputError, open_vae(lone({{"decoder.layers.0.weight", {1}}})), "TAESD");
}

TEST_F(Networks, AVaeInAFolderKeepsItsConfig) {
  const fs::path pipeline = test::data_file("second");
  for (const fs::path& path : {pipeline, pipeline / "vae", pipeline / "vae/diffusion_pytorch_model.safetensors"}) {
    const Component vae = open_vae({.model = path});
    EXPECT_EQ(vae.config().number("scaling_factor", 0), 0.5);
    TensorMap model = {{"unet.w", {}}, {"vae.old", {}}};
    add_prefixed(model, "vae", vae);
    EXPECT_EQ(model.size(), vae.tensors.size() + 1);
    EXPECT_TRUE(model.contains("vae.decoder.conv_in.weight"));
  }
  EXPECT_THROWS(InputError, open_vae({.model = pipeline / "unet"}), "--vae takes an AutoencoderKL");
  EXPECT_THROWS(InputError, open_vae({.model = temp.path()}), "has no config.json");
  EXPECT_THROWS(InputError, open_vae({.model = "vae/gone.pt"}), "--vae 'vae/gone.pt': No such file");
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Networks, AControlNetsNamesAreDiffusers) {
  const Shapes ldm = test::listed_shapes("controlnet.txt");
  const Shapes extra = {{"task_embedding", {6, 32}}};
  for (const Shapes& shapes : {with(ldm, moved(extra, "", "control_model.")), with(moved(ldm, "control_model."), extra),
                               with(control, extra)}) {
    const Component network = open_controlnet(lone(shapes));
    EXPECT_EQ(shapes_of(network.tensors), with(control, extra));
    EXPECT_EQ(values(network, {"attention_head_dim", "block_out_channels", "conditioning_embedding_out_channels",
                               "cross_attention_dim", "layers_per_block", "transformer_layers_per_block"}),
              "[[1,1,2],[32,64,128],[8,16,24,40],192,1,[1,1,2]]");
  }
  const TensorMap ours = open_controlnet(lone(ldm)).tensors;
  const TensorMap stored = read_tensor_file(temp / "lone.safetensors").tensors;
  std::ifstream list(test::data_file("single_file/controlnet.txt"));
  for (std::string name, shape, theirs; list >> name >> shape >> theirs;) {
    EXPECT_EQ(ours.at(theirs).offset, stored.at(name).offset) << name;
  }
}

TEST_F(Networks, SmallControlNetsHaveLittleAttention) {
  const auto attention = [&](const Shapes& shapes) {
    return values(open_controlnet(lone(shapes)),
                  {"down_block_types", "transformer_layers_per_block", "mid_block_type"});
  };
  const Shapes small = without(without(control, "down_blocks.1.attentions"), "down_blocks.2.attentions");
  const std::string plain = R"([["DownBlock2D","DownBlock2D","DownBlock2D"],)";
  EXPECT_EQ(attention(without(small, "transformer_blocks")), plain + "[1,1,0],null]");
  EXPECT_EQ(attention(without(without(small, "attentions"), "mid_block.resnets.1")),
            plain + R"([1,1,1],"UNetMidBlock2D"])");
  EXPECT_EQ(attention(without(control, "down_blocks.1.attentions.0.transformer_blocks")),
            R"([["DownBlock2D","CrossAttnDownBlock2D","CrossAttnDownBlock2D"],[1,0,2],null])");
}

TEST_F(Networks, OtherControlsAreNamed) {
  const Shapes key = {{"down_blocks.0.attentions.0.transformer_blocks.0.attn2.to_k.weight", {32, 768}}};
  EXPECT_THROWS(InputError, open_controlnet(lone(with(without(control, "add_embedding"), key))),
                "Stable Diffusion 1.x");
  EXPECT_THROWS(InputError, open_controlnet(lone(with(control, {{"lora_controlnet", {0}}}))), "a Control-LoRA");
  EXPECT_THROWS(InputError, open_controlnet(lone({{"lllite_unet_input_blocks_4.down.0.weight", {1}}})), "LLLite");
  EXPECT_THROWS(InputError, open_controlnet(lone({{"adapter.body.0.resnets.0.block1.weight", {1}}})), "a T2I-Adapter");
  EXPECT_THROWS(InputError, open_controlnet(lone(checkpoint)), "give it with --model");
}

TEST_F(Networks, TheHubGivesWeightsOnlyWhereTheyAreNeededAndWillDo) {
  const std::string weights = "diffusion_pytorch_model.fp16.safetensors";
  const std::string name(test::MockHub::kName);
  hub->files = {{"config.json", R"({"_class_name": "ControlNetModel", "cross_attention_dim": 768})"},
                {weights, test::read_file(lone(without(control, "transformer_blocks")).model)},
                {"diffusion_pytorch_model.bin", "unwanted"}};
  EXPECT_THROWS(InputError, open_controlnet({.model = name}), "is of a ControlNet for Stable Diffusion 1.x or 2.x");
  EXPECT_THAT(hub.take_downloads(), ElementsAre("config.json"));

  hub->commit = std::string(40, 'b');
  hub->files["config.json"] = R"({"addition_embed_type": "text_time"})";
  EXPECT_THAT(open_controlnet({.model = name, .need_weights = false}).tensors, IsEmpty());
  EXPECT_THAT(hub.take_downloads(), ElementsAre("config.json"));
  EXPECT_TRUE(open_controlnet({.model = name}).tensors.contains("controlnet_mid_block.weight"));
  EXPECT_THAT(hub.take_downloads(), ElementsAre(weights));
}

TEST_F(Networks, AnImageEncoderMayBeAloneOrInAWholeClip) {
  EXPECT_EQ(values(open_image_encoder(lone(vision)),
                   {"hidden_act", "hidden_size", "image_size", "intermediate_size", "num_attention_heads",
                    "num_hidden_layers", "patch_size", "projection_dim"}),
            R"(["gelu",1280,224,5120,16,2,14,1024])");
  test::write_hollow(temp / "model.safetensors", with(vision, {{"text_model.embeddings.w", {1}}, {"logit_scale", {}}}));
  test::write_file(temp / "config.json", R"({"model_type": "clip", "projection_dim": 1024, "hidden_size": 1,
                                             "vision_config": {"hidden_size": 1280, "projection_dim": 512}})");
  const Component encoder = open_image_encoder({.model = temp.path()});
  EXPECT_EQ(values(encoder, {"hidden_size", "projection_dim"}), "[1280,1024]");
  EXPECT_EQ(shapes_of(encoder.tensors), vision);
}

class IpAdapters : public Networks {
 protected:
  IpAdapters() {
    // The small UNet's cross-attentions: 2 and 4 on the way down, 6 and 3 on the way up, and 2 in the middle.
    for (int i = 0; i < 17; ++i) {
      for (const char* part : {"k", "v"}) {
        layers[formatted("ip_adapter.{}.to_{}_ip.weight", 2 * i + 1, part)] = {i < 2 || i / 3 == 4 ? 64 : 128, 192};
      }
    }
    plain = with(layers, {{"image_proj.proj.weight", {768, 1024}}, {"image_proj.norm.weight", {192}}});
  }

  Component open(const Shapes& shapes) const { return open_ip_adapter(test::write_hollow(temp / "adapter", shapes)); }

  Shapes layers, plain;
};

TEST_F(IpAdapters, TheirConfigsAreInferred) {
  EXPECT_EQ(open(plain).config_json, R"({"context_width":192,"embedding_width":1024,"kind":"linear","tokens":4})");
  const Component plus = open(with(layers, {{"image_proj.latents", {1, 16, 96}},
                                            {"image_proj.proj_in.weight", {96, 512}},
                                            {"image_proj.proj_out.weight", {192, 96}},
                                            {"image_proj.layers.0.0.to_q.weight", {128, 96}},
                                            {"image_proj.layers.0.1.1.weight", {384, 96}},
                                            {"image_proj.layers.1.0.to_q.weight", {128, 96}}}));
  EXPECT_EQ(plus.config_json, R"({"context_width":192,"depth":2,"embedding_width":512,"heads":2,"kind":"resampler",)"
                              R"("mlp_width":384,"tokens":16,"width":96})");
  EXPECT_THROWS(InputError, open(with(layers, {{"image_proj.proj.0.weight", {1, 1}}})), "FaceID");
  EXPECT_THROWS(InputError, open(with(plain, {{"ip_adapter.1.to_k_ip.weight", {320, 768}}})), "Stable Diffusion 1.x");
}

TEST_F(IpAdapters, MountDownThenUpThenInTheMiddle) {
  const Component adapter = open(plain);
  TensorMap model = Checkpoint::open(lone(checkpoint)).tensors();
  const size_t before = model.size();
  add_ip_adapter(model, 0, adapter);
  add_ip_adapter(model, 1, adapter);
  EXPECT_EQ(model.size(), before + 2 * plain.size());
  for (const auto& [index, block] : std::map<int, std::string>{{1, "down_blocks.1.attentions.0.transformer_blocks.0"},
                                                               {11, "down_blocks.2.attentions.1.transformer_blocks.1"},
                                                               {13, "up_blocks.0.attentions.0.transformer_blocks.0"},
                                                               {33, "mid_block.attentions.0.transformer_blocks.1"}}) {
    EXPECT_EQ(model.at("unet." + block + ".attn2.processor.to_v_ip.1.weight").identity(),
              adapter.tensors.at(formatted("ip_adapter.{}.to_v_ip.weight", index)).identity());
  }
  TensorMap planned;
  add_ip_adapter(planned, 2, adapter);
  EXPECT_EQ(shapes_of(planned), moved(plain, "image_proj.", "image_proj.2."));

  EXPECT_THROWS(InputError, add_ip_adapter(model, 2, open(without(plain, ".33."))),
                "16 cross-attentions, and the model has 17");
  EXPECT_THROWS(InputError, add_ip_adapter(model, 2, open(with(plain, {{"ip_adapter.5.to_v_ip.weight", {64, 192}}}))),
                "is [64, 192], and the model needs [128, 192]");
  EXPECT_EQ(model.size(), before + 2 * plain.size());
}

TEST_F(Networks, AnEmbeddingHasVectorsForBothEncoders) {
  const auto read = [&](std::vector<float> data) {
    test::write_file(temp / "e", test::safetensors_bytes(
                                     R"({"clip_l": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]},
                                         "clip_g": {"dtype": "F32", "shape": [2, 2], "data_offsets": [8, 24]}})",
                                     {reinterpret_cast<const char*>(data.data()), 24}));
    return read_embedding(temp / "e");
  };
  const TextEmbedding embedding = read({1, 2, 3, 4, 5, 6});
  EXPECT_EQ(embedding.vectors, 2);
  EXPECT_THAT(embedding.values, ElementsAre(ElementsAre(1, 2), ElementsAre(3, 4, 5, 6)));
  EXPECT_THROWS(InputError, read({1, 2, 3, 4, 5, NAN}), "clip_g has values that are not finite");

  const auto hollow = [&](const Shapes& shapes) { return read_embedding(lone(shapes).model); };
  EXPECT_EQ(hollow({{"clip_l", {768}}, {"clip_g", {1280}}}).vectors, 1);
  EXPECT_THROWS(InputError, hollow({{"string_to_param.*", {3, 768}}}), "a text embedding for Stable Diffusion 1.x");
  EXPECT_THROWS(InputError, hollow({{"clip_g", {1, 1280}}}), "has no clip_l");
  EXPECT_THROWS(InputError, hollow({{"clip_l", {1, 768}}, {"clip_g", {2, 1280}}}), "they must be as many");
  EXPECT_THROWS(InputError, hollow({{"clip_l", {301, 768}}, {"clip_g", {301, 1280}}}), "expected 1 to 300 vectors");
}

}  // namespace
}  // namespace tandem
