#include "request/prompts_file.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "support/throws.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> prompts_in(std::string_view content, std::string_view file_name = "p.txt") {
  std::vector<std::string> prompts;
  for (const Request& image : parse_prompts(content, file_name, {})) prompts.push_back(image.prompt);
  return prompts;
}

Request only_image(std::string_view line, const Request& defaults = {.seed = 1}) {
  return parse_prompts(line, "p.jsonl", defaults).at(0);
}

std::string utf16(std::u16string_view text, bool little) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(little ? unit : unit >> 8);
    bytes += static_cast<char>(little ? unit >> 8 : unit);
  }
  return bytes;
}

TEST(PromptsFile, ReadsFilesAsEditorsSaveThem) {
  const std::u16string_view wide = u"\ufeffa cat\r\ntrès 中 🐈\r\n";
  for (const std::string& content : std::vector<std::string>{
           "a cat\ntrès 中 🐈", "a cat\rtrès 中 🐈\r", "\ufeffa cat \r\n\r\n \t\r\n\ufefftrès 中 🐈\r\n\r\n",
           "\ufeff{\"prompt\": \"a cat\"}\r\n\r\n{ \"prompt\" : \"très 中 🐈\"}\r\n", utf16(wide, true),
           utf16(wide, false)}) {
    EXPECT_THAT(prompts_in(content), ElementsAre("a cat", "très 中 🐈"));
  }
}

TEST(PromptsFile, APromptMayBeginWithABrace) {
  EXPECT_THAT(prompts_in("{red} car\n{{best}}\n{\"a\"} sign"), ElementsAre("{red} car", "{{best}}", R"({"a"} sign)"));
}

TEST(PromptsFile, CommentsAreSkipped) {
  EXPECT_THAT(prompts_in("# cats\n#1 dad mug\n  ## dogs\n#\n#tag\nroom # 5"),
              ElementsAre("#1 dad mug", "#tag", "room # 5"));
}

TEST(PromptsFile, OtherProgramsSettingsAreNotDrawn) {
  EXPECT_THROWS(InputError, prompts_in("a\n--prompt \"a cat\" --steps 4"), "'--prompt'");
  EXPECT_THROWS(InputError, prompts_in("a cat --ar 16:9"), "'--ar'");
  EXPECT_THROWS(InputError, prompts_in("a cat\nNegative prompt: dog"), "a picture's settings");
  EXPECT_THROWS(InputError, prompts_in("a cat\nSteps: 20, Sampler: Euler, Seed: 1"), "a picture's settings");
  EXPECT_THAT(prompts_in("a cat -- asleep, well--fed"), ElementsAre("a cat -- asleep, well--fed"));
}

TEST(PromptsFile, BrokenJsonIsNotDrawn) {
  EXPECT_THROWS(InputError, prompts_in("a cat\r\n\r\n{\"prompt\": \"a dog\""), "p.txt:3: expected one object");
  EXPECT_THROWS(InputError, prompts_in("{'prompt': 'a dog'}"), "not valid JSON");
  EXPECT_THROWS(InputError, prompts_in("a cat", "P.JSONL"), "P.JSONL:1: ");
  EXPECT_THROWS(InputError, prompts_in("[\n{\"prompt\": \"a\"}\n]", "p.json"), "one object on each line");
  EXPECT_THROWS(InputError, only_image(R"(["a cat"])"), "not a JSON array");
}

TEST(PromptsFile, FieldsOverrideTheDefaultsForTheirLineAlone) {
  const Request defaults{.negative = "blur", .steps = 4, .guidance = 2, .seed = 1};
  const auto images = parse_prompts(
      R"({"Prompt": "a", "NEGATIVE": "", "size": 512, "steps": 8.0, "guidance": null, "seed": "9", "sampler": "Euler a"})"
      "\nb",
      "p.txt", defaults);
  EXPECT_THAT(images, ElementsAre(Request{"a", "", Size{512, 512}, 8, 2, 9, 1, Sampler::EulerAncestral},
                                  Request{"b", "blur", std::nullopt, 4, 2, 2}));
}

