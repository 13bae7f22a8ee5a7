#include <cmath>

#include "base/error.h"
#include "formats/safetensors_bytes.h"
#include "formats/tensor/tensor_file.h"
#include "formats/tensor/torch_pickle.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {
using namespace std::string_literals;
using testing::ElementsAre;
using testing::NanSensitiveFloatEq;
using testing::Pair;
using testing::Pointwise;

TensorFile read_archive(const std::string& name) { return read_tensor_file(test::data_file("archives/" + name)); }
std::string bytes_of(const std::string& name) { return test::read_file(test::data_file("archives/" + name)); }

TensorFile read_bytes(std::string_view bytes) {
  const test::TempFolder folder;
  test::write_file(folder / "x.safetensors", bytes);
  return read_tensor_file(folder / "x.safetensors");
}

std::vector<float> values_of(const StoredTensor& tensor, int64_t first = 0) {
  std::vector<float> values(tensor.elements() - first);
  tensor.read(first, std::ssize(values), DType::F32, values.data());
  return values;
}

TorchPickle unpickle(const std::string& bytes) { return find_tensors(Pickle(bytes, "x"), "x"); }

std::string times(int count, const std::string& piece) {
  std::string whole;
  while (count-- > 0) whole += piece;
  return whole;
}

/// A view of a storage of six floats. The arguments are pickled.
std::string view(const std::string& offset, const std::string& shape, const std::string& strides) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1aU\3cpuK\6tQ" + offset + "(" + shape +
         "t(" + strides + "ttR.";
}

TEST(TorchArchive, EveryFormHoldsWhatPyTorchSaved) {
  const TensorMap expected = read_archive("values.safetensors").tensors;
  ASSERT_EQ(expected.size(), 14);
  for (const char* form : {"zip.ckpt", "zip64.ckpt", "protocol-5.ckpt", "legacy.ckpt"}) {
    const auto [tensors, metadata] = read_archive(form);
    EXPECT_THAT(metadata, ElementsAre(Pair("nested.step", "-1099511627776"), Pair("nested.title", "très")));
    ASSERT_EQ(tensors.size(), expected.size()) << form;
    for (const auto& [name, tensor] : expected) {
      ASSERT_EQ(tensors.at(name).shape, tensor.shape) << form << name;
      for (const int64_t first : {int64_t{0}, tensor.elements() / 3 * 2}) {
        EXPECT_THAT(values_of(tensors.at(name), first), Pointwise(NanSensitiveFloatEq(), values_of(tensor, first)))
            << form << ": " << name;
      }
    }
  }
}

TEST(TorchArchive, OnlyRowMajorTensorsOfOurTypesArePlain) {
  const TensorMap tensors = read_archive("zip.ckpt").tensors;
  EXPECT_TRUE(tensors.at("whole").is_plain(DType::F32));
  EXPECT_TRUE(tensors.at("nested.7").is_plain(DType::F32));
  EXPECT_FALSE(tensors.at("whole").is_plain(DType::F16));
  EXPECT_FALSE(tensors.at("transposed").is_plain(DType::F32));
  EXPECT_EQ(tensors.at("e4m3").dtype, DType::F16);
  EXPECT_FALSE(tensors.at("e4m3").is_plain(DType::F16));
  EXPECT_NE(tensors.at("whole").identity(), tensors.at("transposed").identity());
  EXPECT_EQ(tensors.at("whole").identity(), tensors.at("transposed").transposed().identity());
  EXPECT_EQ(tensors.at("whole").rows(2, 3).identity(), tensors.at("nested.7").identity());
}

