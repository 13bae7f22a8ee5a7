// Merged weights: against what diffusers, PEFT and LyCORIS compute, and however they are cut into pieces.
#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/parallel.h"
#include "base/quantised.h"
#include "graph/subpixel.h"
#include "support/float_tensors.h"
#include "weights/checkpoint/checkpoint.h"
#include "weights/lora/matmul.h"
#include "weights/recipe.h"

namespace tandem {
namespace {

std::vector<float> values_of(const StoredTensor& tensor) {
  std::vector<float> values(tensor.elements());
  tensor.read(0, tensor.elements(), DType::F32, values.data());
  return values;
}

Recipe recipe_of(const WeightSet& weights, const std::vector<std::string>& names, DType dtype) {
  const Shape stored(weights.tensors().at(names[0]).shape);
  const Shape stacked = stored.with(0, stored[0] * std::ssize(names));
  return {weights, {.dtype = dtype, .shape = stacked, .source = std::make_shared<WeightSource>(names, stored)}};
}

template <class T>
std::vector<T> make(const Recipe& recipe, int64_t piece_elements = 1 << 30) {
  std::vector<T> values(recipe.bytes() / sizeof(T));
  parallel_for(recipe.bytes(), piece_elements * sizeof(T), [&](int64_t begin, int64_t end) {
    recipe.make({begin, end}, reinterpret_cast<std::byte*>(values.data()) + begin);
  });
  return values;
}

/// In the checkpoint's order, with a filter's taps last.
std::vector<float> merged(const WeightSet& weights, const std::string& name) {
  std::vector<float> made = make<float>(recipe_of(weights, {name}, DType::F32));
  const std::vector<int64_t>& shape = weights.tensors().at(name).shape;
  if (shape.size() < 4) return made;
  const int64_t channels = shape[1];
  const int64_t taps = shape[2] * shape[3];
  std::vector<float> values;
  for (int64_t i = 0; i < std::ssize(made); ++i) {
    values.push_back(made[(i / taps / channels * taps + i % taps) * channels + i / taps % channels]);
  }
  return values;
}

TEST(LoraMerge, GivesTheWeightsThatItsMakersComputeWith) {
  constexpr size_t kSampleStride = 53;
  const auto model = std::make_shared<TensorMap>(Checkpoint::open({test::miniature_folder()}).tensors());
  const TensorMap references = read_safetensors(test::data_file("loras/merged.safetensors")).tensors;
  const auto cases = nlohmann::json::parse(test::read_file(test::data_file("loras/cases.json")));
  ASSERT_FALSE(cases.empty());
  for (const auto& [name, uses] : cases.items()) {
    WeightSet weights(model, "miniature", {"text_encoder", "text_encoder_2"});
    for (const nlohmann::json& use : uses) {
      const auto lora = std::make_shared<Lora>(test::data_file("loras/" + use[0].get<std::string>()), *model);
      EXPECT_TRUE(lora->unmatched().empty()) << name;
      weights.add(lora, {use[1], use[2]});
    }
    for (const auto& [tensor, stored] : *model) {
      SCOPED_TRACE(formatted("{}: {}", name, tensor));
      const auto reference = references.find(formatted("{}/{}", name, tensor));
      if (reference == references.end()) {
        EXPECT_TRUE(weights.patches(tensor).empty());
        continue;
      }
      const std::vector<float> expected = values_of(reference->second);
      const std::vector<float> actual = merged(weights, tensor);
      const size_t stride = stored.shape.size() > 1 ? kSampleStride : 1;
      float error = 0;
      for (size_t i = 0; i < expected.size(); ++i) error += std::pow(actual.at(i * stride) - expected[i], 2.F);
      // Weights are about 0.1 and changes about 0.03. Only the order of fp32 sums differs.
      EXPECT_LT(std::sqrt(error / expected.size()), 1e-6);
    }
  }
}

/// Tensors of several blocks, whose sides fit no tile.
class LargeMerge : public ::testing::Test {
 protected:
  static constexpr int64_t kRows = 7 * 29, kColumns = 3 * 191, kChannels = 3 * 23;

