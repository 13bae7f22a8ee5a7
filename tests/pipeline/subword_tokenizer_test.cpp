#include "text/subword_tokenizer.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/error.h"
#include "formats/base64.h"
#include "support/files.h"
#include "support/throws.h"
#include "text/characters.h"
#include "text/embedded_vocabularies.h"

namespace tandem {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using namespace std::string_literals;

const json& references() {
  static const json all = json::parse(test::read_file(test::data_file("subwords.json")));
  return all;
}

std::string repeated(std::string_view text, size_t times) {
  std::string all;
  for (size_t i = 0; i < times; ++i) all += text;
  return all;
}

/// The same texts as `random_texts` in tools/references/subwords.py.
class RandomTexts {
 public:
  std::string next() {
    std::string text;
    for (size_t runs = 1 + below(16); runs > 0; --runs) {
      const json& pool = pick(references().at("pools"));
      for (size_t pieces = 1 + below(3); pieces > 0; --pieces) {
        const std::string piece = text_of(pick(pool));
        text += repeated(piece, below(12) == 0 ? 2 + below(10) : 1);
      }
    }
    return text;
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  const json& pick(const json& list) { return list[below(list.size())]; }

  std::string text_of(const json& item) {
    if (item.is_string()) return item;
    const auto [first, last] = item.get<std::pair<int32_t, int32_t>>();
    std::string text;
    append_character(text, first + static_cast<int32_t>(below(last - first + 1)));
    return text;
  }

  std::minstd_rand random_;
};

std::string digest(const SubwordTokenizer& tokenizer, const std::vector<std::string>& texts) {
  uint64_t value = 0xcbf29ce484222325;
  const auto add = [&](uint64_t number) { value = (value ^ number) * 0x100000001b3; };
  for (const std::string& text : texts) {
    const std::vector<int32_t> ids = tokenizer.encode(text);
    add(ids.size());
    for (const int32_t id : ids) add(id);
  }
  return formatted("{:016x}", value);
}

void expect_matches(const SubwordTokenizer& tokenizer, const json& reference) {
  EXPECT_EQ(tokenizer.size(), reference.at("size").get<int32_t>());
  for (const auto& [token, id] : reference.at("tokens").items()) {
    EXPECT_EQ(tokenizer.id_of(token), id.is_null() ? std::nullopt : std::optional(id.get<int32_t>())) << token;
  }
  for (const auto& [text, ids] : reference.at("ids").items()) {
    EXPECT_EQ(tokenizer.encode(text), ids.get<std::vector<int32_t>>()) << text;
  }
  for (const auto& [text, expected] : reference.at("long").items()) {
    EXPECT_EQ(digest(tokenizer, {repeated(text, 16384 / text.size())}), expected.get<std::string>()) << text;
  }
  RandomTexts random;
  for (int batch = 0; batch < 100; ++batch) {
    std::vector<std::string> texts(100);
    for (std::string& text : texts) text = random.next();
    ASSERT_EQ(digest(tokenizer, texts), reference.at("digests").at(batch).get<std::string>()) << "batch " << batch;
  }
}

SubwordTokenizer load(json file, const json& edits = json::object()) {
  for (const auto& [pointer, value] : edits.items()) file[json::json_pointer(pointer)] = value;
  return {file.dump(), "tok.json"};
}

constexpr std::string_view kSmallUnigram = R"({
  "added_tokens": [{"id": 4, "content": "</s>", "special": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "\u2581"},
  "model": {"unk_id": 0, "vocab": [["<unk>", 0.0], ["\u2581", -1.5], ["a", -2], ["\u2581a", -3.25]]}})";
constexpr std::string_view kSmallBpe = R"({
  "pre_tokenizer": {"type": "ByteLevel", "use_regex": false},
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "bb": 3}, "merges": [["b", "b"], "a b"]}})";

SubwordTokenizer edited(std::string_view file, const std::string& pointer, std::string_view value) {
  return load(json::parse(file), {{pointer, json::parse(value)}});
}

TEST(SubwordTokenizer, BuiltInT5GivesTheLibrarysIds) {
  expect_matches(*SubwordTokenizer::builtin(Subwords::T5), references().at("t5"));
  EXPECT_EQ(SubwordTokenizer::builtin(Subwords::T5), SubwordTokenizer::builtin(Subwords::T5));
}

TEST(SubwordTokenizer, BuiltInQwenGivesTheLibrarysIds) {
  expect_matches(*SubwordTokenizer::builtin(Subwords::Qwen), references().at("qwen"));
  EXPECT_EQ(SubwordTokenizer::builtin(Subwords::Qwen), SubwordTokenizer::builtin(Subwords::Qwen));
}