TEST(StoredTensor, AViewMayBeLargerThanWhatIsReadAtOnce) {
  constexpr int64_t kRows = 1100;
  constexpr int64_t kColumns = 1000;
  std::vector<float> stored(kRows * kColumns);
  for (size_t i = 0; i < stored.size(); ++i) stored[i] = static_cast<float>(i);
  const StoredTensor matrix =
      read_bytes(
          test::safetensors_bytes(R"({"w": {"dtype": "F32", "shape": [1100, 1000], "data_offsets": [0, 4400000]}})",
                                  {reinterpret_cast<const char*>(stored.data()), stored.size() * 4}))
          .tensors.at("w");
  std::vector<float> expected;
  for (int64_t column = 600; column < kColumns; ++column) {
    for (int64_t row = 0; row < kRows; ++row) expected.push_back(stored[row * kColumns + column]);
  }
  EXPECT_TRUE(values_of(matrix.transposed().rows(600, 400)) == expected);
}

TEST(TorchArchive, SaysWhatIsWrongWithAFile) {
  EXPECT_THROWS(InputError, read_archive("module.pt"), "module.pt holds no tensors that can be read without running");
  EXPECT_THROWS(InputError, read_archive("deflated.ckpt"), "is compressed");
  EXPECT_THROWS(InputError, read_bytes("\x80\2]q\0(K\1K\2e."s), "is a pickle, but not one that PyTorch saved");
  for (const char* form : {"zip.ckpt", "legacy.ckpt"}) {
    const std::string whole = bytes_of(form);
    for (const size_t size : {size_t{100}, whole.size() / 2, whole.size() - 1}) {
      EXPECT_THROWS(InputError, read_bytes(whole.substr(0, size)), "truncated") << form << size;
    }
  }
  std::string other = bytes_of("zip.ckpt");
  for (size_t at = 0; (at = other.find("data.pkl")) != std::string::npos;) other[at] = 'D';
  EXPECT_THROWS(InputError, read_bytes(other), "is a zip archive, but not one that PyTorch saved");
}

TEST(Pickle, ACallIsOnlyRecorded) {
  const std::string bytes = "\x80\2cbuiltins\nprint\nU\5hello\x85R.after";
  const Pickle pickle(bytes, "x");
  EXPECT_EQ(pickle.root().callee->text, "print");
  EXPECT_EQ(pickle.root().arguments->items.at(0)->text, "hello");
  EXPECT_EQ(pickle.rest(), "after");
  EXPECT_TRUE(find_tensors(pickle, "x").metadata.empty());
}

TEST(Pickle, AViewStaysInsideItsStorage) {
  EXPECT_EQ(unpickle(view("K\1", "K\2K\2", "K\3K\1")).tensors.at("").tensor.offset, 4);
  EXPECT_THROWS(InputError, unpickle(view("K\2", "K\2K\2", "K\3K\1")), "reaches past its storage");
  const std::string minus_one = "J\xff\xff\xff\xff";
  const std::string huge = "J\xff\xff\xff\x7f";
  EXPECT_THROWS(InputError, unpickle(view(minus_one, "K\2", "K\1")), "has no valid shape");
  EXPECT_THROWS(InputError, unpickle(view("K\5", "K\2", minus_one)), "has no valid shape");
  EXPECT_THROWS(InputError, unpickle(view("K\1", "K\2K\2", "K\1")), "has no valid shape");
  EXPECT_THROWS(InputError, unpickle(view("K\1", huge, "K\0"s)), "has no valid shape");
  EXPECT_THROWS(InputError, unpickle(view("K\1", times(3, huge), times(3, huge))), "has no valid shape");
}

TEST(Pickle, IsBounded) {
  EXPECT_THROWS(InputError, unpickle("N" + times(100'000, "\x85") + "."), "nest over 32 deep");
  EXPECT_THROWS(InputError, unpickle("]q\1h\1a."), "nest over 32 deep");
  EXPECT_THROWS(InputError, unpickle("N" + times(30, "q\1h\1\x86") + "."), "over the limit of 64");
  EXPECT_THROWS(InputError, unpickle(std::string(Pickle::kMaxInstructions, '(') + "N."), "over 2000000 instructions");
  EXPECT_THROWS(InputError, unpickle("\x8d" + std::string(8, '\xff')), "is truncated");
  EXPECT_THROWS(InputError, unpickle("h\1."), "never made");
  EXPECT_THROWS(InputError, unpickle("N(\x85."), "empty stack");
}

}  // namespace
}  // namespace tandem
