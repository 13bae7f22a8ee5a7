#include "text/tokenizer.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "support/files.h"
#include "support/throws.h"
#include "text/vocabulary.h"

namespace tandem {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;

json references() { return json::parse(test::read_file(test::data_file("tokens.json"))); }

void expect_matches(const Tokenizer& tokenizer, const json& reference) {
  EXPECT_THAT((std::vector{tokenizer.start(), tokenizer.end(), tokenizer.pad(), tokenizer.size()}),
              ElementsAre(reference.at("start"), reference.at("end"), reference.at("pad"), reference.at("size")));
  for (const auto& [text, ids] : reference.at("ids").items()) {
    EXPECT_EQ(tokenizer.encode(text), ids.get<std::vector<int32_t>>()) << text;
  }
}

TokenizerFiles small_files() {
  return {.folder = "tok",
          .vocab = R"({"<|startoftext|>": 0, "<|endoftext|>": 1, "a": 2, "b": 3, "b</w>": 4, "ab": 5, "bb</w>": 6})",
          .merges = "#version: 0.2\nb b</w>\na b\n"};
}

void load_with(std::optional<std::string> TokenizerFiles::* file, std::optional<std::string> content) {
  TokenizerFiles files = small_files();
  files.*file = std::move(content);
  const Tokenizer tokenizer(files, kEndOfText);
}

TEST(Tokenizer, WithNoFilesIsSdxlBases) {
  expect_matches(Tokenizer({}, kEndOfText), references().at("base"));
  expect_matches(Tokenizer({}, "!"), references().at("base_2"));
}

TEST(Tokenizer, FollowsAFoldersSettingsAsTransformersDoes) {
  const json all = references();
  for (const auto& [name, reference] : all.items()) {
    SCOPED_TRACE(name);
    const TokenizerFiles files{.config = reference.at("config").dump(),
                               .special_tokens = reference.at("special_tokens").dump()};
    expect_matches(Tokenizer(files, kEndOfText), reference);
  }
}

TEST(Tokenizer, ReadsSdxlBasesOwnFiles) {
  const auto base = test::outside_file("sdxl-base");
  if (!base) GTEST_SKIP() << "TANDEM_TEST_DATA is not set";
  for (const std::string suffix : {"", "_2"}) {
    const std::string name = "tokenizer" + suffix;
    const auto read = [&](const char* file) { return test::read_file(*base / name / file); };
    const TokenizerFiles files{name, read("vocab.json"), read("merges.txt"), read("tokenizer_config.json"),
                               read("special_tokens_map.json")};
    expect_matches(Tokenizer(files, "?"), references().at("base" + suffix));
  }
  const json vocab = json::parse(test::read_file(*base / "tokenizer/vocab.json"));
  for (const auto& [token, id] : vocab.items()) ASSERT_EQ(Vocabulary::builtin()->find(token), id.get<int32_t>());
}

TEST(Tokenizer, AgreesWithPublishedIds) {
  const auto file = test::outside_file("known/clip-tokens.json");
  if (!file) GTEST_SKIP() << "TANDEM_TEST_DATA is not set";
  const json fixtures = json::parse(test::read_file(*file)).at("fixtures");
  const Tokenizer tokenizer({}, kEndOfText);
  for (const auto& [text, ids] : fixtures.items()) {
    EXPECT_EQ(tokenizer.encode(text), ids.get<std::vector<int32_t>>()) << text;
  }
}

TEST(Tokenizer, MergesByRankAndMarksWhatItLacks) {
  const Tokenizer tokenizer(small_files(), kEndOfText);
  EXPECT_THAT(tokenizer.encode("abb"), ElementsAre(2, 6));
  EXPECT_THAT(tokenizer.encode("ABzb"), ElementsAre(5, 1, 4));
  EXPECT_EQ(tokenizer.size(), 7);
}

TEST(Tokenizer, ReadsFilesSavedOnWindows) {
  TokenizerFiles files = small_files();
  files.vocab = "\ufeff" + *files.vocab;
  files.merges = "\ufeff#version: 0.2\r\nb b</w>\r\n\r\na b";
  EXPECT_THAT(Tokenizer(files, kEndOfText).encode("ababb"), ElementsAre(5, 2, 6));
}

TEST(Tokenizer, EncodesAWordAsLongAsAPrompt) {
  std::string word;
  for (int i = 0; i < 8191; ++i) word += "ab";
  std::vector<int32_t> expected(8191, 5);
  expected.push_back(6);
  EXPECT_EQ(Tokenizer(small_files(), kEndOfText).encode(word + "bb"), expected);
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  EXPECT_THROWS(InputError, Tokenizer(small_files(), kEndOfText).encode("tr\xe8s"), "UTF-8");
}

TEST(Tokenizer, NamesABadVocabulary) {
  constexpr char kLfsPointer[] = "version https://git-lfs.github.com/spec/v1\noid sha256:9f\nsize 524619\n";
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::merges, std::nullopt), "tok: merges.txt is missing");
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::vocab, std::nullopt), "tok: vocab.json is missing");
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::vocab, kLfsPointer), "tok/vocab.json: not valid JSON");
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::vocab, "[]"), "tok/vocab.json: expected a JSON object");
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::vocab, R"({"a": -1})"), "the id of 'a' is '-1'");
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::merges, kLfsPointer), "tok/merges.txt: ");
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::merges, ""), "tok/merges.txt: no merges");
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::merges, "a b\nb"), "tok/merges.txt:2: expected two tokens");
  EXPECT_THROWS(InputError, load_with(&TokenizerFiles::merges, "a a"), "'aa' is not in vocab.json");
}

TEST(Tokenizer, RefusesSettingsThatItCannotFollow) {
  const auto load = [](const char* config) { load_with(&TokenizerFiles::config, config); };
  EXPECT_THROWS(InputError, load(R"({"tokenizer_class": "T5Tokenizer"})"), "tok/tokenizer_config.json: ");
  EXPECT_THROWS(InputError, load(R"({"padding_side": "left"})"), "supports only right");
  EXPECT_THROWS(InputError, load(R"({"pad_token": "<pad>"})"), "pad_token is '<pad>', which is not in the vocabulary");
  EXPECT_THROWS(InputError, load(R"({"pad_token": ""})"), "tok: pad_token: ");
  EXPECT_THROWS(InputError, load(R"({"pad_token": 0})"), "tok: pad_token: ");
  EXPECT_THROWS(InputError, load(R"({"pad_token": {"content": "a", "single_word": true}})"), "single_word");
  EXPECT_THROWS(InputError, load(R"({"added_tokens_decoder": {"x": "a"}})"), "'x' is not an id");
}

}  // namespace
}  // namespace tandem
