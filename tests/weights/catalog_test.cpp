#include "weights/catalog/catalog.h"

#include "base/error.h"
#include "support/files.h"
#include "support/throws.h"
#include "weights/adapters/component.h"

namespace tandem {
namespace {
namespace fs = std::filesystem;
using enum ModelKind;
using testing::ElementsAre;
using testing::IsEmpty;

class Catalogs : public testing::Test {
 protected:
  void add(std::initializer_list<const char*> files) const {
    for (const char* file : files) test::write_file(temp / file, "");
  }

  std::vector<std::string> names(ModelKind kind, const std::string& folder = "") const {
    std::vector<std::string> listed;
    for (const CatalogEntry& entry : Catalog({temp / folder}).list(kind)) listed.push_back(entry.name);
    return listed;
  }

  test::TempFolder temp;
  test::ScopedEnvironment home{"HOME", temp / "home"};
};

TEST_F(Catalogs, ReadsA1111FromItsRootOrItsModels) {
  add({"models/Stable-diffusion/Zeta.safetensors", "models/Stable-diffusion/Zeta.ckpt",
       "models/Stable-diffusion/Zeta.vae.pt", "models/Stable-diffusion/xl/alpha v1.0.CKPT",
       "models/Stable-diffusion/Put checkpoints here.txt", "models/Stable-diffusion/._Zeta.safetensors",
       "models/VAE/fix.vae.pt", "models/Lora/ink.safetensors", "models/LyCORIS/oil.safetensors", "embeddings/bad.pt",
       "models/ControlNet/canny.pth", "models/ControlNet/ip-adapter_xl.pth", "models/ESRGAN/4x.pth",
       "extensions/sd-webui-controlnet/models/depth.safetensors"});
  for (const char* folder : {"", "models", "models/"}) {
    EXPECT_THAT(names(ModelKind::Checkpoint, folder), ElementsAre("xl/alpha v1.0", "Zeta"));
    EXPECT_THAT(names(Vae, folder), ElementsAre("fix.vae"));
    EXPECT_THAT(names(Lora, folder), ElementsAre("ink", "oil"));
    EXPECT_THAT(names(Embedding, folder), ElementsAre("bad"));
    EXPECT_THAT(names(ControlNet, folder), ElementsAre("canny", "depth"));
    EXPECT_THAT(names(IpAdapter, folder), ElementsAre("ip-adapter_xl"));
  }
  EXPECT_EQ(Catalog({temp.path()}).find(ModelKind::Checkpoint, "zeta"),
            temp / "models/Stable-diffusion/Zeta.safetensors");
}

TEST_F(Catalogs, ReadsComfyUi) {
  add({"checkpoints/a.safetensors", "diffusers/b/model_index.json", "diffusers/b/unet/x.safetensors",
       "unet/flux.safetensors", "diffusion_models/z/turbo.gguf", "clip/clip_l.safetensors", "text_encoders/t5.gguf",
       "text_encoders/qwen/config.json", "text_encoders/qwen/model-00001-of-00002.safetensors",
       "loras/styles/ink.safetensors", "clip_vision/vit-h.safetensors", "ipadapter/plus.bin",
       "instantid/ip-adapter.bin", "controlnet/union/config.json",
       "controlnet/union/diffusion_pytorch_model.fp16.safetensors", "controlnet/union/promax.safetensors"});
  EXPECT_THAT(names(ModelKind::Checkpoint), ElementsAre("a", "b", "flux", "z/turbo"));
  EXPECT_THAT(names(TextEncoder), ElementsAre("clip_l", "qwen", "t5"));
  EXPECT_THAT(names(Lora), ElementsAre("styles/ink"));
  EXPECT_THAT(names(ImageEncoder), ElementsAre("vit-h"));
  EXPECT_THAT(names(IpAdapter), ElementsAre("plus"));
  EXPECT_THAT(names(InstantId), ElementsAre("instantid"));
  EXPECT_THAT(names(ControlNet), ElementsAre("union", "union/promax"));
  EXPECT_THAT(names(Vae), IsEmpty());
}

TEST_F(Catalogs, ReadsAFlatFolderAnewEachTime) {
  const Catalog catalog({temp.path()});
  EXPECT_THAT(catalog.list(ModelKind::Checkpoint), IsEmpty());
  add({"a.safetensors", "b/model_index.json", "b/vae/x.safetensors", "b/unet/y.safetensors", "old/c.ckpt"});
  EXPECT_THAT(names(ModelKind::Checkpoint), ElementsAre("a", "b", "old/c"));
  EXPECT_EQ(catalog.find(ModelKind::Checkpoint, "b"), temp / "b");
  EXPECT_THAT(names(ModelKind::Checkpoint, "b"), ElementsAre("b"));
  add({"loras/ink.safetensors"});
  EXPECT_THAT(names(ModelKind::Checkpoint), ElementsAre("a", "b"));
  EXPECT_THROWS(InputError, Catalog({temp / "gone"}), "there is no such folder");
  EXPECT_THAT(Catalog().list(Lora), IsEmpty());
}

TEST_F(Catalogs, FollowsLinksWithinBounds) {
  add({"disk/x.safetensors", "disk/1/2/3/4/5/6/7/8/deep.pt", "disk/1/2/3/4/5/6/7/8/9/deeper.pt", "app/readme"});
  fs::create_symlink(temp / "disk", temp / "app/loras");
  fs::create_symlink("x.safetensors", temp / "disk/alias.safetensors");
  fs::create_symlink("gone", temp / "disk/dangling.safetensors");
  fs::create_symlink("self.safetensors", temp / "disk/self.safetensors");
  fs::create_symlink("..", temp / "disk/1/loop");
  EXPECT_THAT(names(Lora, "app"), ElementsAre("1/2/3/4/5/6/7/8/deep", "alias", "x"));
}

TEST_F(Catalogs, FindsNamesAsPeopleTypeThem) {
  add({"one/loras/styles/Ink v1.5.safetensors", "one/loras/a/twin.pt", "one/loras/b/twin.pt", "one/loras/Case.pt",
       "one/loras/case.pt", "one/loras/a/case.pt", "one/loras/x [old].pt", "two/loras/case.pt", "one/secret.pt"});
  const Catalog catalog({temp / "one", temp / "two"});
  for (const char* name : {"styles/Ink v1.5", "ink V1.5", "STYLES\\ink v1.5.safetensors",
                           "styles/Ink v1.5.safetensors [31e35c80fc]", " Ink v1.5 "}) {
    EXPECT_EQ(catalog.find(Lora, name), temp / "one/loras/styles/Ink v1.5.safetensors") << name;
  }
  EXPECT_EQ(catalog.find(Lora, "case"), temp / "one/loras/case.pt");
  EXPECT_EQ(catalog.find(Lora, "x [old]"), temp / "one/loras/x [old].pt");
  EXPECT_THROWS(InputError, catalog.find(Lora, "CASE"), "fits 2 models");
  EXPECT_THROWS(InputError, catalog.find(Lora, "twin"), "such as 'a/twin' and 'b/twin'");
  for (const std::string name : {fs::path(), fs::path("styles"), fs::path("../secret.pt"), temp / "one/secret.pt"}) {
    EXPECT_EQ(catalog.find(Lora, name), std::nullopt) << name;
  }
}

TEST_F(Catalogs, FindsInstantIdAsItsAuthorsLayItOut) {
  const auto find = [&](bool detection) { return find_instantid(temp / "id", Catalog(), detection); };
  EXPECT_THROWS(InputError, find(false), "ip-adapter.bin is missing; get it from https://huggingface.co/InstantX");
  add({"id/checkpoints/ip-adapter.bin", "id/checkpoints/ControlNetModel/config.json"});
  EXPECT_THROWS(InputError, find(false), "ControlNetModel/diffusion_pytorch_model.safetensors is missing");
  add({"id/checkpoints/ControlNetModel/diffusion_pytorch_model.safetensors"});
  EXPECT_EQ(find(false).controlnet, temp / "id/checkpoints/ControlNetModel");
  EXPECT_THROWS(InputError, find(true), "non-commercial research only");
  add({"id/models/antelopev2/antelopev2/scrfd_10g_bnkps.onnx"});
  EXPECT_THROWS(InputError, find(true), "glintr100.onnx is missing");
  add({"home/.insightface/models/antelopev2/glintr100.onnx"});
  EXPECT_EQ(find(true).detector, temp / "id/models/antelopev2/antelopev2/scrfd_10g_bnkps.onnx");
  EXPECT_EQ(find(true).recogniser, temp / "home/.insightface/models/antelopev2/glintr100.onnx");
}

TEST_F(Catalogs, FindsInstantIdAsComfyUiLaysItOut) {
  add({"models/instantid/ip-adapter.bin", "models/controlnet/canny.safetensors",
       "models/controlnet/control_Instant_ID_sdxl.safetensors", "models/insightface/models/antelopev2/glintr100.onnx",
       "models/insightface/models/antelopev2/scrfd_10g_bnkps.onnx"});
  for (const char* given : {"models/instantid", "models/instantid/ip-adapter.bin"}) {
    const InstantIdFiles files = find_instantid(temp / given, Catalog(), true);
    EXPECT_EQ(files.controlnet, temp / "models/controlnet/control_Instant_ID_sdxl.safetensors");
    EXPECT_EQ(files.recogniser, temp / "models/insightface/models/antelopev2/glintr100.onnx");
  }
}

}  // namespace
}  // namespace tandem