  TensorMap add(const test::FloatTensors& tensors, double scale) {
    const auto file = folder / formatted("{}.safetensors", ++files);
    TensorMap written = test::write_tensors(file, tensors, DType::BF16);
    weights.add(std::make_shared<Lora>(file, weights.tensors()), {.denoiser = scale});
    return written;
  }

  test::TempFolder folder;
  int files = 0;
  WeightSet weights{std::make_shared<TensorMap>(test::write_tensors(folder / "model",
                                                                    {{"unet.q.weight", {{kRows, kColumns}}},
                                                                     {"unet.k.weight", {{kRows, kColumns}}},
                                                                     {"unet.conv.weight", {{kRows, kChannels, 3, 3}}}},
                                                                    DType::F16)),
                    "model"};
};

TEST_F(LargeMerge, FollowsTheFormulasAcrossBlocks) {
  constexpr int64_t kRank = 120;
  const TensorMap lokr = add({{"q.lokr_w1", {{7, 3}}}, {"q.lokr_w2", {{29, 191}}}}, 0.5);
  const TensorMap dora = add({{"q.lora_up.weight", {{kRows, kRank}}},
                              {"q.lora_down.weight", {{kRank, kColumns}}},
                              {"q.dora_scale", {{1, kColumns}}}},
                             1);
  const auto base = values_of(weights.tensors().at("unet.q.weight"));
  const auto w1 = values_of(lokr.at("q.lokr_w1")), w2 = values_of(lokr.at("q.lokr_w2"));
  const auto up = values_of(dora.at("q.lora_up.weight")), down = values_of(dora.at("q.lora_down.weight"));
  const auto lengths = values_of(dora.at("q.dora_scale"));
  const std::vector<float> actual = merged(weights, "unet.q.weight");
  for (int64_t c = 0; c < kColumns; ++c) {
    std::vector<double> column;
    double squares = 0;
    for (int64_t r = 0; r < kRows; ++r) {
      double value = base[r * kColumns + c] + 0.5 * w1[r / 29 * 3 + c / 191] * w2[r % 29 * 191 + c % 191];
      for (int64_t k = 0; k < kRank; ++k) value += up[r * kRank + k] * down[k * kColumns + c];
      squares += column.emplace_back(value) * value;
    }
    for (int64_t r = 0; r < kRows; ++r) {
      ASSERT_NEAR(actual[r * kColumns + c], column[r] * lengths[c] / std::sqrt(squares), 1e-6) << r << ", " << c;
    }
  }
}

TEST_F(LargeMerge, RoundsOnceAndDoesNotDependOnThePieces) {
  add({{"k.lora_A.weight", {{9, kColumns}}},
       {"k.lora_B.weight", {{kRows, 9}}},
       {"conv.lora_down.weight", {{3, kChannels, 1, 1}}},
       {"conv.lora_mid.weight", {{4, 3, 3, 3}}},
       {"conv.lora_up.weight", {{kRows, 4, 1, 1}}},
       {"conv.dora_scale", {{1, kChannels, 1, 1}}}},
      0.7);
  add({{"k.hada_w1_a", {{kRows, 2}}},
       {"k.hada_w1_b", {{2, kColumns}}},
       {"k.hada_w2_a", {{kRows, 2}}},
       {"k.hada_w2_b", {{2, kColumns}}},
       {"k.lora_magnitude_vector", {{kRows}}},
       {"conv.lokr_w1", {{7, 3}}},
       {"conv.lokr_t2", {{2, 2, 3, 3}}},
       {"conv.lokr_w2_a", {{2, 29}}},
       {"conv.lokr_w2_b", {{2, 23}}}},
      -0.3);
  using Names = std::vector<std::string>;
  for (const Names& names : {Names{"unet.q.weight", "unet.k.weight"}, Names{"unet.conv.weight"}}) {
    const std::vector<float> whole = make<float>(recipe_of(weights, names, DType::F32));
    std::vector<uint16_t> rounded(whole.size());
    convert(whole.data(), DType::F32, rounded.data(), DType::F16, std::ssize(whole));
    for (const int64_t piece : {401, 4099, 70'001}) {
      EXPECT_TRUE(make<float>(recipe_of(weights, names, DType::F32), piece) == whole) << piece;
      EXPECT_TRUE(make<uint16_t>(recipe_of(weights, names, DType::F16), piece) == rounded) << piece;
    }
  }
}

TEST_F(LargeMerge, ComesBeforeQuantisingAndFolding) {
  add({{"conv.lora_down.weight", {{3, kChannels, 3, 3}}}, {"conv.lora_up.weight", {{kRows, 3, 1, 1}}}}, 0.7);
  constexpr int64_t kFilter = 9 * kChannels, kFolded = 4 * kChannels, kRow = kFilter + tail_bytes(DType::I8);
  const std::string name = "unet.conv.weight";
  const Shape stored{kRows, kChannels, 3, 3};
  const std::vector<float> whole = make<float>(recipe_of(weights, {name}, DType::F32));
  std::vector<std::byte> quantised(kRows * kRow);
  std::vector<float> folded(kPhases * kRows * kFolded);
  for (int64_t row = 0; row < kRows; ++row) {
    const auto filter = std::span(whole).subspan(row * kFilter, kFilter);
    quantise_row(filter, DType::I8, &quantised[row * kRow]);
    for (int phase = 0; phase < kPhases; ++phase)
      fold_filter(filter, phase, std::span(folded).subspan((phase * kRows + row) * kFolded, kFolded));
  }
  const Recipe narrow(weights, {.dtype = DType::I8,
                                .shape = {kRows, kRow},
                                .source = std::make_shared<WeightSource>(std::vector{name}, stored)});
  const Recipe phases(weights, {.dtype = DType::F32,
                                .shape = {kPhases * kRows, 2, 2, kChannels},
                                .source = std::make_shared<WeightSource>(std::vector(kPhases, name), stored, true)});
  EXPECT_TRUE(make<std::byte>(narrow, 401) == quantised);
  EXPECT_TRUE(make<float>(phases, 401) == folded);
}

TEST(LoraProduct, IsExactOnWholeNumbersWithEveryInstructionSet) {
  constexpr int64_t kDepth = 7;
  const auto numbers = [](int64_t count) {
    std::vector<float> values;
    for (int64_t i = 0; i < count; ++i) values.push_back(static_cast<float>((i * i + count) % 23 - 11));
    return values;
  };
  for (int set = 0; set <= static_cast<int>(best_instruction_set()); ++set) {
    for (const int64_t rows : {1, 6, 17}) {
      for (int64_t columns = 1; columns <= 70; ++columns) {
        const std::vector<float> left = numbers(rows * kDepth), right = numbers(kDepth * columns);
        // With a row to spare, which must stay as it is.
        std::vector<float> actual = numbers((rows + 1) * columns), expected = actual;
        for (int64_t i = 0; i < rows * columns; ++i) {
          for (int64_t k = 0; k < kDepth; ++k)
            expected[i] += left[i / columns * kDepth + k] * right[k * columns + i % columns];
        }
        PackedMatrix packed(kDepth, columns);
        packed.set_rows(0, std::span(right).first(2 * columns));
        packed.set_rows(2, std::span(right).subspan(2 * columns));
        packed.matmul_add(left.data(), rows, actual.data(), static_cast<InstructionSet>(set));
        ASSERT_EQ(actual, expected) << "set " << set << ", " << rows << " by " << columns;
      }
    }
  }
}

}  // namespace
}  // namespace tandem
