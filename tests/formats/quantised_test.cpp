// Quantised tensors, against what the gguf and comfy-kitchen packages read in the same files.
#include "base/quantised.h"

#include <cmath>
#include <cstring>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/safetensors_bytes.h"
#include "formats/tensor/tensor_file.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {
using testing::ElementsAre;
using testing::FloatNear;
using testing::Key;
using testing::Pointwise;

TensorFile open(const std::string& name) { return read_tensor_file(test::data_file("quantised/" + name)); }

std::vector<float> values_of(const StoredTensor& tensor, int64_t first = 0, int64_t left_out = 0) {
  std::vector<float> values(tensor.elements() - first - left_out);
  tensor.read(first, std::ssize(values), DType::F32, values.data());
  return values;
}

class Encodings : public testing::TestWithParam<const char*> {
 protected:
  /// Only a rotation adds in another order than the oracle.
  static void expect_same(const std::vector<float>& ours, const std::vector<float>& theirs, std::string_view type) {
    EXPECT_THAT(ours, Pointwise(FloatNear(type == "I8" ? 2e-6F : 0), theirs));
  }

  const TensorMap ours = open(GetParam()).tensors;
  const TensorMap theirs =
      open(std::filesystem::path(GetParam()).replace_extension(".values.safetensors").string()).tensors;
};

TEST_P(Encodings, GiveTheOraclesValuesInAnyRange) {
  ASSERT_EQ(ours.size(), theirs.size());
  for (const auto& [name, expected] : theirs) {
    SCOPED_TRACE(name);
    const StoredTensor& tensor = ours.at(name);
    ASSERT_EQ(tensor.shape, expected.shape);
    EXPECT_EQ(tensor.is_quantised(), tensor.bytes < 2 * tensor.elements());
    EXPECT_TRUE(!tensor.is_quantised() || (tensor.dtype == DType::F16 && !tensor.is_plain(DType::F16)));
    const int64_t count = tensor.elements();
    for (const auto& [first, left_out] : std::vector<std::pair<int64_t, int64_t>>{
             {0, 0}, {1, 1}, {count / 3, count / 5}, {count / 2, count - count / 2 - 1}}) {
      expect_same(values_of(tensor, first, left_out), values_of(expected, first, left_out), tensor.type);
    }
    std::vector<uint16_t> narrow(count);
    std::vector<uint16_t> rounded(count);
    tensor.read(0, count, DType::BF16, narrow.data());
    convert(values_of(tensor).data(), DType::F32, rounded.data(), DType::BF16, count);
    EXPECT_EQ(narrow, rounded);
  }
}

TEST_P(Encodings, HaveViews) {
  std::set<std::string> identities;
  for (const auto& [name, expected] : theirs) {
    if (expected.shape.size() < 2 || expected.shape[0] < 2) continue;
    SCOPED_TRACE(name);
    const StoredTensor& tensor = ours.at(name);
    const int64_t rows = tensor.shape[0];
    expect_same(values_of(tensor.rows(1, rows - 1).rows(rows - 2, 1)), values_of(expected.rows(rows - 1, 1)),
                tensor.type);
    if (tensor.shape.size() == 2) {
      expect_same(values_of(tensor.transposed()), values_of(expected.transposed()), tensor.type);
    }
    const StoredTensor rolled = stack_rows({tensor.rows(1, rows - 1), tensor.rows(0, 1)});
    std::vector<float> moved = values_of(expected);
    std::ranges::rotate(moved, moved.begin() + expected.elements() / rows);
    expect_same(values_of(rolled), moved, tensor.type);
    for (const StoredTensor& view : {tensor, tensor.rows(0, 1), tensor.rows(1, 1), rolled}) {
      EXPECT_TRUE(identities.insert(view.identity()).second);
    }
    EXPECT_EQ(open(GetParam()).tensors.at(name).rows(1, 1).identity(), tensor.rows(1, 1).identity());
  }
}

INSTANTIATE_TEST_SUITE_P(Quantised, Encodings,
                         testing::Values("blocks.gguf", "old-fp8.safetensors", "described.safetensors",
                                         "header.safetensors"));

TEST(RotatedRows, AreRowsOfR8AsTheyAre) {
  const TensorMap tensors = open("described.safetensors").tensors;
  for (const auto& [name, tensor] : tensors) EXPECT_EQ(tensor.is_rotated_int8(), name == "convrot.weight") << name;
  const StoredTensor& whole = tensors.at("convrot.weight");
  EXPECT_FALSE(whole.transposed().is_rotated_int8());
  const StoredTensor expected = open("described.values.safetensors").tensors.at("convrot.weight").rows(2, 1);
  for (const StoredTensor& view : {whole.rows(1, 2), stack_rows({whole.rows(0, 1), whole.rows(2, 1)})}) {
    ASSERT_TRUE(view.is_rotated_int8());
    std::vector<int8_t> row(512 + tail_bytes(DType::R8));
    view.read_rotated_row(1, 0, std::span(row).first(100));
    const float scale = view.read_rotated_row(1, 100, std::span(row).subspan(100, 412));
    std::memcpy(&row[512], &scale, sizeof(scale));
    std::vector<float> values(512);
    dequantise_row(std::as_bytes(std::span(row)).data(), DType::R8, values);
    EXPECT_THAT(values, Pointwise(FloatNear(2e-6F), values_of(expected)));
  }
}

