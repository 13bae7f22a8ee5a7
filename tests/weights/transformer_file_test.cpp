// FLUX.1, klein and Z-Image from folders and from single files, against where diffusers and llama.cpp find each tensor.
#include <set>

#include "base/error.h"
#include "support/float_tensors.h"
#include "support/throws.h"
#include "weights/adapters/component.h"
#include "weights/checkpoint/checkpoint.h"
#include "weights/checkpoint/distillation.h"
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

struct Listed {
  std::string theirs;
  std::vector<int64_t> shape;
  std::string ours;
  int64_t first_row;
};

std::vector<Listed> read_list(const std::string& name) {
  std::ifstream lines(test::data_file("family_files/" + name + ".txt"));
  std::vector<Listed> list;
  std::string shape;
  for (Listed each; lines >> each.theirs >> shape >> each.ours >> each.first_row; list.push_back(each)) {
    each.shape = test::parse_shape(shape);
  }
  return list;
}

Shapes stored_shapes(const std::string& list) {
  Shapes shapes;
  for (const Listed& each : read_list(list)) shapes[each.theirs] = each.shape;
  return shapes;
}

fs::path folder_of(const std::string& model) { return test::data_file("families/" + model); }

Shapes part_of(const std::string& model, const std::string& component) {
  return moved(shapes_of(Checkpoint::open({folder_of(model)}).tensors()), component + ".");
}

std::vector<float> values_of(const StoredTensor& tensor) {
  std::vector<float> values(tensor.elements());
  tensor.read(0, tensor.elements(), DType::F32, values.data());
  return values;
}

void expect_configs_of(const Checkpoint& inferred, const Checkpoint& published) {
  for (const char* component : {"model_index", "scheduler", "transformer", "vae", "text_encoder", "text_encoder_2"}) {
    ASSERT_EQ(inferred.has(component), published.has(component)) << component;
    if (!published.has(component)) continue;
    const json ours = json::parse(inferred.config_text(component));
    const json theirs = json::parse(published.config_text(component));
    for (const auto& [key, value] : ours.items()) EXPECT_EQ(value, theirs.at(key)) << component << ": " << key;
  }
}

class TransformerFiles : public testing::Test {
 protected:
  fs::path write(const std::string& name, const Shapes& shapes,
                 const std::map<std::string, std::string>& metadata = {}) {
    return test::write_hollow(temp / "models" / name, shapes, metadata);
  }

  void write_parts(const std::string& model) {
    write("text_encoders/first.safetensors", part_of(model, "text_encoder"));
    if (model == "flux-dev") write("clip/second.safetensors", part_of(model, "text_encoder_2"));
    write("vae/ae.safetensors", part_of(model, "vae"));
  }

  Checkpoint open(const Shapes& shapes, const std::string& name = "model",
                  const std::map<std::string, std::string>& metadata = {}) {
    return Checkpoint::open({write("diffusion_models/" + name + ".safetensors", shapes, metadata)});
  }

  static std::string chosen(const Checkpoint& checkpoint, const std::string& component) {
    return checkpoint.outside_parts().at(component).filename();
  }

  test::TempFolder temp;
};

class EachFamily : public TransformerFiles, public testing::WithParamInterface<const char*> {
 protected:
  const std::string model = GetParam();
  const Checkpoint folder = Checkpoint::open({folder_of(model)});
  /// It says that the model is distilled, as the small klein and Z-Image are.
  const std::string name = "turbo";
};

TEST_P(EachFamily, HasEachTensorWhereDiffusersFindsIt) {
  write_parts(model);
  const fs::path file = temp / "models/unet/mine/turbo.safetensors";
  test::FloatTensors drawn;
  for (const auto& [theirs, shape] : stored_shapes(model)) drawn[theirs].shape = shape;
  const TensorMap stored = test::write_tensors(file, drawn, DType::BF16);
  const Checkpoint checkpoint = Checkpoint::open({file});
  EXPECT_EQ(checkpoint.architecture(), folder.architecture());
  EXPECT_TRUE(checkpoint.has_weights());
  EXPECT_EQ(checkpoint.text("tokenizer/tokenizer.json"), std::nullopt);
  EXPECT_EQ(stored_types(checkpoint.tensors()).at("transformer"), DType::BF16);
  ASSERT_EQ(shapes_of(checkpoint.tensors()), shapes_of(folder.tensors()));
  expect_configs_of(checkpoint, folder);
  for (const Listed& each : read_list(model)) {
    const StoredTensor& ours = checkpoint.tensors().at("transformer." + each.ours);
    std::vector<float> expected = values_of(stored.at(each.theirs));
    std::ranges::rotate(expected, expected.begin() + each.first_row * ours.elements() / ours.shape[0]);
    expected.resize(ours.elements());
    EXPECT_TRUE(values_of(ours) == expected) << each.ours;
  }
}

