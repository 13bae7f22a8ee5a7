#include "weights/checkpoint/checkpoint.h"

#include "base/error.h"
#include "base/format.h"
#include "formats/mock_hub.h"
#include "formats/safetensors_bytes.h"
#include "formats/tensor/element_type.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {
namespace fs = std::filesystem;
using nlohmann::json;
using testing::Contains;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Key;
using Files = std::map<std::string, std::string>;

const std::string unet = "unet/diffusion_pytorch_model";

/// A file of tensors with one element each: vectors if they are biases, else matrices.
std::string weights(const std::map<std::string, std::string>& types) {
  json header = json::object();
  size_t end = 0;
  for (const auto& [name, type] : types) {
    const size_t begin = std::exchange(end, end + std::stoul(type.substr(type.size() - 2)) / 8);
    header[name] = {{"dtype", type},
                    {"shape", std::vector<int>(name.ends_with("bias") ? 1 : 2, 1)},
                    {"data_offsets", {begin, end}}};
  }
  return test::safetensors_bytes(header.dump(), std::string(end, '\0'));
}

std::string weight(const std::string& name, const std::string& type = "F32") { return weights({{name, type}}); }

std::string index_of(const Files& shards) { return json{{"weight_map", shards}}.dump(); }

/// Each test has a hub of its own, so that no name can reach the real one.
class Checkpoints : public testing::Test {
 protected:
  /// Writes `files` into a fresh folder, and opens it.
  Checkpoint open(CheckpointOptions options = {}) const {
    fs::remove_all(folder);
    const fs::file_time_type now = fs::file_time_type::clock::now();
    for (const auto& [name, content] : files) {
      test::write_file(folder / name, content);
      fs::last_write_time(folder / name, now);  // Newer plain weights would outrank a variant.
    }
    options.model = folder;
    return Checkpoint::open(options);
  }

  /// Publishes `files`, and opens them by name.
  Checkpoint download(CheckpointOptions options = {}) {
    hub->files = files;
    options.model = test::MockHub::kName;
    return Checkpoint::open(options);
  }

  static std::string file_of(const Checkpoint& checkpoint, const std::string& tensor) {
    return checkpoint.tensors().at(tensor).file->path().lexically_relative(checkpoint.folder());
  }

  test::MockHub hub;
  test::TempFolder temp;
  const fs::path folder = temp / "my model";
  Files files = {
      {"model_index.json", R"({"_class_name": "StableDiffusionXLPipeline"})"},
      {"scheduler/scheduler_config.json", "\xef\xbb\xbf{\"steps_offset\": 1}\r\n"},
      {"text_encoder/config.json", R"({"n": 1})"},
      {"text_encoder/model.safetensors", weight("one")},
      {"text_encoder_2/config.json", R"({"n": 2})"},
      {"text_encoder_2/model.safetensors", weight("two")},
      {"tokenizer/vocab.json", "vocabulary"},
      {"unet/config.json", R"({"n": 3})"},
      {unet + ".safetensors", weight("w")},
      {"vae/config.json", R"({"n": 4})"},
      {"vae/diffusion_pytorch_model.safetensors", weight("four")},
  };
};

TEST_F(Checkpoints, OpensTheMiniature) {
  const Checkpoint miniature = Checkpoint::open({.model = "miniature"});
  EXPECT_EQ(miniature.name(), "miniature");
  EXPECT_EQ(miniature.config("unet").text("_class_name", ""), "UNet2DConditionModel");
  EXPECT_EQ(stored_types(miniature.tensors()).at("unet"), DType::F16);
  for (const char* name :
       {"unet.conv_in.weight", "vae.decoder.conv_out.bias", "text_encoder.text_model.embeddings.token_embedding.weight",
        "text_encoder_2.text_model.final_layer_norm.bias", "text_encoder_2.text_projection.weight"}) {
    EXPECT_TRUE(miniature.tensors().contains(name)) << name;
  }
}