TEST(PromptsFile, SeedsCountThroughTheWholeFile) {
  constexpr std::string_view kContent = R"(a
{"prompt": "b", "seed": 500, "count": 3}

{"prompt": "c", "seed": null, "count": 1})";
  std::vector<uint64_t> seeds;
  for (const Request& image : parse_prompts(kContent, "p.txt", {.seed = 10, .count = 2})) seeds.push_back(*image.seed);
  EXPECT_THAT(seeds, ElementsAre(10, 11, 500, 501, 502, 15));
}

TEST(PromptsFile, ALargeSeedIsExactOrRefused) {
  EXPECT_EQ(only_image(R"({"prompt": "a", "seed": 9223372036854775807})").seed, kMaxSeed);
  EXPECT_THROWS(InputError, only_image(R"({"prompt": "a", "seed": 9007199254740993.0})"), "whole number");
  EXPECT_THROWS(InputError, parse_prompts("a\nb", "p.txt", {.seed = kMaxSeed}), "p.txt:2: seed");
}

TEST(PromptsFile, ALineNeedsAPromptFromSomewhere) {
  EXPECT_THROWS(InputError, only_image(R"({"seed": 3})"), "p.jsonl:1: no prompt");
  EXPECT_EQ(only_image(R"({"seed": 3})", {.prompt = "a cat"}).prompt, "a cat");
  EXPECT_EQ(only_image(R"({"prompt": ""})").prompt, "");
  EXPECT_THROWS(InputError, prompts_in("\ufeff \r\n"), "p.txt: no prompts");
}

TEST(PromptsFile, ErrorsNameTheField) {
  EXPECT_THROWS(InputError, only_image(R"({"size": "1001x768"})"), "p.jsonl:1: size 1001x768: each side");
  EXPECT_THROWS(InputError, only_image(R"({"size": [512, 768]})"), "such as 1024x768");
  EXPECT_THROWS(InputError, only_image(R"({"steps": true})"), "steps true: expected a whole number");
  EXPECT_THROWS(InputError, only_image(R"({"prompt": 5})"), "prompt: expected a string");
  EXPECT_THROWS(InputError, only_image(R"({"promt": "a"})"), "unknown field 'promt'; did you mean 'prompt'?");
  EXPECT_THROWS(InputError, only_image(R"({"cfg_scale": 3})"), "the fields are prompt, negative, literal, size");
  EXPECT_THROWS(InputError, only_image(R"({"seed": 1, "Seed": 2})"), "seed is given twice");
}

TEST(PromptsFile, OtherEncodingsAreRefusedAtTheirLine) {
  EXPECT_THROWS(InputError, prompts_in("a\ntr\xe8s"), "p.txt:2: prompt: it is not valid UTF-8");
  EXPECT_THROWS(InputError, prompts_in(utf16(u"a cat", true)), "p.txt:1: prompt: it holds a NUL");
  EXPECT_THROWS(InputError, prompts_in(utf16(u"\ufeffa\n\xd83d", true)), "p.txt:2: ");
  EXPECT_THROWS(InputError, prompts_in(utf16(u"\ufeffa\nb", true) + "c"), "p.txt:2: ");
}

TEST(PromptsFile, IsBounded) {
  EXPECT_EQ(parse_prompts("a\nb", "p.txt", {.count = 5000}).size(), 10000);
  EXPECT_THROWS(InputError, parse_prompts("a\nb\nc", "p.txt", {.count = 5000}), "p.txt:3: the file asks for more");
  EXPECT_THROWS(InputError, only_image(std::string(kMiB, '[')), "too long for a line");
  EXPECT_THROWS(InputError, prompts_in(std::string(kMiB, 'a')), "p.txt:1: prompt: 1048576 bytes is too long");
}

}  // namespace
}  // namespace tandem