TEST_P(EachFamily, MayBeAllInOne) {
  Shapes shapes =
      with(moved(stored_shapes(model), "", "model.diffusion_model."), moved(part_of(model, "vae"), "", "vae."));
  shapes.merge(moved(part_of(model, "text_encoder"), "", "text_encoders.a.transformer."));
  shapes.merge(moved(part_of(model, "text_encoder_2"), "", "text_encoders.t5xxl.transformer."));
  shapes["text_encoders.a.logit_scale"] = {};
  const Checkpoint checkpoint = open(shapes, name);
  EXPECT_EQ(shapes_of(checkpoint.tensors()), shapes_of(folder.tensors()));
  EXPECT_TRUE(checkpoint.outside_parts().empty());
  expect_configs_of(checkpoint, folder);
  EXPECT_EQ(shapes_of(open_vae({checkpoint.folder()}).tensors), part_of(model, "vae"));
  EXPECT_EQ(open_vae({folder_of(model)}).config_json, folder.config_text("vae"));
}

TEST_P(EachFamily, MayHaveDiffusersNamesOrLlamaCpps) {
  write_parts(model);
  const std::string encoder = model == "flux-dev" ? "t5" : "qwen3";
  const std::string component = model == "flux-dev" ? "text_encoder_2" : "text_encoder";
  const fs::path file = write("elsewhere.safetensors", stored_shapes(encoder));
  const fs::path denoiser = write("unet/turbo.safetensors", part_of(model, "transformer"));
  const Checkpoint checkpoint = Checkpoint::open({.model = denoiser, .text_encoders = {file}});
  EXPECT_EQ(moved(shapes_of(checkpoint.tensors()), "transformer."), part_of(model, "transformer"));
  const TensorMap stored = read_tensor_file(file).tensors;
  for (const Listed& each : read_list(encoder)) {
    EXPECT_EQ(checkpoint.tensors().at(component + "." + each.ours).identity(), stored.at(each.theirs).identity());
  }
}

INSTANTIATE_TEST_SUITE_P(Families, EachFamily, testing::Values("flux-dev", "klein", "z-image-turbo"));

TEST_F(TransformerFiles, AFolderSaysWhatItIs) {
  const auto verdict = [](const std::string& model) {
    const Checkpoint checkpoint = Checkpoint::open({folder_of(model)});
    return formatted("{} {} {}", name_of(checkpoint.architecture()), checkpoint.is_distilled().value(),
                     checkpoint.variant_source());
  };
  EXPECT_EQ(verdict("flux-dev"), "FLUX.1 false its transformer's config");
  EXPECT_EQ(verdict("flux-schnell"), "FLUX.1 true its transformer's config");
  EXPECT_EQ(verdict("klein"), "FLUX.2 klein true its model_index.json");
  EXPECT_EQ(verdict("z-image-turbo"), "Z-Image true its scheduler's config");
  EXPECT_TRUE(part_of("flux-dev", "text_encoder_2").contains("encoder.final_layer_norm.weight"));
}

TEST_F(TransformerFiles, SchnellLacksTheGuidanceEmbedding) {
  write_parts("flux-dev");
  const Checkpoint schnell = open(without(stored_shapes("flux-dev"), "guidance_in"), "dev");
  EXPECT_EQ(schnell.is_distilled(), true);
  expect_configs_of(schnell, Checkpoint::open({folder_of("flux-schnell")}));
}

TEST_F(TransformerFiles, MetadataAndThenTheNameTellTheVariant) {
  write_parts("z-image-turbo");
  const auto verdict = [&](const std::string& name, const std::string& title) {
    const Checkpoint checkpoint = open(stored_shapes("z-image-turbo"), name, {{"modelspec.title", title}});
    EXPECT_EQ(checkpoint.is_distilled().has_value(), !checkpoint.variant_source().empty());
    return formatted("{} {}", checkpoint.config("scheduler").number("shift", 0), checkpoint.variant_source());
  };
  EXPECT_EQ(verdict("turbo", "Z-Image Base"), "6 its metadata");
  EXPECT_EQ(verdict("turbo", "Z-Image"), "3 its file name");
  EXPECT_EQ(verdict("mine", "Z-Image"), "3 ");

  using enum Architecture;
  for (const char* name : {"z_image_turbo_bf16", "zimageTurboMix_v10", "zimageturbo", "portraits-ZiT", "z distilled"}) {
    EXPECT_EQ(distilled_by_name(ZImage, name), true) << name;
  }
  for (const char* name : {"z_image_bf16", "z-image-Q4_K_M", "myZImageBase", "z_image_de_turbo", "ZImageDeturbo"}) {
    EXPECT_EQ(distilled_by_name(ZImage, name), false) << name;
  }
  EXPECT_EQ(distilled_by_name(Flux2Klein, "flux-2-klein-9b-fp8"), true);
  EXPECT_EQ(distilled_by_name(Flux2Klein, "flux-2-klein-base-4b-Q8_0"), false);
  for (const char* name : {"myKleinMix", "klein-based-baseball", "base-and-turbo", "z_image_bf16", ""}) {
    EXPECT_EQ(distilled_by_name(Flux2Klein, name), std::nullopt) << name;
  }
}