TEST_F(Checkpoints, GivesConfigsAndTexts) {
  const Checkpoint checkpoint = open();
  EXPECT_EQ(checkpoint.config("scheduler").integer("steps_offset", 0), 1);
  EXPECT_EQ(checkpoint.config("text_encoder_2").integer("n", 0), 2);
  EXPECT_EQ(checkpoint.config("model_index").source(), folder / "model_index.json");
  EXPECT_EQ(checkpoint.text("tokenizer/vocab.json"), "vocabulary");
  EXPECT_EQ(checkpoint.text("tokenizer_2/vocab.json"), std::nullopt);
  EXPECT_EQ(Checkpoint::open({.model = folder / ""}).name(), "my model");
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Checkpoints, EachComponentPrefersFp16ThenPlainThenItsOnlyVariant) {
  files[unet + ".bf16.safetensors"] = weight("w", "BF16");
  files[unet + ".fp16.safetensors"] = weight("w", "F16");
  EXPECT_EQ(stored_types(open().tensors()).at("unet"), DType::F16);
  EXPECT_EQ(stored_types(open().tensors()).at("vae"), DType::F32);
  EXPECT_EQ(stored_types(open({.variant = "BF16"}).tensors()).at("unet"), DType::BF16);
  files.erase(unet + ".fp16.safetensors");
  EXPECT_EQ(stored_types(open().tensors()).at("unet"), DType::F32);
  files.erase(unet + ".safetensors");
  EXPECT_EQ(stored_types(open().tensors()).at("unet"), DType::BF16);
  EXPECT_THROWS(InputError, open({.variant = "fp16"}), "unet has no 'fp16' weights; choose with --variant among: bf16");
  files[unet + ".non_ema.safetensors"] = weight("w");
  EXPECT_THROWS(InputError, open(), "among: bf16, non_ema");
}

TEST_F(Checkpoints, AnAbsentVariantTakesPlainFilesAndSaysSo) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(open({.variant = "fp16"}).tensors().size(), 4);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(unet + ".safetensors"));
}

TEST_F(Checkpoints, LoadsShardsInEverySpellingAndNamesAMissingOne) {
  struct Spelling {
    std::string first, second, index;
  };
  const Files before = files;
  for (const auto& [first, second, index] :
       std::vector<Spelling>{{"-00001-of-00002", "-00002-of-00002", ".safetensors.index.json"},
                             {".fp16-00001-of-00002", ".fp16-00002-of-00002", ".safetensors.index.fp16.json"},
                             {"-00001-of-00002.fp16", "-00002-of-00002.fp16", ".safetensors.fp16.index.json"},
                             {".fp16-00001-of-00002", ".fp16-00002-of-00002", ".fp16.safetensors.index.json"},
                             {"-00001-of-00002.fp16", "-00002-of-00002.fp16", ".no-index"}}) {
    const auto shard = [](const std::string& part) { return formatted("{}{}.safetensors", unet, part); };
    files = before;
    files[shard(first)] = weight("a");
    files[shard(second)] = weight("b");
    files[unet + index] =
        index_of({{"a", fs::path(shard(first)).filename()}, {"b", fs::path(shard(second)).filename()}});
    const Checkpoint checkpoint = open();
    EXPECT_EQ(file_of(checkpoint, "unet.a"), shard(first));
    EXPECT_EQ(file_of(checkpoint, "unet.b"), shard(second));
    EXPECT_FALSE(checkpoint.tensors().contains("unet.w"));
    files.erase(shard(first));
    EXPECT_THROWS(InputError, open(), shard(first) + " is missing");
  }
}