class QuantisedFile : public testing::Test {
 protected:
  TensorFile read(std::string_view bytes) const {
    test::write_file(temp / "file", bytes);
    return read_tensor_file(temp / "file");
  }

  struct Entry {
    std::string name, type, shape;
    size_t bytes;
  };

  TensorFile read_layer(const std::string& description, const std::vector<Entry>& entries) const {
    std::vector<std::string> header;
    std::string data;
    const auto add = [&](const Entry& entry, std::string_view bytes) {
      header.push_back(formatted(R"("x.{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})", entry.name,
                                 entry.type, entry.shape, data.size(), data.size() + bytes.size()));
      data += bytes;
    };
    for (const Entry& entry : entries) add(entry, std::string(entry.bytes, '\0'));
    if (!description.empty()) add({"comfy_quant", "U8", std::to_string(description.size())}, description);
    return read(test::safetensors_bytes("{" + join(header) + "}", data));
  }

  test::TempFolder temp;
  const std::string gguf = test::read_file(test::data_file("quantised/blocks.gguf"));
};

TEST_F(QuantisedFile, OtherFormatsAreRefusedByName) {
  const Entry int8{"weight", "I8", "2,32", 64};
  const Entry fp8{"weight", "F8_E4M3", "2,32", 64};
  const Entry scales{"weight_scale", "F32", "2,1", 8};
  for (const std::string format : {"nvfp4", "mxfp8", "convrot_w4a4", "asym_w4a8_int8"}) {
    EXPECT_THROWS(InputError, read_layer(R"({"format": ")" + format + "\"}", {int8, scales}),
                  "'x' is quantised with '" + format + "', which Tandem does not read");
  }
  const std::string rotated = R"({"format": "int8_tensorwise", "convrot": true)";
  EXPECT_THROWS(InputError, read_layer("", {fp8, scales, {"weight_scale_2", "F32", "", 4}}), "nvfp4");
  EXPECT_THROWS(InputError, read_layer("", {fp8, {"weight_scale", "U8", "2,1", 2}}), "mxfp8");
  EXPECT_THROWS(InputError, read_layer("", {fp8, {"weight_scale", "F32", "1,2", 8}}), "scales for blocks");
  EXPECT_THROWS(InputError, read_layer("", {{"weight", "U8", "2,16", 32}, scales}), "codes of 'U8'");
  EXPECT_THROWS(InputError, read_layer("", {int8, scales}), "does not say whether it is rotated");
  EXPECT_THROWS(InputError, read_layer(R"({"convrot": true})", {int8, scales}), "a format that it does not name");
  EXPECT_THROWS(InputError, read_layer(R"({"format": "float8_e4m3fn"})", {fp8}), "'x' has no weight_scale");
  EXPECT_THROWS(InputError, read_layer(rotated + "}", {int8, scales}), "cannot be rotated in groups of 256");
  EXPECT_THROWS(InputError, read_layer(rotated + R"(, "convrot_groupsize": 32})", {int8, scales}), "groups of '32'");
  EXPECT_THROWS(InputError, read_layer(rotated, {int8, scales}), "not valid JSON");
  EXPECT_THROWS(InputError, read_layer(std::string(5000, ' '), {int8, scales}), "is not a short text");
  EXPECT_THAT(read_layer("", {scales}).tensors, ElementsAre(Key("x.weight_scale")));
}

TEST_F(QuantisedFile, GgufKeepsItsStringsAndIntegers) {
  EXPECT_EQ(read(gguf).metadata,
            (std::map<std::string, std::string>{
                {"flux.block_count", "7"}, {"general.alignment", "64"}, {"general.architecture", "flux"}}));
}

TEST_F(QuantisedFile, ADamagedGgufSaysWhatIsWrong) {
  const auto changed = [&](size_t place, std::string_view bytes) {
    return std::string(gguf).replace(place, bytes.size(), bytes);
  };
  // The name is followed by the rank, two extents, the type and the offset.
  const size_t rank = gguf.find("Q4_K") + 4;
  EXPECT_THROWS(InputError, read(changed(4, "\1")), "GGUF file of version 1");
  EXPECT_THROWS(InputError, read(changed(30, "\1")), "over the limit of 100 MB");
  EXPECT_THROWS(InputError, read(changed(rank, "\11")), "'Q4_K' has 9 axes");
  EXPECT_THROWS(InputError, read(changed(rank + 4, "\1")), "not whole blocks of Q4_K");
  EXPECT_THROWS(InputError, read(changed(rank + 11, "\xff")), "'Q4_K' has no valid shape");
  EXPECT_THROWS(InputError, read(changed(rank + 20, "\20")), "is quantised with GGUF's type IQ2_XXS");
  EXPECT_THROWS(InputError, read(changed(rank + 20, "c")), "is quantised with GGUF's type 99");
  EXPECT_THROWS(InputError, read(changed(rank + 31, "\xff")), "'Q4_K' has no valid offset");
  EXPECT_THROWS(InputError, read(changed(rank - 4, "Q5_K")), "it has 'Q5_K' twice");
  EXPECT_THROWS(InputError, read(changed(gguf.find("shape.filter") + 28, "\5")), "has another size");
  for (size_t size = 4; size < gguf.size() - 64; size += 7) {
    EXPECT_THROWS(InputError, read(gguf.substr(0, size)), "is truncated") << size;
  }
}

}  // namespace
}  // namespace tandem