TEST_F(TransformerFiles, ForgivesWhatConvertersChange) {
  write_parts("z-image-turbo");
  const Shapes z_image = with(stored_shapes("z-image-turbo"), {{"x_pad_token", {384}}, {"norm_final.weight", {9}}});
  EXPECT_EQ(moved(shapes_of(open(z_image).tensors()), "transformer."), part_of("z-image-turbo", "transformer"));

  const Shapes vae = part_of("klein", "vae");
  Shapes nested = with(without(vae, "quant_conv"), moved(vae, "quant_conv", "encoder.quant_conv"));
  nested.merge(moved(vae, "post_quant_conv", "decoder.post_quant_conv"));
  EXPECT_EQ(shapes_of(open_vae({write("vae.safetensors", nested)}).tensors), vae);

  write_parts("klein");
  const std::string norm = "single_blocks.0.norm.key_norm.";
  const Shapes klein = with(without(stored_shapes("klein"), norm), {{norm + "weight", {128}}});
  EXPECT_EQ(moved(shapes_of(open(klein).tensors()), "transformer."), part_of("klein", "transformer"));
}

TEST_F(TransformerFiles, PartsAreFoundByTheirTensors) {
  const Shapes clip = part_of("flux-dev", "text_encoder");
  const Shapes t5 = part_of("flux-dev", "text_encoder_2");
  const Shapes vae = part_of("flux-dev", "vae");
  test::write_file(temp / "models/clip/a-damaged.safetensors", "GGUF\3");
  write("clip/a-long.safetensors", with(clip, {{"text_model.embeddings.position_embedding.weight", {248, 64}}}));
  write("clip/a-qwen.safetensors", part_of("z-image-turbo", "text_encoder"));
  write("clip/a-umt5.safetensors",
        with(t5, {{"encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight", {32, 2}}}));
  write("clip/a-wide.safetensors", with(t5, {{"shared.weight", {8, 128}}}));
  write("clip/b.safetensors", clip);
  write("clip/c.safetensors", clip);
  write("text_encoders/d.safetensors", t5);
  write("vae/a-flux2.safetensors", part_of("klein", "vae"));
  write("vae/a-other.safetensors", vae);
  write("vae/ae.safetensors", vae);
  const Checkpoint checkpoint = open(stored_shapes("flux-dev"));
  EXPECT_EQ(chosen(checkpoint, "text_encoder"), "b.safetensors");
  EXPECT_EQ(chosen(checkpoint, "text_encoder_2"), "d.safetensors");
  EXPECT_EQ(chosen(checkpoint, "vae"), "ae.safetensors");
  EXPECT_EQ(checkpoint.config("vae").source(), temp / "models/vae/ae.safetensors");

  test::FloatTensors wide;
  for (const auto& [name, shape] : with(t5, {{"shared.weight", {8, 64}}})) wide[name].shape = shape;
  test::write_tensors(temp / "disk/encoders/z.safetensors", wide);
  test::write_file(temp / "ComfyUI/extra_model_paths.yaml", "mine:\n  base_path: ../disk\n  text_encoders: encoders\n");
  EXPECT_EQ(
      chosen(Checkpoint::open({.model = checkpoint.folder(), .models_dirs = {temp / "ComfyUI"}}), "text_encoder_2"),
      "z.safetensors");
}

TEST_F(TransformerFiles, AMissingPartSaysWhichFileToGet) {
  const Shapes qwen = part_of("z-image-turbo", "text_encoder");
  write("text_encoders/gemma.safetensors", with(qwen, {{"model.layers.0.post_feedforward_layernorm.weight", {64}}}));
  write("text_encoders/vl.safetensors", with(qwen, {{"model.visual.pos_embed.weight", {1}}}));
  write("text_encoders/vl-language.safetensors", stored_shapes("qwen3"), {{"general.architecture", "qwen3vl"}});
  write("vae/sd3_vae.safetensors", part_of("flux-dev", "vae"));
  for (const char* text : {"a Qwen3 encoder of width 64 (get qwen_3_4b.safetensors", "put it in text_encoders/",
                           "a VAE with 16 latent channels (get ae.safetensors", "--text-encoder"}) {
    EXPECT_THROWS(InputError, open(stored_shapes("z-image-turbo")), text);
  }
  EXPECT_THROWS(InputError, open(stored_shapes("flux-dev")), "t5xxl_fp16.safetensors");
  EXPECT_THROWS(InputError, open(stored_shapes("klein")), "flux2-vae.safetensors");
  EXPECT_THROWS(InputError, open(with(stored_shapes("klein"), {{"txt_in.weight", {256, 12288}}})), "qwen_3_8b");
}