TEST_F(Checkpoints, TakesPyTorchArchivesWhereThereAreNoSafetensors) {
  const std::string archive = test::read_file(test::data_file("archives/zip.ckpt"));
  files[unet + ".fp16.bin"] = files["text_encoder/pytorch_model.bin"] = archive;
  EXPECT_EQ(file_of(open(), "unet.w"), unet + ".safetensors");
  files.erase(unet + ".safetensors");
  files.erase("text_encoder/model.safetensors");
  EXPECT_EQ(file_of(open(), "unet.whole"), unet + ".fp16.bin");
  EXPECT_EQ(file_of(download(), "text_encoder.whole"), "text_encoder/pytorch_model.bin");

  files.erase(unet + ".fp16.bin");
  files[unet + "-00001-of-00002.bin"] = archive;
  files[unet + ".bin.index.json"] = index_of(
      {{"whole", "diffusion_pytorch_model-00001-of-00002.bin"}, {"b", "diffusion_pytorch_model-00002-of-00002.bin"}});
  EXPECT_THROWS(InputError, open(), unet + "-00002-of-00002.bin is missing");
  files[unet + "-00002-of-00002.bin"] = weight("b");
  EXPECT_THAT(open().tensors(), IsSupersetOf({Key("unet.whole"), Key("unet.b")}));
}

TEST_F(Checkpoints, TheFirstEncoderAndTheVaeMayBeAbsent) {
  EXPECT_TRUE(open().has("vae"));
  files.erase("vae/config.json");
  EXPECT_THROWS(InputError, open(), "vae/config.json is missing");
  std::erase_if(files,
                [](const auto& f) { return f.first.starts_with("vae/") || f.first.starts_with("text_encoder/"); });
  for (const Checkpoint& checkpoint : {open(), download()}) {
    EXPECT_FALSE(checkpoint.has("vae"));
    EXPECT_FALSE(checkpoint.has("text_encoder"));
    EXPECT_EQ(checkpoint.config_text("text_encoder_2"), R"({"n": 2})");
    EXPECT_THROWS(InputError, checkpoint.config("vae"), "has no vae");
  }
}

TEST_F(Checkpoints, DefaultsLieBesideAFolder) {
  EXPECT_EQ(open().defaults_file(), temp / "my model.tandem.json");
  EXPECT_EQ(Checkpoint::open({.model = folder / "."}).defaults_file(), temp / "my model.tandem.json");
  EXPECT_EQ(download().defaults_file(), "");
}

TEST_F(Checkpoints, AnIndexWithoutShardsIsALeftover) {
  files[unet + ".safetensors.index.json"] = index_of({{"a", "part.safetensors"}});
  files[unet + ".safetensors.index.fp16.json"] = index_of({{"a", "part.fp16.safetensors"}});
  EXPECT_EQ(file_of(open(), "unet.w"), unet + ".safetensors");
}

TEST_F(Checkpoints, AnIndexNamesFilesBesideIt) {
  files.erase(unet + ".safetensors");
  std::string& index = files[unet + ".safetensors.index.json"];
  files["unet/x.safetensors"] = files["unet/y.safetensors"] = weight("a");
  index = index_of({{"a", "x.safetensors"}});
  EXPECT_EQ(file_of(open(), "unet.a"), "unet/x.safetensors");
  index = index_of({{"a", "x.safetensors"}, {"b", "y.safetensors"}});
  EXPECT_THROWS(InputError, open(), "'unet.a' is in both");
  for (const std::string outside : {fs::path("../text_encoder/model.safetensors"), folder / "unet/x.safetensors"}) {
    index = index_of({{"a", outside}});
    EXPECT_THROWS(InputError, open(), "beside its index");
  }
  index = "[]";
  EXPECT_THROWS(InputError, open(), "has no weight_map");
}

