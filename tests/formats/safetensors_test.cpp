#include "formats/tensor/safetensors.h"

#include "base/error.h"
#include "base/format.h"
#include "formats/safetensors_bytes.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {
using test::safetensors_bytes;
using testing::ElementsAre;
using testing::Pair;

TensorFile read_bytes(std::string_view bytes) {
  const test::TempFolder folder;
  test::write_file(folder / "x.safetensors", bytes);
  return read_tensor_file(folder / "x.safetensors");
}

TensorFile read_entry(std::string_view entry) {
  return read_bytes(safetensors_bytes(formatted(R"({{"w":{}}})", entry), "12345678"));
}

const std::string sound = safetensors_bytes(R"({"__metadata__": {"format": "pt", "step": 3},
    "w": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [8, 12]},
    "ids": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]},
    "v_pred": {"dtype": "F32", "shape": [0], "data_offsets": [8, 8]},
    "novel": {"dtype": "F4", "shape": [2], "data_offsets": [12, 13]}}   )",
                                            "01234567abcde");

TEST(Safetensors, LocatesEachTensor) {
  const auto [tensors, metadata] = read_bytes(sound);
  EXPECT_THAT(metadata, ElementsAre(Pair("format", "pt"), Pair("step", "3")));
  ASSERT_EQ(tensors.size(), 4);

  const StoredTensor& w = tensors.at("w");
  EXPECT_EQ(w.dtype, DType::BF16);
  EXPECT_THAT(w.shape, ElementsAre(2, 1));
  std::string data(w.bytes, '?');
  w.file->read(w.offset, std::as_writable_bytes(std::span(data)));
  EXPECT_EQ(data, "abcd");

  EXPECT_EQ(tensors.at("v_pred").bytes, 0);
  EXPECT_EQ(tensors.at("ids").type, "I64");
  EXPECT_EQ(tensors.at("ids").dtype, std::nullopt);
  EXPECT_EQ(tensors.at("novel").dtype, std::nullopt);
}

TEST(Safetensors, ReadsWhatDiffusersSaved) {
  const auto file = read_safetensors(test::miniature_folder() / "vae/diffusion_pytorch_model.fp16.safetensors");
  const StoredTensor& bias = file.tensors.at("decoder.conv_out.bias");
  EXPECT_EQ(bias.dtype, DType::F16);
  EXPECT_THAT(bias.shape, ElementsAre(3));
}

TEST(Safetensors, EveryCutIsNamedAsTruncation) {
  EXPECT_THROWS(InputError, read_bytes(""), "x.safetensors is empty");
  for (size_t size = 1; size < sound.size(); ++size) {
    EXPECT_THROWS(InputError, read_bytes(sound.substr(0, size)), "x.safetensors is truncated") << size;
  }
}

TEST(Safetensors, NamesOtherFormats) {
  EXPECT_THROWS(InputError, read_bytes(test::kLfsPointer), "is a Git LFS pointer");
  EXPECT_THROWS(InputError, read_bytes("\r\n<!DOCTYPE HTML><title>Sign in</title>"), "is an HTML page");
  EXPECT_THROWS(InputError, read_bytes("Entry not found"), "is not a safetensors file");
  EXPECT_THROWS(InputError, read_bytes(std::string(999, '\0')), "is not a safetensors file");
}

TEST(Safetensors, ALengthMayLookLikeAPickle) {
  EXPECT_TRUE(read_bytes(safetensors_bytes("{}" + std::string(0x0280 - 2, ' '), "")).tensors.empty());
}

TEST(Safetensors, RefusesAHugeHeaderUnread) {
  EXPECT_THROWS(InputError, read_bytes(test::header_length_bytes(100'000'001) + "{}"), "over the limit of 100 MB");
  EXPECT_THROWS(InputError, read_bytes(test::header_length_bytes(~uint64_t{0}) + "{}"), "over the limit of 100 MB");
}

TEST(Safetensors, RefusesDamagedEntries) {
  const auto read = [](std::string_view shape, std::string_view offsets) {
    read_entry(formatted(R"({{"dtype": "F32", "shape": {}, "data_offsets": {}}})", shape, offsets));
  };
  EXPECT_THROWS(InputError, read("[3]", "[0, 8]"), "'w' has 8 bytes, where its type and shape need 12");
  for (const char* shape : {"2", "[-1, -2]", "[2.0]", "[4294967296, 4294967296]", "[18446744073709551615]"}) {
    EXPECT_THROWS(InputError, read(shape, "[0, 8]"), "'w' has no valid shape");
  }
  for (const char* offsets : {"[8, 0]", "[-8, 0]", "[]", "[9223372036854775799, 9223372036854775807]"}) {
    EXPECT_THROWS(InputError, read("[2]", offsets), "'w' has no valid data_offsets");
  }
  EXPECT_THROWS(InputError, read("[0, 4294967296, 4294967296]", "[0, 0]"), "'w' has no valid shape");
  EXPECT_THROWS(InputError, read_entry(R"({"dtype": "F4", "shape": [4294967296, 4294967296], "data_offsets": [0, 8]})"),
                "'w' has no valid shape");
  EXPECT_THROWS(InputError, read_entry("7"), "'w' has no dtype");
  EXPECT_THROWS(InputError, read_entry("{"), "not valid JSON");
  EXPECT_THROWS(InputError, read_entry(R"({"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
                                     "z": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]})"),
                "'z' overlaps another");
}

}  // namespace
}  // namespace tandem
