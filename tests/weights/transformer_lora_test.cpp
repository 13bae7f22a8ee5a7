// LoRAs for FLUX.1, klein and Z-Image: what they do to the weights, against diffusers, and those that must be refused.
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "support/float_tensors.h"
#include "support/throws.h"
#include "weights/checkpoint/checkpoint.h"
#include "weights/lora/merge.h"

namespace tandem {
namespace {
namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::Key;

TensorMap model_named(const std::string& name) {
  return Checkpoint::open({test::data_file("families/" + name)}).tensors();
}

fs::path lora_named(const std::string& name) { return test::data_file("family_loras/" + name + ".safetensors"); }

/// The change to a tensor between two fixed vectors, as tools/references/family_loras.py measures it.
double probe(const StoredTensor& base, const std::vector<ScaledPatch>& patches) {
  const int64_t rows = base.shape[0];
  const int64_t columns = base.elements() / rows;
  std::vector<float> before(base.elements());
  base.read(0, base.elements(), DType::F32, before.data());
  std::vector<double> vector(std::max(rows, columns));
  for (size_t i = 0; i < vector.size(); ++i) vector[i] = std::cos(static_cast<double>(i * i));
  double sum = 0;
  const auto add = [&](int64_t first_row, std::span<const float> values) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      sum += vector[first_row + i / columns] * (values[i] - before[first_row * columns + i]) * vector[i % columns];
    }
  };
  const LoraMerge merge(base, patches);
  merge.make(0, rows / 3, add);
  merge.make(rows / 3, rows - rows / 3, add);
  return sum;
}

TEST(TransformerLoras, ChangeTheWeightsAsDiffusersDoes) {
  const auto cases = nlohmann::json::parse(test::read_file(test::data_file("family_loras/changes.json")));
  ASSERT_FALSE(cases.empty());
  for (const auto& [name, changes] : cases.items()) {
    SCOPED_TRACE(name);
    const auto model = std::make_shared<const TensorMap>(model_named(name.substr(0, name.find('/'))));
    EXPECT_NO_THROW(check_lora(read_tensor_file(lora_named(name)), name));
    const auto lora = std::make_shared<const Lora>(lora_named(name), *model);
    EXPECT_EQ(lora->warning(), "");
    EXPECT_EQ(lora->patches().size(), changes.size());
    WeightSet weights(model, name);
    weights.add(lora, {0.75, 0.75});
    for (const auto& [tensor, expected] : changes.items()) {
      // Each is the sum of up to a million terms that were rounded to fp32, and is about 10.
      EXPECT_NEAR(probe(model->at(tensor), weights.patches(tensor)), expected.get<double>(), 1e-3) << tensor;
    }
  }
}

class TransformerLora : public testing::Test {
 protected:
  static test::FloatTensors pair(const std::string& module, int64_t rows, int64_t columns,
                                 test::FloatTensors more = {}) {
    more.insert({{module + ".lora_A.weight", {{2, columns}}}, {module + ".lora_B.weight", {{rows, 2}}}});
    return more;
  }

  Lora open(const TensorMap& model, const test::FloatTensors& tensors, const std::string& metadata = "{}") const {
    test::write_tensors(temp / "lora", tensors, DType::F16, metadata);
    return {temp / "lora", model};
  }

  test::TempFolder temp;
  const TensorMap flux = model_named("flux-dev");
  const TensorMap klein = model_named("klein");
  const TensorMap z_image = model_named("z-image-turbo");
};

TEST_F(TransformerLora, KnowsEachPrefix) {
  for (const char* module :
       {"transformer_blocks.0.attn.to_out.0", "base_model.model.transformer_blocks.0.attn.to_out.0",
        "lycoris_transformer_blocks_0_attn_to_out_0", "base_model.model.double_blocks.0.img_attn.proj",
        "model.diffusion_model.double_blocks.0.img_attn.proj"}) {
    EXPECT_THAT(open(flux, pair(module, 256, 256)).patches(),
                ElementsAre(Key("transformer.transformer_blocks.0.attn.to_out.0.weight")))
        << module;
  }
  for (const char* module :
       {"lora_te2_encoder_block_1_layer_0_SelfAttention_k", "lora_te3_encoder_block_1_layer_0_SelfAttention_k",
        "text_encoder_2.encoder.block.1.layer.0.SelfAttention.k",
        "text_encoders.t5xxl.transformer.encoder.block.1.layer.0.SelfAttention.k"}) {
    EXPECT_THAT(open(flux, pair(module, 128, 64)).patches(),
                ElementsAre(Key("text_encoder_2.encoder.block.1.layer.0.SelfAttention.k.weight")))
        << module;
  }
  for (const char* module :
       {"lora_te_layers_2_mlp_up_proj", "lora_te1_model_layers_2_mlp_up_proj", "text_encoder.layers.2.mlp.up_proj",
        "text_encoders.qwen3_4b.transformer.model.layers.2.mlp.up_proj"}) {
    EXPECT_THAT(open(z_image, pair(module, 128, 64)).patches(),
                ElementsAre(Key("text_encoder.model.layers.2.mlp.up_proj.weight")))
        << module;
  }
}