TEST_F(Checkpoints, TranslatesForeignNames) {
  files["text_encoder/model.safetensors"] = weights({{"embeddings.w", "F16"}, {"encoder.w", "F16"}});
  files["text_encoder_2/model.safetensors"] = weights({{"final_layer_norm.w", "F16"}, {"text_projection.w", "F16"}});
  files["vae/diffusion_pytorch_model.safetensors"] = weights({{"encoder.query.w", "F16"},
                                                              {"encoder.key.w", "F16"},
                                                              {"encoder.value.w", "F16"},
                                                              {"encoder.proj_attn.w", "F16"}});
  EXPECT_THAT(open().tensors(),
              ElementsAre(Key("text_encoder.text_model.embeddings.w"), Key("text_encoder.text_model.encoder.w"),
                          Key("text_encoder_2.text_model.final_layer_norm.w"), Key("text_encoder_2.text_projection.w"),
                          Key("unet.w"), Key("vae.encoder.to_k.w"), Key("vae.encoder.to_out.0.w"),
                          Key("vae.encoder.to_q.w"), Key("vae.encoder.to_v.w")));
}

TEST_F(Checkpoints, TheDtypeHoldsEveryMatrix) {
  files["text_encoder/model.safetensors"] = weights({{"w", "F16"}, {"bias", "F32"}, {"ids", "I64"}, {"n", "I32"}});
  files[unet + ".safetensors"] = weights({{"a", "F16"}, {"b", "BF16"}, {"c", "F16"}});
  EXPECT_EQ(stored_types(open().tensors()).at("text_encoder"), DType::F16);
  EXPECT_EQ(stored_types(open().tensors()).at("unet"), DType::F32);
}

TEST_F(Checkpoints, SdxlMayBeQuantised) {
  files[unet + ".safetensors"] = test::read_file(test::data_file("quantised/old-fp8.safetensors"));
  files["text_encoder/model.safetensors"] = test::read_file(test::data_file("quantised/described.safetensors"));
  const TensorMap tensors = open().tensors();
  EXPECT_NE(tensors.at("unet.net.first.weight").encoding, nullptr);
  EXPECT_TRUE(tensors.at("text_encoder.convrot.weight").is_rotated_int8());
  EXPECT_EQ(stored_types(tensors).at("unet"), DType::F16);
}

TEST(StoredTypes, FollowMostOfTheWeights) {
  const auto type_of = [](const std::vector<std::pair<std::string, int64_t>>& parts) {
    TensorMap tensors;
    for (const auto& [type, rows] : parts) {
      tensors["transformer." + type] = {.type = type, .dtype = find_element_type(type)->dtype, .shape = {rows, 8}};
    }
    return stored_types(tensors).at("transformer");
  };
  EXPECT_EQ(type_of({{"BF16", 1000}, {"F32", 10}}), DType::BF16);
  EXPECT_EQ(type_of({{"F16", 750}, {"F32", 250}}), DType::F32);
  EXPECT_EQ(type_of({{"F8_E4M3", 700}, {"BF16", 100}, {"F32", 200}}), DType::F16);
  EXPECT_EQ(type_of({{"F8_E4M3", 400}, {"BF16", 600}}), DType::BF16);
}

TEST_F(Checkpoints, OnlyWhatATransformerNeedsIsDownloaded) {
  const std::string transformer = "transformer/diffusion_pytorch_model.safetensors";
  files = {{"model_index.json", R"({"_class_name": "Flux2KleinPipeline"})"},
           {"flux-2-klein-4b.safetensors", "the same again"},
           {"scheduler/scheduler_config.json", "{}"},
           {"text_encoder/config.json", "{}"},
           {"text_encoder/model.safetensors", weights({{"layers.0.w", "BF16"}, {"lm_head.weight", "BF16"}})},
           {"tokenizer/tokenizer.json", std::string(12'000'000, ' ')},
           {"tokenizer/vocab.json", "the same again"},
           {"transformer/config.json", R"({"joint_attention_dim": 192})"},
           {transformer, weight("w")},
           {"vae/config.json", "{}"},
           {"vae/diffusion_pytorch_model.safetensors", weight("w")}};
  const Checkpoint planned = download({.need_weights = false});
  const fs::path& snapshot = planned.folder();
  EXPECT_FALSE(planned.has_weights());
  EXPECT_EQ(planned.is_distilled(), false);
  EXPECT_FALSE(fs::exists(snapshot / transformer));

  EXPECT_TRUE(download({.text_encoders = {test::data_file("families/klein/text_encoder")}}).has_weights());
  EXPECT_FALSE(fs::exists(snapshot / "text_encoder/model.safetensors"));

  const Checkpoint whole = download();
  EXPECT_THAT(whole.tensors(), ElementsAre(Key("text_encoder.model.layers.0.w"), Key("transformer.w"), Key("vae.w")));
  EXPECT_EQ(whole.text("tokenizer/tokenizer.json").value().size(), 12'000'000);
  EXPECT_FALSE(fs::exists(snapshot / "flux-2-klein-4b.safetensors"));
  EXPECT_FALSE(fs::exists(snapshot / "tokenizer/vocab.json"));
}