TEST_F(TransformerFiles, NamedPartsTakeThePlaceOfAFoldersOwn) {
  const fs::path clip = write("l.safetensors", part_of("flux-dev", "text_encoder"));
  const fs::path t5 = folder_of("flux-schnell/text_encoder_2");
  const fs::path vae = folder_of("z-image-turbo");
  const auto open_with = [](std::vector<fs::path> encoders, const fs::path& other_vae = {},
                            const fs::path& model = folder_of("flux-dev")) {
    return Checkpoint::open({.model = model, .text_encoders = std::move(encoders), .vae = other_vae});
  };
  std::set<fs::path> files;
  const Checkpoint checkpoint = open_with({t5, clip}, vae);
  for (const auto& [name, tensor] : checkpoint.tensors()) files.insert(tensor.file->path());
  EXPECT_THAT(files, testing::UnorderedElementsAre(
                         clip, t5 / "model.safetensors", vae / "vae/diffusion_pytorch_model.safetensors",
                         folder_of("flux-dev/transformer/diffusion_pytorch_model.safetensors")));
  EXPECT_EQ(shapes_of(checkpoint.tensors()), shapes_of(open_with({}).tensors()));

  EXPECT_THROWS(InputError, open_with({clip, clip}), "are both CLIP encoders");
  EXPECT_THROWS(InputError, open_with({folder_of("klein/text_encoder")}),
                "is a Qwen3 encoder of width 64, and flux-dev takes");
  EXPECT_THROWS(InputError, open_with({}, folder_of("klein")), "takes a VAE with 16 latent channels");
  EXPECT_THROWS(InputError, open_with({vae / "vae/diffusion_pytorch_model.safetensors"}), "holds no text encoder");
  EXPECT_THROWS(InputError, open_with({"gone.safetensors"}), "--text-encoder 'gone.safetensors': No such file");
  EXPECT_THROWS(InputError, open_with({clip}, {}, test::miniature_folder()), "leave out --text-encoder");
}

TEST_F(TransformerFiles, RelativesAndOtherFormatsAreRefusedByName) {
  const Shapes flux = stored_shapes("flux-dev");
  const std::string qkv = "double_blocks.0.img_attn.qkv.";
  for (const auto& [shapes, text] : std::vector<std::pair<Shapes, std::string>>{
           {with(flux, {{"img_in.weight", {256, 384}}}), "is a FLUX.1 Fill model"},
           {with(flux, {{"img_in.weight", {256, 128}}}), "is a FLUX.1 Canny or Depth model"},
           {with(flux, {{"controlnet_blocks.0.weight", {1}}}), "is a ControlNet for FLUX.1"},
           {with(without(flux, "vector_in"), {{"distilled_guidance_layer.in_proj.weight", {1}}}), "is a Chroma model"},
           {with(stored_shapes("klein"), moved(flux, "guidance_in", "guidance_in")), "is a FLUX.2 dev model"},
           {without(stored_shapes("z-image-turbo"), "pad_token"), "is a Lumina model"},
           {{{"transformer_blocks.0.img_mod.1.weight", {1}}}, "is a Qwen-Image model"},
           {stored_shapes("t5"), "give it with --text-encoder"},
           {part_of("klein", "vae"), "is a FLUX.2 VAE"},
           {with(flux, {{qkv + "weight.quant_state.bitsandbytes__nf4", {1}}}), "quantised with bitsandbytes"},
           {with(flux, {{qkv + "qweight", {1}}, {qkv + "wscales", {1}}}), "quantised with Nunchaku"},
           {with(flux, {{qkv + "weight", {767, 256}}}), "cannot be [767, 256]"},
           {with(without(flux, "single_blocks.1."), moved(flux, "single_blocks.1.", "single_blocks.2.")),
            "has no tensors for single_transformer_blocks.1"}}) {
    EXPECT_THROWS(InputError, open(shapes), text);
  }
  EXPECT_THROWS(InputError, open(flux, "flux1-kontext-dev"), "is FLUX.1 Kontext, going by its name");
}

}  // namespace
}  // namespace tandem