TEST(SubwordTokenizer, ReadsEachFormOfT5sFile) {
  const json file = json::parse(embedded_t5_tokenizer_json());
  for (const char* name : {"t5", "flan_t5", "t5_split_at_spaces", "t5_stripping"}) {
    SCOPED_TRACE(name);
    expect_matches(load(file, references().at(name).at("edits")), references().at(name));
  }
}

TEST(SubwordTokenizer, ReadsEachFormOfQwensFile) {
  json file = json::parse(embedded_qwen_tokenizer_json());
  const json& stripping = references().at("qwen_stripping");
  expect_matches(load(file, stripping.at("edits")), stripping);
  for (json& merge : file["model"]["merges"]) merge = merge[0].get<std::string>() + " " + merge[1].get<std::string>();
  expect_matches(load(std::move(file)), references().at("qwen"));
}

TEST(SubwordTokenizer, MarksOrDropsWhatItLacks) {
  EXPECT_THAT(SubwordTokenizer(kSmallUnigram, "").encode("axya a</s>"), ElementsAre(3, 0, 2, 3, 4));
  EXPECT_THAT(SubwordTokenizer(kSmallBpe, "").encode("abbaxb"), ElementsAre(0, 3, 2));
  EXPECT_THAT(SubwordTokenizer("\ufeff"s.append(kSmallBpe), "").encode("x"), ElementsAre());
}

TEST(SubwordTokenizer, RefusesTextThatIsNotUtf8) {
  for (const std::string_view file : {kSmallUnigram, kSmallBpe}) {
    for (const char* text : {"tr\xe8s", "\x80", "a\xe2\x96", "\xed\xa0\x80", "\xc0\xaf"}) {
      EXPECT_THROWS(InputError, SubwordTokenizer(file, "").encode(text), "not valid UTF-8");
    }
  }
}

TEST(SubwordTokenizer, NamesAPartThatItLacks) {
  struct Case {
    std::string_view file;
    const char *pointer, *value, *message;
  };
  const Case cases[] = {
      {kSmallUnigram, "/normalizer/normalizers/1", R"({"type": "Lowercase"})", R"(normalizer: 'type' is "Lowercase")"},
      {kSmallUnigram, "/normalizer/normalizers/1", R"({"type": "NFC"})", "one step of each type"},
      {kSmallUnigram, "/normalizer", R"({"type": "Replace", "pattern": {"Regex": "(a+)+b"}})", "(a+)+b"},
      {kSmallUnigram, "/pre_tokenizer/type", R"("Digits")", R"(tok.json: pre_tokenizer: 'type' is "Digits")"},
      {kSmallUnigram, "/pre_tokenizer/prepend_scheme", R"("first")", "'prepend_scheme'"},
      {kSmallUnigram, "/pre_tokenizer/split", "false", "'split' is false"},
      {kSmallUnigram, "/model/byte_fallback", "true", "tok.json: model: 'byte_fallback' is true"},
      {kSmallUnigram, "/added_tokens/0/single_word", "true", "tok.json: added_tokens: 'single_word' is true"},
      {kSmallUnigram, "/added_tokens/0/normalized", "true", "'normalized' is true"},
      {kSmallBpe, "/model/type", R"("WordPiece")", "WordPiece"},
      {kSmallBpe, "/model/dropout", "0.1", "'dropout'"},
      {kSmallBpe, "/model/ignore_merges", "true", "'ignore_merges'"},
      {kSmallBpe, "/model/unk_token", R"("a")", "'unk_token'"},
      {kSmallBpe, "/model/end_of_word_suffix", R"("</w>")", "'end_of_word_suffix'"},
      {kSmallBpe, "/pre_tokenizer", "null", "only BPE with the ByteLevel"},
      {kSmallBpe, "/pre_tokenizer", R"({"type": "Split", "pattern": {"Regex": "x"}})", "'pattern'"},
      {kSmallBpe, "/pre_tokenizer/use_regex", "true", "'use_regex'"},
      {kSmallBpe, "/pre_tokenizer/add_prefix_space", "true", "'add_prefix_space'"},
      {kSmallBpe, "/pre_tokenizer",
       R"({"type": "Sequence", "pretokenizers": [{"type": "ByteLevel", "use_regex": false}, {"type": "Metaspace"}]})",
       "Metaspace follows ByteLevel"},
  };
  for (const Case& each : cases) EXPECT_THROWS(InputError, edited(each.file, each.pointer, each.value), each.message);
}