TEST_F(Checkpoints, ConfigsAloneServeWhereNoWeightsAreNeeded) {
  files.erase(unet + ".safetensors");
  const Checkpoint checkpoint = open({.need_weights = false});
  EXPECT_FALSE(stored_types(checkpoint.tensors()).contains("unet"));
  EXPECT_EQ(stored_types(checkpoint.tensors()).at("vae"), DType::F32);
  EXPECT_THROWS(InputError, open(), unet + ".safetensors is missing");
}

TEST_F(Checkpoints, SaysWhatIsWrongWithAFolder) {
  files[unet + ".safetensors"].pop_back();
  EXPECT_THROWS(InputError, open(), unet + ".safetensors is truncated");
  files[unet + ".safetensors"] = test::kLfsPointer;
  EXPECT_THROWS(InputError, open(), unet + ".safetensors is a Git LFS pointer");
  files.erase(unet + ".safetensors");
  files[unet + ".bin"] = "PK";
  EXPECT_THROWS(InputError, open(), unet + ".bin is truncated");
  files.erase("text_encoder_2/config.json");
  EXPECT_THROWS(InputError, open(), "text_encoder_2/config.json is missing");
  files["model_index.json"] = R"({"_class_name": "FluxPipeline"})";
  EXPECT_THROWS(InputError, open(), "\"FluxPipeline\": such a model has a transformer/config.json, which is missing");
  for (const char* other : {"FluxFillPipeline", "FluxKontextPipeline", "Flux2Pipeline", "QwenImagePipeline"}) {
    files["model_index.json"] = json{{"_class_name", other}}.dump();
    EXPECT_THROWS(InputError, open(), formatted("\"{}\": Tandem does not run this model", other));
  }
  files.erase("model_index.json");
  EXPECT_THROWS(InputError, open(), "my model has no model_index.json");
}

TEST_F(Checkpoints, SaysWhatIsWrongWithAPath) {
  const auto open_path = [](const std::string& model) { Checkpoint::open({.model = model}); };
  for (const char* model : {"", "minature", "./no/folder", "models/sdxl.safetensors"}) {
    EXPECT_THROWS(InputError, open_path(model), formatted("--model '{}': No such file", model));
  }
  const fs::path single = temp / "single.safetensors";
  test::write_file(single, weight("w"));
  EXPECT_THROWS(InputError, open_path(single), "is a file of unknown tensors, such as 'w'");
  fs::resize_file(single, 20);
  EXPECT_THROWS(InputError, open_path(single), "is truncated");
  test::write_file(single, test::kLfsPointer);
  EXPECT_THROWS(InputError, open_path(single), "is a Git LFS pointer");
  EXPECT_THROWS(InputError, open_path(test::miniature_folder() / "model_index.json"), "give the folder");
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Checkpoints, DownloadsOnlyWhatItNeedsAndOnlyOnce) {
  files.erase(unet + ".safetensors");
  files[unet + ".fp16-00001-of-00001.safetensors"] = weight("w", "F16");
  files[unet + ".safetensors.index.fp16.json"] =
      index_of({{"w", "diffusion_pytorch_model.fp16-00001-of-00001.safetensors"}});
  std::vector<std::string> needed;
  for (const auto& [name, content] : files) needed.push_back(name);
  for (const std::string& extra : {unet + ".safetensors", unet + ".fp16.bin", unet + ".bf16.safetensors"}) {
    files[extra] = weight("extra");
  }
  files["README.md"] = files["single.safetensors"] = files["vae_1_0/config.json"] = "extra";

  std::vector<std::string> reported;
  const Checkpoint checkpoint = download({.on_download = [&](auto file, auto, auto) { reported.emplace_back(file); }});
  EXPECT_EQ(checkpoint.name(), "model");
  EXPECT_EQ(stored_types(checkpoint.tensors()).at("unet"), DType::F16);
  EXPECT_EQ(checkpoint.text("tokenizer/vocab.json"), "vocabulary");
  EXPECT_THAT(hub.take_downloads(), testing::UnorderedElementsAreArray(needed));
  EXPECT_THAT(reported, IsSupersetOf(needed));

  download();
  EXPECT_EQ(hub.take_requests().size(), 1);
}