TEST_F(TransformerLora, TakesAlphaFromDiffusersMetadata) {
  const Lora lora = open(klein, pair("transformer.proj_out", 128, 256),
                         R"({"lora_adapter_metadata": "{\"transformer.lora_alpha\": 6}"})");
  EXPECT_EQ(lora.patches().at("transformer.proj_out.weight").gain, 3);
}

TEST_F(TransformerLora, PiecesOfOneChangeDiffer) {
  const Lora lora = open(z_image, pair("lora_unet_layers_0_attention_qkv", 1152, 384));
  const std::string attention = "transformer.layers.0.attention.";
  EXPECT_NE(lora.patches().at(attention + "to_q.weight").identity(),
            lora.patches().at(attention + "to_k.weight").identity());
}

TEST_F(TransformerLora, TakesAModuleOnceThatIsBothFusedAndSplit) {
  test::FloatTensors tensors = pair("layers.0.attention.qkv", 1152, 384, pair("layers.0.attention.to.q", 384, 384));
  EXPECT_THROWS(InputError, open(z_image, tensors), "both alone and in a fused matrix");
  tensors = pair("layers.0.attention.to.k", 384, 384, pair("layers.0.attention.to.v", 384, 384, tensors));
  const Lora lora = open(z_image, tensors);
  EXPECT_EQ(lora.patches().size(), 3);
  EXPECT_THAT(lora.unmatched(), ElementsAre(testing::HasSubstr("qkv"), testing::HasSubstr("qkv")));
}

TEST_F(TransformerLora, OneForDevServesSchnell) {
  EXPECT_THAT(Lora(lora_named("flux-dev/ends"), model_named("flux-schnell")).warning(),
              testing::HasSubstr("guidance_in"));
}

TEST_F(TransformerLora, MergesOntoAQuantisedTensorsValues) {
  for (const auto& [file, name] : {std::pair("blocks.gguf", "filter"), {"described.safetensors", "convrot.weight"}}) {
    const fs::path path = test::data_file("quantised") / file;
    const StoredTensor base = read_tensor_file(path).tensors.at(name);
    const StoredTensor values =
        read_tensor_file(fs::path(path).replace_extension(".values.safetensors")).tensors.at(name);
    test::FloatTensors dora = pair("x", base.shape[0], base.elements() / base.shape[0]);
    dora["x.dora_scale"].shape = {base.shape[0], 1};
    const Lora lora = open({{"unet.x.weight", base}}, dora);
    const ScaledPatch patch{std::make_shared<const LoraPatch>(lora.patches().at("unet.x.weight"))};
    EXPECT_NEAR(probe(base, {patch}), probe(values, {patch}), 1e-4) << file;
  }
}

TEST_F(TransformerLora, AnotherFamilysIsRefusedAsSuch) {
  const TensorMap sdxl = Checkpoint::open({test::miniature_folder()}).tensors();
  EXPECT_THROWS(InputError, Lora(lora_named("flux-dev/kohya"), sdxl), "it is a LoRA for FLUX.1, going by");
  EXPECT_THROWS(InputError, Lora(lora_named("z-image-turbo/peft"), sdxl), "it is a LoRA for Z-Image");
  EXPECT_THROWS(InputError, Lora(lora_named("z-image-turbo/kohya"), klein), "use one made for FLUX.2 klein");
  EXPECT_THROWS(InputError, Lora(lora_named("flux-dev/kohya"), klein), "it is a LoRA for FLUX.1");
  EXPECT_THROWS(InputError, Lora(lora_named("klein/kohya"), flux), "it is a LoRA for FLUX.2");
  EXPECT_THROWS(InputError, Lora(lora_named("klein/peft"), z_image), "it is a LoRA for FLUX.2");
  EXPECT_THROWS(InputError, open(flux, pair("lora_unet_input_blocks_4_1_proj_in", 8, 8)), "it is a LoRA for SDXL");
  EXPECT_THROWS(InputError, open(flux, pair("transformer_blocks.0.img_mlp.net.2", 8, 8)),
                "it is a LoRA for Qwen-Image");
  EXPECT_THROWS(InputError, check_lora(read_tensor_file(temp / "lora"), "lora"), "it is a LoRA for Qwen-Image");
}

TEST_F(TransformerLora, RefusesWhatItCannotApplyWhole) {
  const test::FloatTensors sound = pair("transformer_blocks.0.attn.to_q", 256, 256);
  EXPECT_THROWS(InputError, open(flux, pair("transformer_blocks.59.attn.to_q", 256, 256, sound)),
                "2 of its keys for the transformer");
  EXPECT_THROWS(InputError, open(flux, pair("img_in", 256, 128, sound)), "made for FLUX.1 Canny or Depth");
  EXPECT_THROWS(InputError, open(klein, pair("double_blocks.0.img_attn.qkv", 1536, 512)),
                "the model's tensor is [768, 256]");
  EXPECT_THROWS(InputError, open(flux, pair("lora_te3_shared", 32128, 64, sound)), "changes an embedding table of T5");
  EXPECT_THROWS(InputError, open(klein, {{"text_encoder.model.embed_tokens.lora_embedding_A", {{2, 8}}}}),
                "changes an embedding table of Qwen3");
}

}  // namespace
}  // namespace tandem