TEST(SubwordTokenizer, NamesTheDamageInAFile) {
  const auto read = [](std::string_view text) { return SubwordTokenizer(text, "tok.json"); };
  EXPECT_THROWS(InputError, read("version https://git-lfs.github.com/spec/v1\n"), "tok.json: not valid JSON");
  EXPECT_THROWS(InputError, read("[]"), "tok.json: no tokens");
  EXPECT_THROWS(InputError, read(std::string(100'000, '[')), "nested more than 64 deep");
  EXPECT_THROWS(InputError, read(std::string(33 << 20, ' ')), "the limit is 32");
  EXPECT_THROWS(InputError, read(R"({"model": {"vocab": [["a", 0]], "vocab": {"b": 1}}})"), "there twice");
  EXPECT_THROWS(InputError, read(R"({"model": {"vocab": [["a", 0]]}, "model": 1})"), "expected a JSON object");
  EXPECT_THROWS(InputError, edited(kSmallUnigram, "/model/vocab/1", R"(["a"])"), "a token and its score");
  EXPECT_THROWS(InputError, edited(kSmallUnigram, "/model/vocab/1/0", json(std::string(513, 'a')).dump()), "513 bytes");
  EXPECT_THROWS(InputError, edited(kSmallUnigram, "/model/unk_id", "4"), "from 0 to 3");
  EXPECT_THROWS(InputError, edited(kSmallUnigram, "/model/type", R"("BPE")"), "another model's form");
  EXPECT_THROWS(InputError, edited(kSmallUnigram, "/added_tokens/0/id", "9"), "'id' is 9: expected 4");
  EXPECT_THROWS(InputError, edited(kSmallUnigram, "/added_tokens/0/content", R"("")"), "'content'");
  EXPECT_THROWS(InputError, edited(kSmallBpe, "/model/vocab/a", "-1"), "expected an id");
  EXPECT_THROWS(InputError, edited(kSmallBpe, "/model/vocab/a", "4"), "only 4 tokens");
  EXPECT_THROWS(InputError, edited(kSmallBpe, "/model/merges", "null"), "'merges'");
  EXPECT_THROWS(InputError, edited(kSmallBpe, "/model/merges/0", R"("ab")"), "expected two tokens");
  EXPECT_THROWS(InputError, edited(kSmallBpe, "/model/merges/0", R"("a a")"), "a merge needs 'aa'");
}

TEST(SubwordTokenizer, RefusesAFileCutAnywhere) {
  for (const std::string_view file : {kSmallUnigram, kSmallBpe}) {
    for (size_t size = 0; size < file.size(); ++size) {
      EXPECT_THROWS(InputError, SubwordTokenizer(file.substr(0, size), "tok.json"), "tok.json: not valid JSON");
    }
  }
}

TEST(SubwordTokenizer, RefusesOrFollowsAnyValueAnywhere) {
  for (const std::string_view text : {kSmallUnigram, kSmallBpe}) {
    const json file = json::parse(text);
    const json leaves = file.flatten();
    for (const auto& leaf : leaves.items()) {
      for (json::json_pointer at(leaf.key()); !at.empty(); at.pop_back()) {
        for (const json& value : json::parse(R"([null, true, -1, 0, 1e308, 5e-324, "", "a", [], [[]], {}])")) {
          try {
            const SubwordTokenizer tokenizer = load(file, {{at.to_string(), value}});
            EXPECT_THAT(tokenizer.encode("ab a</s>b"), ::testing::Each(::testing::Lt(tokenizer.size())));
          } catch (const InputError& error) {
            EXPECT_THAT(error.what(), ::testing::StartsWith("tok.json: "));
          }
        }
      }
    }
  }
}

TEST(SubwordTokenizer, RefusesADamagedCharsmap) {
  const auto encode_with = [](const std::string& charsmap) {
    const json normalizer = {{"type", "Precompiled"}, {"precompiled_charsmap", encode_base64(charsmap)}};
    return edited(kSmallUnigram, "/normalizer", normalizer.dump()).encode("x");
  };
  // A trie whose one key is "x", with its value in unit 1.
  const auto charsmap = [](uint32_t value, const std::string& replacements) {
    std::vector<uint32_t> words(1 + 256);
    words[0] = 256 * sizeof(uint32_t);
    words[1 + 'x'] = ('x' ^ 1) << 10 | 1 << 8 | 'x';
    words[1 + 1] = 1U << 31 | value;
    return std::string(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)) + replacements;
  };
  EXPECT_THAT(encode_with(charsmap(0, "aa\0"s)), ElementsAre(3, 2));
  for (const std::string& damaged :
       {""s, "\4\0\0\0\0\0\0\0\0"s, charsmap(0, "").substr(0, 99), charsmap(0, "aa"), charsmap(3, "aa\0"s),
        charsmap(0, "\xff\0"s), charsmap(1, "\u00e9\0"s), charsmap(0, std::string(65, 'a') + '\0')}) {
    EXPECT_THROWS(InputError, encode_with(damaged), "tok.json: normalizer: 'precompiled_charsmap' is damaged");
  }
}

}  // namespace
}  // namespace tandem