TEST_F(Checkpoints, DownloadsNoWeightsThatItCannotUse) {
  EXPECT_THAT(download({.need_weights = false}).tensors(), IsEmpty());
  files.erase(unet + ".safetensors");
  EXPECT_THROWS(InputError, download(), "owner/model/" + unet + ".safetensors is missing");
  EXPECT_THAT(hub.take_downloads(), Not(Contains(EndsWith(".safetensors"))));
}

TEST_F(Checkpoints, KeepsCachedPlainFilesUnlessAVariantIsAskedFor) {
  download();
  files[unet + ".fp16.safetensors"] = weight("w", "F16");
  EXPECT_EQ(stored_types(download().tensors()).at("unet"), DType::F32);
  EXPECT_EQ(stored_types(download({.variant = "fp16"}).tensors()).at("unet"), DType::F16);
}

TEST_F(Checkpoints, ANewRevisionIsSaidAndTheOldOneCanBePinned) {
  const HubSource first = download().hub();
  EXPECT_EQ(first.commit, std::string(40, 'a'));
  EXPECT_EQ(first.warning, "");
  hub->commit = std::string(40, 'b');
  const HubSource second = download().hub();
  EXPECT_EQ(second.commit, std::string(40, 'b'));
  EXPECT_THAT(second.warning, testing::HasSubstr("owner/model@" + first.commit));
  hub.take_requests();
  EXPECT_EQ(Checkpoint::open({.model = "owner/model@" + first.commit}).hub().commit, first.commit);
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Checkpoints, AWholeCachedCopyNeedsNoHub) {
  download();
  for (const int status : {503, 401, 404}) {
    hub->status = status;
    EXPECT_EQ(download().tensors().size(), 4);
  }
  hub.take_requests();
  EXPECT_EQ(download({.need_weights = false}).tensors().size(), 4);
  const test::ScopedEnvironment offline("HF_HUB_OFFLINE", "1");
  const Checkpoint checkpoint = download();
  fs::remove(fs::canonical(checkpoint.folder() / (unet + ".safetensors")));
  EXPECT_THROWS(InputError, download(), "HF_HUB_OFFLINE is set, and the cached copy of owner/model will not do");
  fs::remove_all(hub.cache());
  EXPECT_THROWS(InputError, download(), "HF_HUB_OFFLINE is set");
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Checkpoints, ANewRevisionReplacesTheOldOnlyWhenItIsWhole) {
  download();
  hub->commit = std::string(40, 'b');
  files[unet + ".safetensors"] = weight("w", "BF16");
  const auto cancel = [](std::string_view, int64_t done, int64_t) {
    if (done > 0) throw Cancelled();
  };
  EXPECT_THROW(download({.on_download = cancel}), Cancelled);
  hub->status = 503;
  EXPECT_EQ(stored_types(download().tensors()).at("unet"), DType::F32);
  hub->status = 0;
  EXPECT_EQ(stored_types(download().tensors()).at("unet"), DType::BF16);
}

}  // namespace
}  // namespace tandem
